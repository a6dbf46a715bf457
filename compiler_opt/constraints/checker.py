"""Checks a linked program against its plain build: placement, protected functions and stack.

checker = CheckerRecipe.of(corpus, plain_program, notes, globs).checker(tools)
for violation in checker.violations(checker.read(program, its_notes)):
    print(violation.message)
"""

import collections
import functools
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from compiler_opt.constraints import layout, stack, vector_table
from compiler_opt.constraints.call_graph import CallGraph
from compiler_opt.corpus.corpus import Corpus
from compiler_opt.llvm import disassembly, symbols
from compiler_opt.llvm.image import MAIN_REGION, Function, Image
from compiler_opt.llvm.plugin import Note
from compiler_opt.llvm.toolchain import Toolchain

# The plugin's reasons to protect a function, and the words for them.
REASONS = {
    'handler': 'interrupt handlers',
    'named': 'named by --protect',
    'hot': 'hot',
    'holder': 'with such code inlined',
    'placed': 'placed in a section or region of their own',
}
_C_LIBRARY_SECTIONS = ('.init', '.fini')
_LISTED_FRAMES = 5  # In the output of `evaluate` and in the report.


class Violation(NamedTuple):
    """A constraint that a build breaks."""

    message: str
    suspects: frozenset[str]  # The names of the functions whose changes may have caused it.

    @classmethod
    def readable(cls, message: str, suspects: Iterable[str]) -> 'Violation':
        """With the C++ names in its message demangled."""
        return cls(_readable(message), frozenset(suspects))


class Inspected(NamedTuple):
    """What the checks need of one build."""

    image: Image
    graph: CallGraph


class Checked(NamedTuple):
    """What a worker sends back of a trial. The search judges the stack itself."""

    code_violations: list[Violation]
    graph: CallGraph


def _name(key: str) -> str:
    return key.partition(' ')[0]


def _readable(text: str) -> str:
    names = symbols.demangle(word for word in text.replace(',', ' ').split() if word[:2] == '_Z')
    for name in sorted(names, key=len, reverse=True):
        text = text.replace(name, names[name])
    return text


class Checker:
    """Knows one program's plain build, and which of its functions are protected and why."""

    def __init__(
        self,
        tools: Toolchain,
        is_library: bool,
        is_hosted: bool,
        plain: bytes,
        notes: Collection[Note] = (),
        globs: Collection[str] = (),
        processor: Sequence[str] = (),
        is_own_image: bool = False,
    ) -> None:
        self._is_own_image = is_own_image
        self._objdump = (tools.objdump(), *processor)
        self._is_library, self.is_hosted = is_library, is_hosted
        image = Image(self._objdump, plain)
        self.plain = Inspected(image, CallGraph.of(image, is_library, notes, is_hosted))
        self.reasons: dict[Function, str] = {}
        self._placed: set[Function] = set()
        handlers = set() if self.is_hosted else vector_table.handlers(image)
        for each in image.functions:
            if each in handlers:
                self._protect(each, 'handler')
            if any(symbols.matches(name, glob) for glob in globs for name in each.names):
                self._protect(each, 'named')
            if self._region(each) != MAIN_REGION:
                self._protect(each, 'placed')
        self._learn(notes)

    def _learn(self, notes: Iterable[Note]) -> None:
        """Adds the functions that the plugin found to be protected."""
        by_name = collections.defaultdict(list)
        for each in self.plain.image.functions:
            for name in each.names:
                by_name[name].append(each)
        for note in notes:
            for each in by_name[note.function] if note.kind in REASONS else ():
                self._protect(each, note.kind)

    def _protect(self, function: Function, reason: str) -> None:
        if not function.is_outlined and not function.is_thunk:
            earlier = self.reasons.get(function, reason)
            self.reasons[function] = min(earlier, reason, key=list(REASONS).index)
            self._placed |= {function} if reason == 'placed' else set()

    def _region(self, function: Function) -> str:
        is_plumbing = self.is_hosted and function.region in _C_LIBRARY_SECTIONS
        return MAIN_REGION if is_plumbing else function.region

    @property
    def reads_stack(self) -> bool:
        """Whether the program's architecture is one whose instructions are understood."""
        return self.plain.image.instruction_set is not None

    def read(self, program: bytes, notes: Iterable[Note]) -> Inspected:
        """The notes of the program's build hold LLVM's own frame sizes."""
        image = Image(self._objdump, program, self.plain.image)
        return Inspected(image, CallGraph.of(image, self._is_library, notes, self.is_hosted))

    def check(self, program: bytes, notes: Iterable[Note]) -> Checked:
        inspected = self.read(program, notes)
        return Checked(self.code_violations(inspected.image), inspected.graph)

    def violations(self, build: Inspected, may_grow_stack: bool = False) -> list[Violation]:
        found = self.code_violations(build.image)
        return found if may_grow_stack else found + self.stack_violations(build.graph)

    def code_violations(self, image: Image) -> list[Violation]:
        found = [*self._misplaced(image), *self._changed(image)]
        if self._is_own_image:
            moved = layout.differences(self.plain.image, image)
            found[:0] = (Violation(each, frozenset()) for each in moved)
        return [Violation.readable(*each) for each in found]

    def stack_violations(self, graph: CallGraph) -> list[Violation]:
        allowance = stack.HOSTED if self.is_hosted else stack.BARE_METAL
        sides = graph, self.plain.graph

        def names(keys: Iterable[str]) -> Iterator[str]:
            aliases = (side.aliases(key) for key in keys for side in sides if key in side.nodes)
            return (_name(each) for some in aliases for each in some)

        found = stack.growths(self.plain.graph, graph, allowance)
        return [Violation.readable(message, names(suspects)) for message, suspects in found]

    def _misplaced(self, image: Image) -> Iterator[Violation]:
        plain = self.plain.image
        for old in sorted(self._placed, key=lambda each: each.address):
            name, new = old.names[0], _counterpart(old, image)
            if not new or new.region != old.region:
                suspects = _names([old, *_callers(plain, [old])])
                yield Violation(f'{name} leaves {old.region or "its section"}', suspects)
            elif self._region(old) != MAIN_REGION:
                yield from self._new_calls_out([old], [new], image)
        for new in image.functions:
            old_one = _counterpart(new, plain)
            is_made = new.is_outlined or new.is_thunk
            if self._region(new) != MAIN_REGION and not (is_made or old_one in self._placed):
                suspects = _names([new, *_callers(image, [new])])
                yield Violation(f'{new.names[0]} moves into {new.region}', suspects)
        if self._placed:  # Inlining moves calls between the main region's functions.
            old_ones, new_ones = (
                [each for each in side.functions if each.region == MAIN_REGION]
                for side in (plain, image)
            )
            yield from self._new_calls_out(old_ones, new_ones, image)

    def _new_calls_out(
        self, before: Sequence[Function], now: Sequence[Function], image: Image
    ) -> Iterator[Violation]:
        known = {
            identity
            for each in before
            for callee in _outside(each)
            for identity in _identities(callee, self.plain.image)
        }
        for each in now:
            for callee in _outside(each):
                if known.isdisjoint(_identities(callee, image)):
                    message = f'{each.names[0]} makes a new call out of its region, to '
                    others = _callers(image, [callee])
                    yield Violation(message + callee.names[0], _names([each, callee, *others]))

    def _changed(self, image: Image) -> Iterator[Violation]:
        plain = self.plain.image
        for old in (each for each, reason in self.reasons.items() if reason != 'placed'):
            new = _counterpart(old, image)
            if new and image.instructions(new) == plain.instructions(old):
                continue
            # The outliner's choices in a function depend on all that have the same code.
            before, now = _outlined_parts(old, plain), _outlined_parts(new, image) if new else {}
            sharers = _callers(plain, [before[each] for each in before.keys() - now.keys()])
            sharers += _callers(image, [now[each] for each in now.keys() - before.keys()])
            suspects = _names([old, *(sharers or _callers(plain, [old]))])
            yield Violation(f'the protected function {old.names[0]} changes', suspects)

    def stack_figures(self, graph: CallGraph) -> dict[str, Any]:
        """The keys of `evaluate --json` that describe the stack."""
        figures: dict[str, Any] = {}
        for side, each in (('baseline', self.plain.graph), ('policy', graph)):
            path = each.deepest_path() if self.reads_stack else None
            names = [_readable(_name(key)) for key, *_ in path.steps()] if path else []
            figures |= {f'{side}_stack_bytes': path and path.bytes, f'{side}_stack_path': names}
        figures['unknown_depths'] = sum(
            len(n.unknown) for k, n in graph.nodes.items() if k == n.owner
        )
        figures['frames'] = [
            {'name': _readable(_name(key)), 'baseline_bytes': old, 'policy_bytes': new}
            for key, old, new in stack.frames_grown(self.plain.graph, graph)[:_LISTED_FRAMES]
        ]
        return figures


class CheckerRecipe(NamedTuple):
    """The arguments of a `Checker`, in a form that can be sent to a worker."""

    is_library: bool
    is_hosted: bool
    plain: bytes
    notes: tuple[Note, ...] = ()
    globs: frozenset[str] = frozenset()
    processor: tuple[str, ...] = ()  # The disassembler's flags.
    is_own_image: bool = False  # The user's own tools made `plain`, and not plain clang.

    @classmethod
    def of(
        cls,
        corpus: Corpus,
        plain: bytes,
        notes: Iterable[Note] = (),
        globs: frozenset[str] = frozenset(),
        is_own_image: bool = False,
    ) -> 'CheckerRecipe':
        kinds = [*REASONS] if is_own_image else [*REASONS, 'frame']
        wanted = tuple(each for each in notes if each.kind in kinds)
        processor = disassembly.processor_flags(corpus.arguments)
        return cls(
            corpus.link is None, corpus.is_hosted, plain, wanted, globs, processor, is_own_image
        )

    def checker(self, tools: Toolchain) -> Checker:
        return _checker(tools, self)


@functools.lru_cache(2)
def _checker(tools: Toolchain, recipe: CheckerRecipe) -> Checker:
    return Checker(tools, *recipe)


def _counterpart(function: Function, other: Image) -> Function | None:
    return next(filter(None, map(other.by_key.get, function.keys)), None)


def _names(functions: Iterable[Function]) -> frozenset[str]:
    return frozenset(name for each in functions if not each.is_outlined for name in each.names)


def _callers(image: Image, callees: Collection[Function]) -> list[Function]:
    return [each for each in image.functions if any(c in each.callees for c in callees)]


def _outside(function: Function) -> list[Function]:
    """A function's callees in other regions. With -mlong-calls, calls go through addresses."""
    used = {*function.callees, *function.pointers}
    found = [each for each in used if each and each.region != function.region]
    return [] if function.is_thunk else sorted(found, key=lambda each: each.address)


def _identities(function: Function, image: Image) -> list[str]:
    return [repr(image.instructions(function))] if function.is_outlined else function.keys


def _outlined_parts(function: Function, image: Image) -> dict[str, Function]:
    parts = (each for each in function.callees if each and each.is_outlined)
    return {_identities(each, image)[0]: each for each in parts}
