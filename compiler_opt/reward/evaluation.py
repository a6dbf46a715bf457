"""Measures a policy against LLVM's heuristic."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from compiler_opt.corpus.corpus import Corpus, Module
from compiler_opt.errors import CompileError, Error, InputError
from compiler_opt.execution.jobs import Executor, Job
from compiler_opt.llvm import elf, sizes, toolchain
from compiler_opt.llvm.plugin import Note
from compiler_opt.llvm.toolchain import Toolchain
from compiler_opt.policy.advisor import Advisor
from compiler_opt.policy.network import Decider, Policy
from compiler_opt.policy.packed import Packed
from compiler_opt.problems.base import Array, Problem
from compiler_opt.reward import programs
from compiler_opt.rollout.compiler import Compiled, Compiler, Episode
from compiler_opt.system import process

MODULES_IN_MEMORY = 256
KEPT_ROWS = 4000  # Of decisions, for the report.


def baseline(compiler: Compiler) -> sizes.Costs:
    return compiler.plain().costs


@dataclasses.dataclass(frozen=True)
class Judged:
    """One module's cost and decisions under a greedy policy."""

    costs: sizes.Costs
    decisions: int
    differences: int
    sample: dict[str, Array]  # features, masks, actions and llvm_actions of some decisions.


def judge(compiler: Compiler, policy: Policy, with_default: bool, kept_rows: int) -> Judged:
    """One greedy compile, for validation."""
    return judged(compiler.run(policy, with_default=with_default), policy, kept_rows)


def judged(episode: Episode, policy: Policy, kept_rows: int) -> Judged:
    advisor, layout = episode.advisor, episode.advisor.layout
    if layout is None or not advisor.actions:
        return Judged(episode.costs, 0, 0, {})
    actions, llvm_actions = np.array(advisor.actions), advisor.llvm_actions()
    kept = np.random.default_rng(0).permutation(len(actions))[: max(1, kept_rows // layout.rows)]
    decisions = layout.parse(advisor.records)[kept]
    sample = {
        'features': layout.table(decisions, policy.encoder.features).astype(np.float32),
        'masks': layout.masks(decisions),
        'actions': actions[kept],
        'llvm_actions': llvm_actions[kept],
    }
    return Judged(episode.costs, len(actions), advisor.differences(), sample)


class Tally(NamedTuple):
    """The decisions of one compile or link."""

    decisions: int
    differences: int
    pinned: list[str]  # The sites at which a pin applied.
    notes: list[Note]  # On protected functions.

    @classmethod
    def of(cls, advisor: Advisor) -> 'Tally':
        pinned = list(itertools.compress(advisor.contexts, advisor.pinned))
        notes = [each for each in advisor.notes if not each.caller]
        return cls(len(advisor.actions), advisor.differences(), pinned, notes)


def _compare(
    compiler: Compiler, decider: Decider, with_default: bool
) -> tuple[Compiled, Compiled, Tally] | str:
    """Returns the error if the module fails only under the decider."""
    plain = compiler.plain()
    try:
        episode = compiler.run(decider, with_default=with_default)
    except CompileError as error:
        return str(error)
    return plain, Compiled(episode.object_file, episode.costs), Tally.of(episode.advisor)


@dataclasses.dataclass
class Totals:
    """Each array holds LLVM's figure, then the policy's."""

    linked: Array = dataclasses.field(default_factory=lambda: np.zeros(2, int))
    objects: Array = dataclasses.field(default_factory=lambda: np.zeros(2, int))
    cost: Array = dataclasses.field(default_factory=lambda: np.zeros(2))
    modules: int = 0
    decisions: int = 0
    differences: int = 0
    failures: list[str] = dataclasses.field(default_factory=list)
    ram: Array = dataclasses.field(default_factory=lambda: np.zeros(2, int))
    functions: list[tuple[str, int, int]] = dataclasses.field(default_factory=list)  # If changed.
    links: list[str] = dataclasses.field(default_factory=list)  # Each is 'real' or 'stand-in'.
    pinned: list[str] = dataclasses.field(default_factory=list)
    notes: list[Note] = dataclasses.field(default_factory=list)
    programs: list[bytes] = dataclasses.field(default_factory=list)

    def add(self, tally: Tally) -> None:
        self.decisions += tally.decisions
        self.differences += tally.differences
        self.pinned += tally.pinned
        self.notes += tally.notes

    def __add__(self, other: 'Totals') -> 'Totals':
        return Totals(**{name: mine + vars(other)[name] for name, mine in vars(self).items()})


def percent_saved(pair: Sequence[float] | Array) -> float:
    return 100 * float(pair[0] - pair[1]) / float(pair[0]) if pair[0] else 0.0


def measure(
    executor: Executor,
    linker: str | Toolchain,
    corpus: Corpus,
    problem: Problem,
    decider: Decider,
    with_default: bool = False,
    on_result: Callable[[], None] | None = None,
) -> Totals:
    """Compiles and links the corpus both ways. A module that fails plainly is left out of both."""
    if isinstance(decider, Policy) and problem.uses_plugin:
        decider = Packed.of(decider)
    tools = linker if isinstance(linker, Toolchain) else toolchain.find().with_linker(linker)
    task = functools.partial(_compare, decider=decider, with_default=with_default)
    totals = Totals()
    objects: tuple[dict[Module, Path], dict[Module, Path]] = ({}, {})
    inputs = corpus.link_inputs
    with process.scratch() as folder:
        for start in range(0, len(inputs), MODULES_IN_MEMORY):
            modules = inputs[start : start + MODULES_IN_MEMORY]
            for result in executor.map([Job(problem, m, task) for m in modules], on_result):
                if result.value is None:
                    totals.failures.append(f'{corpus.name}/{result.module.name}: {result.error}')
                    continue
                if isinstance(result.value, str):
                    raise Error(
                        f'{corpus.name}/{result.module.name} compiles only without this policy '
                        f'({result.value}); train or tune one on it'
                    )
                totals.modules += 1
                totals.add(result.value[2])
                for side, compiled in enumerate(result.value[:2]):
                    objects[side][result.module] = path = Path(folder, f'{totals.modules}-{side}.o')
                    path.write_bytes(compiled.object_file)
                    if not result.module.pre_link:
                        totals.objects[side] += elf.Elf(compiled.object_file).stored_bytes
                    totals.cost[side] += compiled.costs.total
        if not totals.modules:
            raise InputError(
                f'no module compiles, as {totals.failures[0]}; extract the corpus with this clang'
            )
        try:
            plain = programs.link(tools, corpus, objects[0], problem, None)
        except CompileError as error:
            raise Error(f'{corpus.name}: {error}; extract it again with this clang') from None
        try:
            steered = programs.link(tools, corpus, objects[1], problem, decider, with_default)
        except CompileError as error:
            raise Error(
                f'{corpus.name} links only without this policy ({error}); train or tune one on it'
            ) from None
    for side, linked in enumerate((plain, steered)):
        totals.objects[side] += sum(elf.Elf(each).stored_bytes for each in linked.lto_objects)
    if steered.advisor:
        totals.add(Tally.of(steered.advisor))
    before, after = sizes.Program.read(plain.program), sizes.Program.read(steered.program)
    totals.linked[:], totals.ram[:] = (before.stored, after.stored), (before.ram, after.ram)
    totals.links = [corpus.link_kind]
    totals.programs = [plain.program, steered.program]
    totals.functions = before.changes(after)
    return totals
