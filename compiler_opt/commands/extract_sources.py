"""The part of `extract` that decides which sources of GCC's firmware may go to clang.

A source stays with the build's own compiler if clang cannot take it whole, if it holds code whose
instructions matter, or if plain clang's object makes the image fail a check against the user's own.
"""

import collections
import dataclasses
import fnmatch
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from compiler_opt.constraints import vector_table
from compiler_opt.constraints.checker import Checker, CheckerRecipe
from compiler_opt.corpus import capture, compilers, corpus, merging, portability
from compiler_opt.corpus.corpus import Corpus, Module
from compiler_opt.corpus.database import Compile
from compiler_opt.corpus.own_link import OwnLink
from compiler_opt.errors import CompileError
from compiler_opt.execution.compiler import Compiler
from compiler_opt.llvm import cc1, symbols
from compiler_opt.llvm.image import base_name
from compiler_opt.llvm.references import reachable
from compiler_opt.llvm.toolchain import Toolchain
from compiler_opt.problems import PROBLEMS
from compiler_opt.reward import programs
from compiler_opt.system import bisection, process

_DEFINITION = re.compile(r'^define .*?@"?(?:\\01)?([^"(]+)"?\(.*', re.MULTILINE)
# LTO may drop or reorder these, and a script may depend on their order.
_ORDERED_BY_THE_LINK = re.compile(r'^(module asm|@llvm\.global_.tors)| section "', re.MULTILINE)


class Source(NamedTuple):
    """A source that clang has compiled to bitcode."""

    compile: Compile
    captured: capture.Captured


class _Reviewed(NamedTuple):
    """The result of checking one source by itself."""

    reason: str | None  # Why it stays with the build's own compiler.
    object_file: bytes = b''  # Plain clang's, which is bitcode if it is merged.
    is_merged: bool = False


@dataclasses.dataclass
class Review:
    """The sources of one captured link, by their modules' names."""

    corpus: Corpus
    sources: Mapping[str, Source]
    tools: Toolchain
    level: str | None
    timeout: float
    with_lto: bool

    def __post_init__(self) -> None:
        self._linker = programs.Linker.of(self.tools, self.corpus, PROBLEMS['size'])
        self._replay, globs = self._linker.replay, frozenset(self.corpus.protect)
        recipe = CheckerRecipe.of(self.corpus, self._link({}), (), globs, is_own_image=True)
        self._checker = recipe.checker(self.tools)
        self._special = dict(_special_functions(self._checker))
        compiles = [each.compile for each in self.sources.values()]
        levels = collections.Counter(cc1.optimisation_level(each.arguments) for each in compiles)
        self._usual_level = max(levels, key=lambda level: (levels[level], level != '-O0'))
        self._identities = collections.Counter(each.identity for each in compiles)

    def _link(self, objects: Mapping[str, bytes]) -> bytes:
        self._replay.place(objects)
        return self._replay.run(self.tools, ['--emit-relocs'], with_room=True).program

    def run(self, map_: Callable[..., Iterator[_Reviewed]]) -> tuple[OwnLink, set[str]]:
        """Returns the link with the sources that stay, and the names of those that are merged."""
        modules, own = self.corpus.modules, self.corpus.own
        assert own is not None
        found = dict(zip((m.name for m in modules), map_(self._review, modules), strict=True))
        kept = {name: each.reason for name, each in found.items() if each.reason}
        objects = {name: each.object_file for name, each in found.items() if not each.reason}
        kept |= self._culprits(objects, may_grow_stack=True)
        objects = {name: each for name, each in objects.items() if name not in kept}
        deeper = self._culprits(objects, may_grow_stack=False)
        merged = {name for name in objects if found[name].is_merged}
        return dataclasses.replace(own, kept=kept, deeper=deeper), merged

    def _culprits(self, objects: Mapping[str, bytes], may_grow_stack: bool) -> dict[str, str]:
        """The sources with which the image fails a check, each with that failure."""
        faults: dict[str, str] = {}

        def passes(names: Sequence[str]) -> bool:
            try:
                build = self._checker.read(self._link({n: objects[n] for n in names}), ())
                found = [each.message for each in self._checker.violations(build, may_grow_stack)]
            except CompileError as error:
                found = [str(error)]
            if found:
                faults[names[-1]] = f'with clang, {found[0]}'
            return not found

        # The largest come first, since they have the most to gain.
        names = sorted(objects, key=lambda name: (-len(objects[name]), name))
        if not names or passes(names):
            return {}
        return {name: faults[name] for name in bisection.sift(names, passes, 2 * len(names))[1]}

    def _review(self, module: Module) -> _Reviewed:
        compile_, captured = self.sources[module.name]
        try:
            text = self._intermediate_text(module)
            reason = self._in_code(compile_, text) or portability.obstacle(
                self.tools.clang, compile_, captured, self.timeout
            )
            if reason:
                return _Reviewed(reason)
            made = self._compiled(module)
            own = self._replay.own_object(module.name)
            ours, theirs = (dict(merging.global_symbols(each)) for each in (made, own))
            if missing := sorted(
                n for n, is_strong in theirs.items() if is_strong and n not in ours
            ):
                return _Reviewed(
                    f'clang gives {symbols.demangle(missing)[missing[0]]} another name'
                )
            if not self._can_merge(module, text, ours):
                return _Reviewed(None, made)
            name, for_lto = (
                module.name + corpus.PRE_LINK,
                dataclasses.replace(compile_, lto_flags=('-flto',)),
            )
            capture.capture(
                self.tools.clang, for_lto, self.level, Path(module.root), name, self.timeout
            )
            return _Reviewed(
                None, self._compiled(Module(module.root, name, 0, pre_link=True)), True
            )
        except CompileError as error:
            return _Reviewed(f'clang cannot compile it ({error})')

    def _compiled(self, module: Module) -> bytes:
        return (
            Compiler(self.tools.clang, PROBLEMS['size'], module, self.timeout).plain().object_file
        )

    def _intermediate_text(self, module: Module) -> str:
        with process.scratch() as folder:
            words = cc1.without(module.replay_arguments(), (), ('-emit-obj',))
            words += ['-emit-llvm', '-disable-llvm-passes', '-o', f'{folder}/text']
            if (outcome := process.run([self.tools.clang, *words], self.timeout)).status:
                raise CompileError(outcome.problem())
            return Path(folder, 'text').read_text(errors='replace')

    def _in_code(self, compile_: Compile, text: str) -> str | None:
        if cc1.optimisation_level(compile_.arguments) == '-O0' != self._usual_level:
            return 'it is built at -O0, unlike most sources'
        if self._identities[compile_.identity] > 1:
            return 'it is compiled twice, and a build could not tell which of them is meant'
        marked = dict(
            re.findall(r'^attributes (#\d+) = .*?[ "](interrupt|hot)[ "]', text, re.MULTILINE)
        )
        for line in _DEFINITION.finditer(text):
            attribute = next(filter(None, map(marked.get, line[0].split())), None)
            what = self._special.get(base_name(line[1])) or (
                attribute and f'which is marked {attribute}'
            )
            if any(symbols.matches(line[1], glob) for glob in self.corpus.protect):
                what = 'which --protect names'
            if what:
                return f'it holds {symbols.demangle([line[1]])[line[1]]}, {what}'
        return None

    def _can_merge(self, module: Module, text: str, defined: Mapping[str, bool]) -> bool:
        """LTO takes an object that the command names, unless the link treats it specially."""
        word, arguments = self._replay.word_of(module.name), module.arguments()
        needs_unwinding = cc1.triple(arguments).startswith(('arm', 'thumb'))
        needs_unwinding &= compilers.NO_UNWIND_INDEX not in arguments
        if not (self.with_lto and word) or needs_unwinding or _ORDERED_BY_THE_LINK.search(text):
            return False
        spellings = word, os.path.basename(word)
        is_named = any(
            fnmatch.fnmatchcase(s, p) for p in self._replay.file_patterns for s in spellings
        )
        redefined = self._replay.redefinitions
        is_redefined = any(defined.get(name) for name in redefined.symbols)
        return not (is_named or is_redefined or redefined.any_symbol)


def _special_functions(checker: Checker) -> Iterator[tuple[str, str]]:
    """The functions of the user's image that must keep their instructions, and why."""
    image = checker.plain.image
    entries = {name for each in vector_table.entry_routines(image) for name in each.names}
    calls = {
        name: {called for callee in each.callees if callee for called in callee.names}
        for each in image.functions
        for name in each.names
    }
    before = reachable(entries, lambda name: None if name == 'main' else calls.get(name))
    for name in (before if 'main' in before else entries) - {'main'}:
        yield name, 'which is start-up code'
    for function, reason in checker.reasons.items():
        yield from ((n, 'an interrupt handler') for n in function.names if reason == 'handler')


def lto_flags(commands: Iterable[Sequence[str]]) -> tuple[str, ...]:
    """What lld needs of the modules' commands, beside what their bitcode holds."""
    arguments = max(commands, key=lambda each: compilers.NO_UNWIND_INDEX in each)
    flags = [f'-plugin-opt=mcpu={cpu}' for cpu in [cc1.value(arguments, '-target-cpu')] if cpu]
    if compilers.NO_UNWIND_INDEX in arguments:
        flags += [f'--mllvm={compilers.NO_UNWIND_INDEX}', '--mllvm=-meabi=gnu']
    return ('--lto-O2', *flags)


def describe(
    own: OwnLink, sources: Mapping[str, Source], failures: Mapping[Compile, str]
) -> list[str]:
    """Lists the sources that stay with the build's own compiler, with their reasons."""
    reasons = {sources[name].compile: why for name, why in {**own.kept, **own.deeper}.items()}
    reasons |= {
        c: f'clang cannot compile it ({why.partition(": ")[2]})' for c, why in failures.items()
    }
    total = len(sources) + len(failures)
    title = f"{len(reasons)} of {total} sources stay with the build's own compiler"
    lines = sorted(f'  {os.path.relpath(each.path)}: {why}' for each, why in reasons.items())
    return [title + (':' if lines else '.'), *lines]
