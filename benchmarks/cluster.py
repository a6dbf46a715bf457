"""Dask's throughput against local workers, and a projection to many workers."""

import random
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import distributed
import numpy as np

from benchmarks import watching
from benchmarks.workspace import Figures, Workspace, run_flags
from compiler_opt import storage, terminal
from compiler_opt.commands import prepare, train, workers
from compiler_opt.rollout import local
from compiler_opt.rollout.jobs import Job, Result, T
from compiler_opt.training import checkpoints, config, forecast, run_files
from compiler_opt.training.session import Session
from compiler_opt.training.trainer import Trainer


class _Wave(NamedTuple):
    jobs: list[float]  # Each one's seconds.
    wall: float
    cpu: float  # Of this process.


class _Recording(forecast.Stopwatch):
    waves: list[_Wave]

    def map(
        self, jobs: Sequence[Job[T]], on_result: Callable[[], None] | None = None
    ) -> list[Result[T]]:
        wall, cpu = self.seconds, time.process_time()
        results = super().map(jobs, on_result)
        seconds = [result.seconds for result in results]
        self.waves.append(_Wave(seconds, self.seconds - wall, time.process_time() - cpu))
        return results


def _train(workspace: Workspace, root: Path, *more: str) -> list[_Wave]:
    """The waves of two iterations: collect, validate, collect, validate."""
    storage.remove(root)
    bindings = ['Trainer.num_iterations=2', 'Sampling.modules_per_iteration=16']
    given = run_flags([workspace.corpus('leveldb')], bindings)
    flags = train.parse([f'--root_dir={root}', '--gin_files=cluster.gin', *given, *more])
    setup, display = prepare.from_flags(flags), terminal.Terminal()
    watch = _Recording(workers.executor(flags, setup.toolchain, display))
    watch.waves = []
    Session(root, setup, lambda: watch, ['cluster'], display).run()
    return watch.waves[-4:]


def _fixed_seconds(trainer: Trainer, root: Path) -> float:
    """A whole update and a save, with the replay full."""
    state = checkpoints.load_latest(root)
    assert state is not None and state.replay is not None
    *_, before, row = state.history.rows
    per_step = row['phase_seconds']['update'] / (row['steps'] - before['steps'])
    replay = state.replay = state.replay[np.arange(trainer.update.replay) % len(state.replay)]
    batches = trainer.update.steps(replay, state.policy, np.random.default_rng(0))
    return (
        per_step * trainer.update.steps_per_iteration
        + watching.seconds(lambda: next(batches))
        + watching.seconds(lambda: trainer.checkpoints.save(root, state))
    )


def run(workspace: Workspace) -> Figures:
    root = workspace.root / 'runs' / 'cluster'
    direct = _train(workspace, root)
    # The scheduler runs in this process, so its CPU time counts as serial too.
    options = {'host': '127.0.0.1', 'dashboard_address': None, 'threads_per_worker': 1}
    with distributed.LocalCluster(n_workers=local.usable_cores(), **options) as cluster:
        waves = _train(workspace, root, f'--scheduler={cluster.scheduler_address}')
    phases = run_files.read_history(root).rows[-1]['phase_seconds']

    trainer = config.load(['cluster.gin'], []).build(Trainer)
    serial, projected, chance = _fixed_seconds(trainer, root), [], random.Random(0)
    for phase, earlier, wave, count in (
        ('collect', waves[0], waves[2], trainer.sampling.modules_per_iteration),
        ('validate', waves[1], waves[3], trainer.validation.max_held_out),
    ):
        serial += count * (wave.cpu + phases[phase] - wave.wall) / len(wave.jobs)
        projected.append(chance.choices(earlier.jobs + wave.jobs, k=count))
    work = sum(map(sum, projected))
    return {
        'throughput_ratio': sum(wave.wall for wave in direct) / sum(wave.wall for wave in waves),
        'serial_seconds': serial,
        'compile_seconds': work,
        'projected_efficiency': {
            n: work / n / (serial + sum(forecast.makespan(jobs, n) for jobs in projected))
            for n in (16, 96, 1000)
        },
    }
