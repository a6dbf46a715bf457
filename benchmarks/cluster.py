"""Dask's throughput against local workers, and a projection to many workers."""

import contextlib
import dataclasses
import functools
import random
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import distributed
import numpy as np

from benchmarks import watching
from benchmarks.workspace import CHANNEL, Figures, Workspace, run_flags
from compiler_opt.algorithms.ppo import PPO
from compiler_opt.commands import prepare, train, workers
from compiler_opt.config import config
from compiler_opt.execution import cluster, local
from compiler_opt.execution.jobs import Job, Result, T
from compiler_opt.llvm import toolchain
from compiler_opt.run_dir import checkpoints, run_files
from compiler_opt.session import forecast
from compiler_opt.session.session import Session
from compiler_opt.system import storage, terminal
from compiler_opt.training.trainer import Trainer

_TURNS = 3
_ECHOES = 768


class _Wave(NamedTuple):
    jobs: Sequence[Job[Any]]
    results: list[Result[Any]]
    wall: float


class _Recording(forecast.Stopwatch):
    waves: list[_Wave]

    def map(
        self, jobs: Sequence[Job[T]], on_result: Callable[[], None] | None = None
    ) -> list[Result[T]]:
        before = self.seconds
        results = super().map(jobs, on_result)
        self.waves.append(_Wave(jobs, results, self.seconds - before))
        return results


def _train(workspace: Workspace, root: Path, *more: str) -> list[_Wave]:
    """The waves of two iterations: collect, validate, collect, validate."""
    storage.remove(root)
    bindings = [*CHANNEL, 'Trainer.num_iterations=2', 'Sampling.modules_per_iteration=16']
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
    assert isinstance(trainer.algorithm, PPO)
    *_, before, row = state.history.rows
    per_step = row['phase_seconds']['update'] / (row['steps'] - before['steps'])
    replay = state.replay = state.replay[
        np.arange(trainer.algorithm.updates.replay) % len(state.replay)
    ]
    batches = trainer.algorithm.updates.steps(replay, state.policy, np.random.default_rng(0))
    return (
        per_step * trainer.algorithm.updates.steps_per_iteration
        + watching.seconds(lambda: next(batches))
        + watching.seconds(lambda: trainer.checkpoints.save(root, state))
    )


def _echo(compiler: object, real_task: object, value: object) -> object:
    return value


def _sending_seconds(address: str, wave: _Wave) -> float:
    """What it takes to send one of its jobs and fetch the result, with no compile in between."""
    echoes = [
        dataclasses.replace(job, task=functools.partial(_echo, real_task=job.task, value=r.value))
        for job, r in zip(wave.jobs, wave.results, strict=True)
    ]
    many = echoes * (_ECHOES // len(echoes))
    # To a new executor no worker holds a module, so each job takes its files along.
    executor = cluster.ClusterExecutor(address, toolchain.find(), 120, print)
    with contextlib.closing(executor):
        return watching.seconds(lambda: executor.map(many)) / len(many)


def _turn(workspace: Workspace, root: Path) -> tuple[float, list[_Wave], list[float]]:
    """Dask's throughput over that of local workers, its waves, and the cost of sending a job."""
    direct = _train(workspace, root)
    options = {'host': '127.0.0.1', 'dashboard_address': None, 'threads_per_worker': 1}
    with distributed.LocalCluster(n_workers=local.usable_cores(), **options) as dask:
        waves = _train(workspace, root, f'--scheduler={dask.scheduler_address}')
        sending = [_sending_seconds(dask.scheduler_address, wave) for wave in waves[2:]]
    return sum(wave.wall for wave in direct) / sum(wave.wall for wave in waves), waves, sending


def run(workspace: Workspace) -> Figures:
    root = workspace.root / 'runs' / 'cluster'
    turns = [_turn(workspace, root) for _ in range(_TURNS)]
    ratios, (_, waves, sending) = [ratio for ratio, *_ in turns], turns[-1]
    phases = run_files.read_history(root).rows[-1]['phase_seconds']

    trainer = config.load(['cluster.gin'], CHANNEL).build(Trainer)
    serial, projected = {'update and save': _fixed_seconds(trainer, root)}, []
    counts = {
        'collect': trainer.sampling.modules_per_iteration or 0,
        'validate': trainer.validation.max_held_out,
    }
    for index, (phase, count) in enumerate(counts.items()):
        earlier, wave = waves[index], waves[index + 2]
        serial[f'after {phase}'] = count * (phases[phase] - wave.wall) / len(wave.jobs)
        serial[f'sending to {phase}'] = count * sending[index]
        seconds = [result.seconds for result in earlier.results + wave.results]
        projected.append(random.Random(0).choices(seconds, k=count))
    work, alone = sum(map(sum, projected)), sum(serial.values())
    return {
        'throughput_ratio': statistics.median(ratios),
        'throughput_ratios': ratios,
        'serial_seconds': serial,
        'compile_seconds': work,
        'projected_efficiency': {
            n: work / n / (alone + sum(forecast.makespan(jobs, n) for jobs in projected))
            for n in (16, 96, 1000)
        },
    }
