"""Register allocation without a profile: the cost on held-out and on unseen code, and real runs."""

import contextlib
import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks import estimates, profiled
from benchmarks.workspace import Figures, Workspace, ask, effort
from compiler_opt import projects
from compiler_opt.corpus import corpus
from compiler_opt.execution import local
from compiler_opt.execution.jobs import Job
from compiler_opt.llvm import toolchain
from compiler_opt.policy import files, folders
from compiler_opt.policy.network import Policy
from compiler_opt.rollout.compiler import Compiler
from compiler_opt.run_dir import run_files

_TRAINED_ON = 'lua hiredis libyaml chipmunk libastro brotli leveldb ninja'.split()
_UNSEEN = [name for name in projects.BY_NAME if name not in _TRAINED_ON]
_EXECUTED = ('cmark', 'marisa')
_RUNS = [(f'regalloc_{what}', seed) for seed in range(3) for what in ('eviction', 'priority')]
_BINDINGS = ('Budget.max_compiles=8000', 'Validation.every_iterations=6')


def train(workspace: Workspace, problem: str, seed: int) -> Path:
    bindings, configs = [*_BINDINGS, f'Trainer.seed={seed}'], f'{problem}.gin'
    return workspace.train(f'{problem}-{seed}', _TRAINED_ON, bindings, configs, 'O2')


def _costs(compiler: Compiler, policies: Sequence[Policy]) -> list[list[float]]:
    """Both estimates under LLVM's allocator, and then under each policy."""
    with compiler.past_optimiser():
        compiled = [compiler.plain()]
        for policy in policies:
            compiler.problem = estimates.PROBLEMS[policy.problem.name]
            compiled.append(compiler.run(policy))
    return [[sum(units.values()) for units in estimates.of(each.costs)] for each in compiled]


def _unseen(workspace: Workspace, roots: Sequence[Path]) -> list[Figures]:
    policies = [files.load(folders.locate(str(root))) for root in roots]
    problem, task = (
        estimates.PROBLEMS[policies[0].problem.name],
        functools.partial(_costs, policies=policies),
    )
    figures: list[Figures] = [{} for _ in roots]
    pool = local.LocalExecutor(toolchain.find().clang, 600, local.usable_cores())
    with contextlib.closing(pool):
        for name in _UNSEEN:
            modules = corpus.load(workspace.corpus(name, 'O2')).modules
            results = pool.map([Job(problem, module, task) for module in modules])
            if errors := [each.error for each in results if each.error]:
                raise SystemExit(f'{len(errors)} modules of {name} fail, as {errors[0]}')
            plain, *steered = np.array([each.value for each in results]).sum(axis=0)
            for of_run, costs in zip(figures, steered, strict=True):
                of_run[name] = (100 * (1 - costs / plain)).tolist()
    return figures


def _executed(workspace: Workspace, name: str, root: Path) -> Figures:
    program = profiled.program(workspace, name, with_profile=False)
    flags = (f'--data_path={program.corpus}', f'--policy={root}', f'--measure={program.seen}')
    return dict(ask('evaluate', *flags)['measured'])


def run(workspace: Workspace) -> Figures:
    roots = [train(workspace, *each) for each in _RUNS]
    untrained = ['Trainer.num_iterations=0'], 'regalloc_priority.gin', 'O2'
    roots.append(workspace.train('regalloc_priority-start', _TRAINED_ON, *untrained))
    figures = {}
    for root, unseen in zip(roots, _unseen(workspace, roots), strict=True):
        history = run_files.read_history(root)
        executed = [*_EXECUTED, *['lua'] * root.name.endswith('-0')]  # Lua takes many turns.
        figures[root.name] = effort(root) | {
            'seconds': history.progress.seconds,
            'held_out': [row['validation_reward'] for row in history.scored],
            'saved': history.best_reward,
            'unseen': unseen,  # The saving of the cost, and of the spill code's score.
            'executed': {name: _executed(workspace, name, root) for name in executed},
        }
    return figures
