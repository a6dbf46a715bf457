"""How well each estimate of an allocation's cost predicts the instructions that are executed."""

import contextlib
import dataclasses
import functools

import numpy as np

from benchmarks import profiled
from benchmarks.workspace import Figures, Workspace
from compiler_opt.corpus import corpus as corpora
from compiler_opt.execution import local
from compiler_opt.execution.jobs import Executor, Job
from compiler_opt.llvm import toolchain
from compiler_opt.llvm.sizes import Costs
from compiler_opt.policy.layout import Layout
from compiler_opt.policy.network import Choose
from compiler_opt.problems import PROBLEMS
from compiler_opt.problems.regalloc import Priority
from compiler_opt.reward import builds, measure, programs
from compiler_opt.rollout.compiler import Compiler
from compiler_opt.system import process

_POLICIES = 16
_PROBLEM = PROBLEMS['regalloc_priority']


@dataclasses.dataclass(frozen=True)
class _RandomPriority:
    """The starting rule, plus a random linear function of the logarithms of size and weight."""

    seed: int

    def chooser(self, layout: Layout) -> Choose:
        slopes = np.random.default_rng(self.seed).normal(0, 0.2, 2)

        def choose(record: bytes) -> int:
            features = layout.features(record)
            logs = np.log([features['li_size'][0] / 500 + 1e-3, features['weight'][0] * 100 + 1e-3])
            return int((_PROBLEM.rule(features) + slopes @ logs.clip(-9, 9)).clip(0, 7).round())

        return choose


class _BothEstimates(Priority):
    """Its two units are the module's cost, and what that is without `asm-printer`'s remarks."""

    def costs(self, object_file: bytes, remarks: bytes) -> Costs:
        by_spills = super().costs(object_file, remarks.replace(b'InstructionMix', b''))
        return Costs({'ours': super().costs(object_file, remarks).total, 'spills': by_spills.total})


def _compile(compiler: Compiler, seed: int) -> tuple[bytes, list[float]]:
    episode = dataclasses.replace(compiler, problem=_BothEstimates()).run(_RandomPriority(seed))
    return episode.object_file, list(episode.costs.units.values())


def _row(pool: Executor, name: str, program: profiled.Program, seed: int) -> list[float]:
    """The two estimates, and Cachegrind's count on the workload that made the profile."""
    corpus, task = corpora.load(program.corpus), functools.partial(_compile, seed=seed)
    with process.scratch() as folder:
        objects, costs = builds.compile_into(
            folder,
            corpus.link_inputs,
            lambda some: pool.map([Job(_PROBLEM, m, task) for m in some]),
        )
        linked = programs.link(toolchain.find(), corpus, objects, _PROBLEM, None).program
    counted, _ = measure.Measure(command=program.seen).once(name, linked, 'instructions')
    return [*np.sum(list(costs.values()), axis=0), counted]


def run(workspace: Workspace) -> Figures:
    figures, clang = {}, toolchain.find().clang
    with contextlib.closing(local.LocalExecutor(clang, 600, local.usable_cores())) as pool:
        for name in ('lua', 'cmark'):
            program = profiled.program(workspace, name)
            rows = np.array([_row(pool, name, program, seed) for seed in range(_POLICIES)])
            ours, spills, _ = np.corrcoef(rows.T)[2]
            spread = 100 * np.ptp(rows[:, 2]) / rows[:, 2].mean()
            figures[name] = {'ours': ours, 'spills': spills, 'spread_percent': spread}
    return figures
