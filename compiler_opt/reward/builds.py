"""Builds a whole program and measures it. `evaluate`, validation and the search all use this.

builds = Builds(runner, problem, sends_default)
builds.measure([corpus], tools)  # The plain side is built once.
saved = builds.baselines[name].program.stored - builds.under(name, policy).program.stored
"""

import dataclasses
import enum
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from compiler_opt.corpus.corpus import Corpus, Module
from compiler_opt.errors import CompileError, InputError
from compiler_opt.execution import routes
from compiler_opt.execution.compiler import Compiler
from compiler_opt.execution.jobs import Result
from compiler_opt.execution.runner import Runner
from compiler_opt.llvm import elf, sizes
from compiler_opt.llvm.plugin import Note
from compiler_opt.llvm.toolchain import Toolchain
from compiler_opt.policy.network import Decider, Policy
from compiler_opt.policy.packed import Record
from compiler_opt.problems.base import Problem
from compiler_opt.reward import evaluation, programs
from compiler_opt.reward.choices import Choices
from compiler_opt.system import process

T = TypeVar('T')
_MODULES_IN_MEMORY = 256  # Objects are written to disk in batches of this many.
_CACHED_BUILDS = 3  # For each program. Validation and the search go back no further.


class Detail(enum.Enum):
    """How much a build reports of its decisions. Less is faster."""

    COUNTS = enum.auto()  # For `evaluate`. It works with any decider.
    TRIAL = enum.auto()  # Its calls, and the features at its pins.
    FULL = enum.auto()


class Part(NamedTuple):
    """One module's share of a build."""

    judged: evaluation.Judged
    choices: Choices | None = None
    references: Mapping[str, set[str]] = {}
    notes: Sequence[Note] = ()
    object_bytes: int = 0
    pinned: Sequence[str] = ()  # With `Detail.COUNTS`: the sites at which a pin applied.


@dataclasses.dataclass(frozen=True)
class Build:
    """One program under one policy."""

    linked: programs.Linked
    program: sizes.Program
    parts: dict[Module, Part]

    @property
    def notes(self) -> list[Note]:
        """The plugin's notes from every compile and the link. A trial has none."""
        found = [note for part in self.parts.values() for note in part.notes]
        return found + (self.linked.advisor.notes if self.linked.advisor else [])

    def choices(self, policy: Policy, trial: bool) -> list[tuple[str, Choices]]:
        """Each module's name and choices. Those of the link come last, with an empty name."""
        found = [(each.name, part.choices) for each, part in self.parts.items() if part.choices]
        advisor = self.linked.advisor
        return [*found, ('', Choices.of(advisor, policy, trial))] if advisor else found


def _compile(
    compiler: Compiler,
    decider: Decider | None,
    network: Policy | None,
    with_default: bool,
    kept_rows: int,
    detail: Detail,
) -> tuple[bytes, Part]:
    """A worker's task. `network` is the decider's, unless only counts are wanted."""
    compiler.as_linked, is_bitcode = False, compiler.module.pre_link
    episode = compiler.run(decider, with_default=with_default) if decider else None
    compiled = episode or compiler.plain()
    made = compiled.object_file
    part = Part(
        evaluation.Judged(compiled.costs, 0, 0, {}),
        object_bytes=0 if is_bitcode else elf.read(made).stored_bytes,
    )
    if episode is None:
        return made, part
    advisor, is_trial = episode.advisor, detail is Detail.TRIAL
    if network is None:
        judged = evaluation.Judged(episode.costs, len(advisor.actions), advisor.differences(), {})
        pinned = list(itertools.compress(advisor.contexts, advisor.pinned))
        return made, part._replace(judged=judged, notes=advisor.notes, pinned=pinned)
    return made, part._replace(
        judged=part.judged if is_trial else evaluation.judged(episode, network, kept_rows),
        choices=Choices.of(advisor, network, is_trial),
        references={} if is_bitcode else sizes.uses_by_unit(made),
        notes=advisor.notes,
    )


def compile_into(
    folder: str,
    modules: Sequence[Module],
    run: Callable[[Sequence[Module]], list[Result[tuple[bytes, T]]]],
) -> tuple[dict[Module, Path], dict[Module, T]]:
    """Writes each object to a file, so that few are in memory. Those that fail are left out."""
    paths, rest = dict[Module, Path](), dict[Module, T]()
    for start in range(0, len(modules), _MODULES_IN_MEMORY):
        for result in run(modules[start : start + _MODULES_IN_MEMORY]):
            if result.value is not None:
                paths[result.module] = Path(folder, f'{len(paths)}.o')
                paths[result.module].write_bytes(result.value[0])
                rest[result.module] = result.value[1]
    return paths, rest


class Builds:
    """The programs that a policy is judged by, each with its plain build and its latest others."""

    def __init__(
        self, runner: Runner, problem: Problem, sends_default: bool, shows_progress: bool = False
    ) -> None:
        self._runner, self._problem, self._sends_default = runner, problem, sends_default
        self._shows_progress = shows_progress
        self.corpora: dict[str, Corpus] = {}
        self.baselines: dict[str, Build] = {}
        self._recent: dict[str, list[tuple[Policy, Build]]] = {}
        self._linkers: dict[str, programs.Linker] = {}

    def measure(self, corpora: Sequence[Corpus], tools: Toolchain) -> None:
        """Builds each plainly. A module that fails keeps the user's own object on both sides."""
        self.tools = tools
        for corpus in corpora:
            self.corpora[corpus.name] = corpus
            try:
                self.baselines[corpus.name] = self.build(corpus, None)
            except CompileError as error:
                raise InputError(
                    f'{corpus.name} does not build ({error}); extract the corpus with this clang'
                ) from None

    def under(self, name: str, policy: Policy, counted: bool = True, trial: bool = False) -> Build:
        """Raises CompileError if a module or the link fails. The last few are not built again."""
        for known, build in self._recent.get(name, ()):
            if known is policy:
                return self.remember(name, policy, build)
        detail = Detail.TRIAL if trial else Detail.FULL
        build = self.build(self.corpora[name], policy, detail, counted)
        return build if trial else self.remember(name, policy, build)

    def of(
        self, corpus: Corpus, policy: Policy, counted: bool = True, trial: bool = False
    ) -> Build:
        """As `under`, but also for a program that the run is not judged by."""
        if self.corpora.get(corpus.name) is corpus:
            return self.under(corpus.name, policy, counted, trial)
        return self.build(corpus, policy, Detail.TRIAL if trial else Detail.FULL, counted)

    def attempt(self, name: str, policy: Policy) -> Build | None:
        """As `under`, but returns None if the program does not build."""
        try:
            return self.under(name, policy)
        except CompileError:
            return None

    def remember(self, name: str, policy: Policy, build: Build) -> Build:
        others = [each for each in self._recent.get(name, ()) if each[0] is not policy]
        self._recent[name] = [(policy, build), *others][:_CACHED_BUILDS]
        return build

    def build(
        self,
        corpus: Corpus,
        decider: Decider | None,
        detail: Detail = Detail.COUNTS,
        counted: bool = True,
    ) -> Build:
        """Compiles and links, with no cache. A build that is not `counted` uses no budget."""
        modules, network = corpus.link_inputs, None
        if decider and self.corpora.get(corpus.name) is corpus:
            modules = list(self.baselines[corpus.name].parts)
        if isinstance(decider, Policy):
            network = None if detail is Detail.COUNTS else dataclasses.replace(decider, pins={})
            record = Record.CALLS_AND_PINS if detail is Detail.TRIAL else Record.ALL_AND_NOTES
            decider = routes.of(self._problem).prepared(decider, record)
        task = functools.partial(
            _compile,
            decider=decider,
            network=network,
            with_default=self._sends_default,
            kept_rows=evaluation.KEPT_ROWS // len(modules),
            detail=detail,
        )
        title = f'Building {corpus.name} {"with the policy" if decider else "plainly"}'

        def run(some: Sequence[Module]) -> list[Result[tuple[bytes, Part]]]:
            if not counted:
                return self._runner.run_uncounted(some, task)
            return self._runner.run(some, task, title if self._shows_progress else None)

        if corpus.root not in self._linkers:
            self._linkers[corpus.root] = programs.Linker(
                self.tools, corpus, self._problem, self._sends_default
            )
        with process.scratch() as folder:
            objects, parts = compile_into(folder, modules, run)
            if len(parts) < (len(modules) if decider else 1):
                raise CompileError(self._runner.failures.last)
            linked = self._linkers[corpus.root].link(objects, decider)
        return Build(linked, sizes.Program.read(linked.program, linked.regions), parts)

    def shipped(self, corpus: Corpus, decider: Decider) -> bytes:
        """The program that `build` has just made with this decider, as the user's link has it."""
        return self._linkers[corpus.root].again(decider)
