"""Measures a policy against LLVM's heuristic."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from compiler_opt.errors import InputError
from compiler_opt.llvm import elf, process, sizes
from compiler_opt.llvm.corpus import Corpus
from compiler_opt.policy.network import Decider, Policy
from compiler_opt.problems.base import Array, Problem
from compiler_opt.rollout.compiler import Compiled, Compiler
from compiler_opt.rollout.jobs import Executor, Job

_MODULES_IN_MEMORY = 512


def baseline(compiler: Compiler) -> sizes.Costs:
    return compiler.plain().costs


@dataclasses.dataclass(frozen=True)
class Judged:
    costs: sizes.Costs
    decisions: int
    differences: int
    sample: dict[str, Array]  # features, masks, actions and llvm_actions of some decisions.


def judge(compiler: Compiler, policy: Policy, with_default: bool, kept_rows: int) -> Judged:
    """One greedy compile, for validation."""
    episode = compiler.run(policy, with_default=with_default)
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


def _compare(
    compiler: Compiler, decider: Decider, with_default: bool
) -> tuple[Compiled, Compiled, int, int]:
    plain, episode = compiler.plain(), compiler.run(decider, with_default=with_default)
    tuned = Compiled(episode.object_file, episode.costs)
    return plain, tuned, len(episode.advisor.actions), episode.advisor.differences()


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

    def __add__(self, other: 'Totals') -> 'Totals':
        return Totals(**{name: mine + vars(other)[name] for name, mine in vars(self).items()})


def percent_saved(pair: Sequence[float] | Array) -> float:
    return 100 * float(pair[0] - pair[1]) / float(pair[0]) if pair[0] else 0.0


def measure(
    executor: Executor,
    linker: str,
    corpus: Corpus,
    problem: Problem,
    decider: Decider,
    with_default: bool = False,
    on_result: Callable[[], None] | None = None,
) -> Totals:
    """Compiles and links the corpus both ways. A module that fails is left out of both."""
    task = functools.partial(_compare, decider=decider, with_default=with_default)
    totals = Totals()
    objects: tuple[list[Path], list[Path]] = ([], [])
    with process.scratch() as folder:
        for start in range(0, len(corpus.modules), _MODULES_IN_MEMORY):
            modules = corpus.modules[start : start + _MODULES_IN_MEMORY]
            for result in executor.map([Job(problem, m, task) for m in modules], on_result):
                if result.value is None:
                    totals.failures.append(f'{corpus.name}/{result.module.name}: {result.error}')
                    continue
                totals.modules += 1
                totals.decisions += result.value[2]
                totals.differences += result.value[3]
                for side, compiled in enumerate(result.value[:2]):
                    objects[side].append(Path(folder, f'{totals.modules}-{side}.o'))
                    objects[side][-1].write_bytes(compiled.object_file)
                    totals.objects[side] += elf.Elf(compiled.object_file).stored_bytes
                    totals.cost[side] += compiled.costs.total
        if not totals.modules:
            raise InputError(
                f'no module compiles, as {totals.failures[0]}; extract the corpus with this clang'
            )
        totals.linked[:] = [sizes.linked_size(linker, side) for side in objects]
    return totals
