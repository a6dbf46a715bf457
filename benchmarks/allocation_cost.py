"""How well each estimate of an allocation's cost predicts the instructions that are executed."""

import collections
import contextlib
import dataclasses
import functools
import re
import shlex
import subprocess
from pathlib import Path

import numpy as np

from benchmarks import estimates, profiled
from benchmarks.workspace import Figures, Workspace
from compiler_opt.corpus import corpus as corpora
from compiler_opt.execution import local
from compiler_opt.execution.jobs import Executor, Job
from compiler_opt.llvm import toolchain
from compiler_opt.policy.layout import Layout
from compiler_opt.policy.network import Choose
from compiler_opt.reward import builds, programs
from compiler_opt.rollout.compiler import Compiler
from compiler_opt.system import process

_POLICIES = 16
_PROBLEM = estimates.PROBLEMS['regalloc_priority']
_PROGRAMS = [(name, True) for name in ('lua', 'cmark')]  # With a profile, and without.
_PROGRAMS += [(name, False) for name in ('lua', 'cmark', 'libyaml', 'marisa')]
_CACHEGRIND = 'valgrind --tool=cachegrind --cache-sim=no --demangle=no'.split()
_FEWEST_EXECUTED, _ONE_RELOAD = 2000, 5

Units = dict[str, float]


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


def _compile(compiler: Compiler, seed: int) -> tuple[bytes, tuple[Units, Units]]:
    episode = compiler.run(_RandomPriority(seed))
    return episode.object_file, estimates.of(episode.costs)


def _executed(linked: bytes, command: str) -> Units:
    """Cachegrind's count for each function."""
    with process.scratch() as folder:
        log, counts = Path(folder, 'counts'), collections.defaultdict[str, float](float)
        (program := Path(folder, 'program')).write_bytes(linked)
        program.chmod(0o755)
        words = [word.replace('{}', str(program)) for word in shlex.split(command)]
        counter = [*_CACHEGRIND, f'--cachegrind-out-file={log}']
        subprocess.run([*counter, *words], check=True, capture_output=True)
        for part in log.read_text().split('\nfn=')[1:]:
            counts[part.partition('\n')[0]] += sum(map(int, re.findall(r'\n\d+ (\d+)', part)))
    return counts


def _row(pool: Executor, program: profiled.Program, seed: int) -> list[Units]:
    """The two estimates, and the count on the workload that a profile is made from."""
    corpus, task = corpora.load(program.corpus), functools.partial(_compile, seed=seed)
    with process.scratch() as folder:
        objects, costs = builds.compile_into(
            folder,
            corpus.link_inputs,
            lambda some: pool.map([Job(_PROBLEM, m, task) for m in some]),
        )
        linked = programs.link(toolchain.find(), corpus, objects, _PROBLEM, None).program
    both = [dict(collections.ChainMap(*each)) for each in zip(*costs.values(), strict=True)]
    return [*both, _executed(linked, program.seen)]


def _correlations(rows: list[list[Units]]) -> Figures:
    """Of the program's totals, and of each function's logarithms less their mean."""
    totals = np.array([[sum(each.values()) for each in row] for row in rows])
    hot = [f for f in rows[0][0] if min(row[2].get(f, 0) for row in rows) > _FEWEST_EXECUTED]
    logs = np.log([[[each.get(f, 0) + _ONE_RELOAD for each in row] for row in rows] for f in hot])
    changes = (logs - logs.mean(axis=1, keepdims=True)).reshape(-1, 3)
    figures = {'spread_percent': (100 * totals.std(axis=0) / totals.mean(axis=0)).tolist()}
    for unit, table in {'program': totals, 'functions': changes}.items():
        figures[unit] = dict(zip(('ours', 'spills'), np.corrcoef(table.T)[2], strict=False))
    return figures


def run(workspace: Workspace) -> Figures:
    figures, clang = {}, toolchain.find().clang
    with contextlib.closing(local.LocalExecutor(clang, 600, local.usable_cores())) as pool:
        for name, with_profile in _PROGRAMS:
            program = profiled.program(workspace, name, with_profile)
            rows = [_row(pool, program, seed) for seed in range(_POLICIES)]
            figures[program.corpus.name] = _correlations(rows)
    return figures
