"""Predicts a run's size and time from a rehearsal of each phase on a few modules."""

import dataclasses
import heapq
import math
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from compiler_opt.llvm import process
from compiler_opt.llvm.corpus import Module
from compiler_opt.policy import files
from compiler_opt.policy.network import Decider, Policy
from compiler_opt.progress import Progress
from compiler_opt.rollout.jobs import Executor, Job, Result, T
from compiler_opt.training import start
from compiler_opt.training.dataset import Dataset
from compiler_opt.training.sampling import Sampler
from compiler_opt.training.trainer import Trainer
from compiler_opt.training.workshop import Workshop

_REHEARSED_MODULES = 24
_REHEARSED_STEPS = 20
_SIMULATED_ITERATIONS = 200


class Stopwatch:
    """An `Executor` that remembers its results, and how long it was waited for."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self.results: list[Result[Any]] = []
        self.seconds = 0.0

    def map(
        self, jobs: Sequence[Job[T]], on_result: Callable[[], None] | None = None
    ) -> list[Result[T]]:
        began = time.monotonic()
        self.results = self._executor.map(jobs, on_result)
        self.seconds += time.monotonic() - began
        return self.results

    def close(self) -> None:
        self._executor.close()

    def own_time(self) -> float:
        """A clock that stands still while workers compile."""
        return time.monotonic() - self.seconds

    def by_size(self) -> Callable[[Module], float]:
        """Predicts any module's seconds at the last task, from the size of its bitcode."""
        known = sorted((result.module.size, result.seconds) for result in self.results)
        sizes, seconds = zip(*known, strict=True)
        return lambda m: (
            float(np.interp(m.size, sizes, seconds)) * max(1, m.size / max(sizes[-1], 1))
        )


def makespan(seconds: Iterable[float], workers: int) -> float:
    """The time until the last job ends, when each worker takes the longest that is left."""
    ends = [0.0] * workers
    for each in sorted(seconds, reverse=True):
        heapq.heapreplace(ends, ends[0] + each)
    return max(ends)


@dataclasses.dataclass(frozen=True)
class Forecast:
    modules_per_epoch: int
    decisions_per_epoch: int
    iterations_per_epoch: float
    iterations: int
    compiles: int
    seconds: float
    limit: str  # The binding that will be reached first.


def forecast(
    trainer: Trainer,
    dataset: Dataset,
    agents: start.Agents,
    origin: Policy | Decider,
    workshop: Workshop,
    watch: Stopwatch,
    workers: int,
) -> Forecast:
    """`watch` is the workshop's executor."""
    modules = sorted(dataset.training_modules, key=lambda module: module.size)
    count = min(_REHEARSED_MODULES, len(modules))
    sample = [modules[int((rank + 0.5) * len(modules) / count)] for rank in range(count)]
    began = watch.own_time()
    with process.scratch() as folder:
        workshop.survey(sample, Path(folder, 'survey'))
        plain = watch.by_size()
        policy, _ = start.prepare(origin, agents, workshop, sample, trainer.seed, None)
        learner = agents.learner(policy, trainer.seed, trainer.update.batch_size, cloned=True)
        compiles = workshop.compiles
        harvest = trainer.collection.collect(workshop, sample, policy, {}, (trainer.seed, 0))
        visit, per_visit = watch.by_size(), (workshop.compiles - compiles) / count
        step_seconds = 0.0
        if harvest.samples:
            batches, _ = next(
                trainer.update.steps(harvest.samples, policy, np.random.default_rng(0))
            )
            for _ in range(_REHEARSED_STEPS if batches else 0):
                before = time.monotonic()
                learner.step(batches, 0.0, Progress())
                step_seconds = time.monotonic() - before
        for sampling in (False, True):
            files.save(policy, Path(folder, str(sampling)))
            agents.export(Path(folder, str(sampling)), sampling)
    fixed = watch.own_time() - began

    def judging(some: Sequence[Module]) -> float:
        return makespan((visit(module) / per_visit for module in some), workers)

    held_out, surveyed = dataset.validation_modules, dataset.surveyed()
    cloned = (
        []
        if isinstance(origin, Policy)
        else modules[:: math.ceil(len(modules) / agents.modules_to_clone)]
    )
    first = Progress(
        compiles=len(surveyed) + len(cloned) + len(held_out),
        seconds=fixed
        + makespan(map(plain, surveyed), workers)
        + judging(cloned)
        + judging(held_out),
    )
    sampler, dealt = Sampler(trainer.sampling, dataset.training, trainer.seed), dict[str, int]()
    draws = [sampler.draw(dealt, Progress(iteration=i), None) for i in range(_SIMULATED_ITERATIONS)]
    visits = len(draws[0])
    kept = min(trainer.update.replay, 10 * harvest.row['samples'])  # Once the replay has filled.
    pool = kept + harvest.row['samples'] * visits / count
    pace = {
        'iterations': 1.0,
        'steps': float(trainer.update.step_count(max(round(pool), 1))),
        'epochs': visits / len(modules),
        'decisions': harvest.decisions * visits / count,
    }
    period = trainer.validation.period(
        len(held_out), visits * trainer.collection.credit.compiles_per_module
    )
    validations = min(1.0, pace[period.unit] / period.amount)
    pace['compiles'] = visits * per_visit + validations * len(held_out)
    pace['seconds'] = (
        float(np.mean([makespan(map(visit, draw), workers) for draw in draws]))
        + pace['steps'] * step_seconds
        + validations * judging(held_out)
    )
    iterations, limit = min(
        (max(0, math.ceil((amount - first.count(unit)) / max(pace[unit], 1e-9) - 1e-9)), binding)
        for binding, unit, amount in trainer.limits()
    )
    return Forecast(
        len(modules),
        round(pace['decisions'] / pace['epochs']),
        1 / pace['epochs'],
        iterations,
        round(first.compiles + iterations * pace['compiles']),
        first.seconds + iterations * pace['seconds'],
        limit,
    )
