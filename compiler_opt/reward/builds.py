"""Builds whole programs for a run: each module on the workers, and then the link."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from compiler_opt.corpus.corpus import Corpus, Module
from compiler_opt.errors import CompileError, InputError
from compiler_opt.execution.jobs import Result
from compiler_opt.execution.runner import Runner
from compiler_opt.llvm import references, sizes
from compiler_opt.llvm.image import base_name
from compiler_opt.llvm.plugin import Note
from compiler_opt.llvm.toolchain import Toolchain
from compiler_opt.policy import packed
from compiler_opt.policy.advisor import Advisor
from compiler_opt.policy.network import Decider, Policy
from compiler_opt.problems.base import Array, Problem
from compiler_opt.problems.size import FOR_PINS
from compiler_opt.reward import evaluation, programs
from compiler_opt.rollout.compiler import Compiler
from compiler_opt.system import process

T = TypeVar('T')

_MOST_MET = 6000  # Of one compile or link.
_REMEMBERED = 3  # Builds of each program.
# Where LLVM decides in the network's place, its choice needs no pin, so its doubt is below a half.
_UNSTEERED_DOUBT = 0.45


class Choices(NamedTuple):
    """The plugin's decisions in one compile or link, in columns."""

    sites: list[str]
    actions: list[int]
    pinned: list[int]
    sizes: list[int]  # Of each one's function, for a pin.
    doubts: list[float]  # The network's chance of the other action. Empty in a trial.
    callees: Sequence[tuple[int, int]] = ()  # For a pin: its size and calls. Empty in a trial.
    features: Mapping[str, Array] = {}  # In a trial: the network's, at each pinned site.
    met: Array | None = None  # Not in a trial: a sample of the encoded decisions.

    @classmethod
    def of(cls, advisor: Advisor, policy: Policy, trial: bool) -> 'Choices':
        if not (policy.problem.uses_plugin and advisor.layout and advisor.actions):
            return cls([], [], [], [], [])
        layout, doubts, callees, features, met = advisor.layout, [], [], {}, None
        decisions = layout.parse(advisor.records)
        if trial:
            pinned = np.flatnonzero(advisor.pinned)
            table = layout.table(decisions[pinned], policy.encoder.features).astype(np.float32)
            features = {advisor.contexts[at]: row for at, row in zip(pinned, table, strict=True)}
        else:
            inputs = policy.encoder.encode(layout, decisions)
            logits = policy.logits(inputs, layout.masks(decisions))
            is_asked = policy.problem.is_asked(decisions, policy.encoder.features)
            met = inputs[is_asked & ~np.array(advisor.idle, bool), 0]
            met = met[:: 1 + len(met) // _MOST_MET].astype(np.float16)
            odds = (logits[:, 1] - logits[:, 0]) * (2 * np.array(advisor.actions) - 1)
            doubts = (0.5 - np.tanh(odds / 2) / 2).round(3).tolist()
            if unsteered := policy.constraints.unsteered:
                theirs = advisor.llvm_actions()
                for at, site in enumerate(advisor.contexts):
                    if base_name(site.partition(' ')[0]) in unsteered:
                        differs = advisor.actions[at] != theirs[at]
                        doubts[at] = 1.0 if differs else min(doubts[at], _UNSTEERED_DOUBT)
            callees = list(zip(*(decisions[name][:, 0].tolist() for name in FOR_PINS), strict=True))
        first_sizes = decisions['caller_first_size'][:, 0].tolist()
        columns = (advisor.contexts, advisor.actions, advisor.pinned, first_sizes, doubts, callees)
        # A trial needs only calls. And a pass that changed nothing need not be skipped.
        unwanted = decisions['is_pass'][:, 0] if trial else np.array(advisor.idle) > advisor.pinned
        wanted = (unwanted == 0).tolist()
        return cls._make(
            [*(list(itertools.compress(each, wanted)) for each in columns), features, met]
        )


class Part(NamedTuple):
    """One module's share of a build."""

    judged: evaluation.Judged
    choices: Choices | None
    references: Mapping[str, set[str]] = {}
    notes: Sequence[Note] = ()


@dataclasses.dataclass(frozen=True)
class Build:
    """One program under one policy."""

    linked: programs.Linked
    program: sizes.Program
    parts: dict[Module, Part]

    @property
    def notes(self) -> list[Note]:
        """The plugin's, from every compile and the link. A trial has none."""
        found = [note for part in self.parts.values() for note in part.notes]
        return found + (self.linked.advisor.notes if self.linked.advisor else [])

    def choices(self, policy: Policy, trial: bool) -> list[tuple[str, Choices]]:
        """By module's name. Those of the link come last, and have none."""
        found = [(each.name, part.choices) for each, part in self.parts.items() if part.choices]
        advisor = self.linked.advisor
        return [*found, ('', Choices.of(advisor, policy, trial))] if advisor else found


def _compile(
    compiler: Compiler,
    policy: Policy | None,
    decider: Decider | None,
    with_default: bool,
    kept_rows: int,
    trial: bool,
) -> tuple[bytes, Part]:
    compiler.as_linked = False
    if policy is None or decider is None:
        plain = compiler.plain()
        return plain.object_file, Part(evaluation.Judged(plain.costs, 0, 0, {}), None)
    episode = compiler.run(decider, with_default=with_default)
    judged = evaluation.Judged(episode.costs, 0, 0, {})
    if not trial:
        judged = evaluation.judged(episode, policy, kept_rows)
    used = {} if compiler.module.pre_link else references.of_object(episode.object_file)
    choices = Choices.of(episode.advisor, policy, trial)
    return episode.object_file, Part(judged, choices, used, episode.advisor.notes)


def compile_into(
    folder: str,
    modules: Sequence[Module],
    run: Callable[[Sequence[Module]], list[Result[tuple[bytes, T]]]],
) -> tuple[dict[Module, Path], dict[Module, T]]:
    """Writes each object to a file, so that few are in memory. Those that fail are left out."""
    paths, rest = dict[Module, Path](), dict[Module, T]()
    for start in range(0, len(modules), evaluation.MODULES_IN_MEMORY):
        for result in run(modules[start : start + evaluation.MODULES_IN_MEMORY]):
            if result.value is not None:
                paths[result.module] = Path(folder, f'{len(paths)}.o')
                paths[result.module].write_bytes(result.value[0])
                rest[result.module] = result.value[1]
    return paths, rest


class Builds:
    """The programs that a run is judged by, each with its build under LLVM's heuristic."""

    def __init__(self, runner: Runner, problem: Problem, sends_default: bool) -> None:
        self._runner, self._problem, self._sends_default = runner, problem, sends_default
        self.corpora: dict[str, Corpus] = {}
        self.baselines: dict[str, Build] = {}
        self._recent: dict[str, list[tuple[Policy, Build]]] = {}

    def measure(self, corpora: Sequence[Corpus], tools: Toolchain) -> None:
        """A module that does not compile plainly keeps the build's object on both sides."""
        self.tools = tools
        for corpus in corpora:
            self.corpora[corpus.name] = corpus
            try:
                self.baselines[corpus.name] = self._build(corpus, corpus.link_inputs, None)
            except CompileError as error:
                raise InputError(f'{corpus.name}: {error}; extract it again') from None

    def under(self, name: str, policy: Policy, counted: bool = True, trial: bool = False) -> Build:
        """Raises CompileError if a module or the link fails. The last few are not built again."""
        for known, build in self._recent.get(name, ()):
            if known is policy:
                return self.remember(name, policy, build)
        modules = list(self.baselines[name].parts)
        build = self._build(self.corpora[name], modules, policy, counted, trial)
        return build if trial else self.remember(name, policy, build)

    def of(
        self, corpus: Corpus, policy: Policy, counted: bool = True, trial: bool = False
    ) -> Build:
        """As `under`, also for a program that the run is not judged by."""
        if self.corpora.get(corpus.name) is corpus:
            return self.under(corpus.name, policy, counted, trial)
        return self._build(corpus, corpus.link_inputs, policy, counted, trial)

    def attempt(self, name: str, policy: Policy) -> Build | None:
        """None if it does not build."""
        try:
            return self.under(name, policy)
        except CompileError:
            return None

    def remember(self, name: str, policy: Policy, build: Build) -> Build:
        others = [each for each in self._recent.get(name, ()) if each[0] is not policy]
        self._recent[name] = [(policy, build), *others][:_REMEMBERED]
        return build

    def _build(
        self,
        corpus: Corpus,
        modules: Sequence[Module],
        policy: Policy | None,
        counted: bool = True,
        trial: bool = False,
    ) -> Build:
        network: Policy | None = policy
        decider: Decider | None = policy
        if policy and policy.problem.uses_plugin:  # Else each job would pack it again.
            network = dataclasses.replace(policy, pins={})
            decider = packed.Packed.of(policy, with_skips=not trial)
        task = functools.partial(
            _compile,
            policy=network,
            decider=decider,
            with_default=self._sends_default,
            kept_rows=evaluation.KEPT_ROWS // len(modules),
            trial=trial,
        )

        def run(some: Sequence[Module]) -> list[Result[tuple[bytes, Part]]]:
            return (
                self._runner.run(some, task) if counted else self._runner.run_uncounted(some, task)
            )

        with process.scratch() as folder:
            objects, parts = compile_into(folder, modules, run)
            if len(parts) < (len(modules) if policy else 1):
                raise CompileError(self._runner.failures.last)
            linked = programs.link(
                self.tools, corpus, objects, self._problem, decider, self._sends_default
            )
        return Build(linked, sizes.Program.read(linked.program), parts)
