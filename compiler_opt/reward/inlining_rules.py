"""The calls that must keep LLVM's inlining, for reasons that only a whole program shows.

plugin/ordering.h says why inlining can break a working program, and finds what one module shows.
This adds what LLVM really inlines into those functions, the code that runs before `main` on bare
metal, and the symbols that the link wraps or replaces. It also checks a build against all of them.
"""

import collections
import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Set

from compiler_opt.constraints import vector_table
from compiler_opt.constraints.checker import Violation
from compiler_opt.llvm.image import Image, base_name
from compiler_opt.llvm.linker_command import Redefinitions
from compiler_opt.llvm.plugin import Note
from compiler_opt.llvm.references import reachable
from compiler_opt.reward.parts import Build

_MAIN = 'main'


def inlined_into(notes: Iterable[Note]) -> dict[str, set[str]]:
    """By function: its callees that were inlined."""
    found = collections.defaultdict(set)
    for note in notes:
        if note.kind == 'inlined':
            found[note.other].add(note.function)
    return dict(found)


def _named(notes: Iterable[Note], kind: str) -> set[str]:
    return {note.function for note in notes if note.kind == kind}


def _defined(notes: Iterable[Note]) -> set[str]:
    return set(map(base_name, _named(notes, 'defines')))


@dataclasses.dataclass(frozen=True)
class InliningRules:
    """What one program's build with LLVM's own choices shows. Functions go by their base names."""

    ordered: Set[str] = frozenset()  # LLVM decides each call in these, and each call to them.
    startup: Set[str] = frozenset()
    called_at_startup: Set[str] = frozenset()
    redefined: Set[str] = frozenset()
    inlined: Mapping[str, Set[str]] = dataclasses.field(default_factory=dict)
    # The dynamic linker may replace these. A call that is no longer inlined only allows for that.
    exported: Set[str] = frozenset()
    defined: Set[str] = frozenset()

    @classmethod
    def of(
        cls, plain: Build, image: Image, link: Redefinitions, is_hosted: bool
    ) -> 'InliningRules':
        notes = plain.notes
        inlined, globals_ = inlined_into(notes), _named(notes, 'global')
        redefined = globals_ if link.any_symbol else globals_ & link.symbols
        names = (name for f in image.functions if f.is_exported for name in f.names)
        exported = globals_.intersection(names if link.is_shared else ())
        calls = {} if is_hosted else _calls(plain, image)
        startup = set() if is_hosted else _startup(calls, image, _named(notes, 'constructor'))
        called = {callee for each in startup for callee in calls.get(each, ())}
        ordered = reachable(_named(notes, 'ordered'), inlined.get)
        return cls(ordered, startup, called, redefined, inlined, exported, _defined(notes))

    @property
    def calls_to(self) -> frozenset[str]:
        return frozenset({*self.called_at_startup, *self.redefined, *self.exported})

    def violations(self, build: Build) -> Iterator[Violation]:
        """Finds broken rules.

        A policy can still change LLVM's own choice by changing a callee's size.
        """
        now = inlined_into(build.notes)
        absent = self.defined - _defined(build.notes)  # Their sources stay with GCC in this build.
        for caller in sorted((now.keys() | self.inlined.keys()) - absent):
            callees = now.get(caller, set())
            for callee in sorted((callees ^ set(self.inlined.get(caller, ()))) - absent):
                if why := self._reason(caller, callee, callee in callees):
                    change = 'is inlined' if callee in callees else 'is no longer inlined'
                    message = f'{callee} {change} into {caller}, though {why}'
                    # LLVM's choice also depends on whether the callee's other calls are inlined.
                    sides = (*now.items(), *self.inlined.items())
                    others = {each for each, inlined in sides if callee in inlined}
                    yield Violation.readable(message, {callee, *others})

    def _reason(self, caller: str, callee: str, is_inlined: bool) -> str | None:
        if callee in self.redefined or (is_inlined and callee in self.exported):
            return 'the link can replace it'
        if caller in self.startup and callee in self.called_at_startup:
            return 'that runs before main'
        return 'the order of its instructions matters' if caller in self.ordered else None


def _calls(plain: Build, image: Image) -> dict[str, set[str]]:
    """Each function's callees, from the earliest stage that shows them."""
    found: dict[str, set[str]] = {}
    for notes in (plain.at_link.notes, [n for part in plain.parts.values() for n in part.notes]):
        stage = collections.defaultdict(set)
        for note in notes:
            if note.kind == 'calls':
                stage[note.function].add(note.other)
        found |= stage
    for each in image.functions:
        if found.keys().isdisjoint(each.names):
            used = {name for f in (*each.callees, *each.pointers) if f for name in f.names}
            found |= dict.fromkeys(each.names, used)
    return found


def _startup(calls: Mapping[str, set[str]], image: Image, constructors: set[str]) -> set[str]:
    """The functions that run before `main`. With no `main`, those are the entry routines alone."""
    roots = constructors.union(*(each.names for each in vector_table.entry_routines(image)))
    before = reachable(roots, lambda name: None if name == _MAIN else calls.get(name))
    return set(before) - {_MAIN} if _MAIN in before else roots - {_MAIN}
