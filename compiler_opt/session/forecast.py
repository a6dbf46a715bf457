"""Predicts a run's size and time from a rehearsal of each phase on a few modules."""

import dataclasses
import heapq
import math
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from compiler_opt.algorithms.base import Iteration
from compiler_opt.algorithms.environment import Environment
from compiler_opt.corpus.corpus import Module
from compiler_opt.execution import routes
from compiler_opt.execution.jobs import Executor, Job, Result, T
from compiler_opt.moves import program_wide
from compiler_opt.moves.codegen_trials import CodegenTrials
from compiler_opt.moves.program_moves import ProgramMap
from compiler_opt.policy import files
from compiler_opt.policy.network import Decider, Policy
from compiler_opt.policy.samples import Samples
from compiler_opt.progress import Progress
from compiler_opt.run_dir.checkpoints import State
from compiler_opt.session import start
from compiler_opt.system import process
from compiler_opt.training.dataset import Dataset
from compiler_opt.training.sampling import Sampler
from compiler_opt.training.trainer import Trainer

_REHEARSED_MODULES = 24  # Enough to fit time against size, in a few seconds.
_STARTING_BUILDS = 3  # The plain one, one of LLVM's own choices, and the starting policy's.
_SIMULATED_ITERATIONS = 200  # Draws of modules over which the time of an iteration is averaged.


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
    """The size and time of a run that has not been made."""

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
    environment: Environment,
    watch: Stopwatch,
    workers: int,
) -> Forecast:
    """`watch` is the environment's executor."""
    modules = sorted(dataset.training_modules, key=lambda module: module.size)
    count = min(_REHEARSED_MODULES, len(modules))
    sample = [modules[int((rank + 0.5) * len(modules) / count)] for rank in range(count)]
    sampler, position = Sampler(trainer.sampling, dataset.training, trainer.seed), dict[str, int]()
    draws = [sampler.draw(position, Progress(i), None) for i in range(_SIMULATED_ITERATIONS)]
    algorithm, visits, began = trainer.algorithm, len(draws[0]), watch.own_time()
    with process.scratch() as folder:
        environment.baselines.measure(sample, Path(folder, 'baselines'))
        plain = watch.by_size()
        policy, _ = start.prepare(origin, agents, environment, sample, trainer.seed, None)
        learner = None
        if size := algorithm.batch_size:
            learner = agents.learner(policy, trainer.seed, size, cloned=True)
            learner.warm_up()
        state, compiles = State({}, policy, policy, policy), environment.runner.compiles
        # All the modules of a program with LTO are probed in the same builds.
        visited = list(
            {
                m.root if environment.lto_program(m) and algorithm.probes_links else m: m
                for m in sample
            }.values()
        )
        rehearsal = Iteration(environment, visited, trainer.seed, Progress(), learner)
        rehearsal.fit_critics = agents.fit_critics
        experience = algorithm.collect(state, rehearsal)
        visit, per_visit = watch.by_size(), (environment.runner.compiles - compiles) / count
        if samples := experience.samples:  # As many as in an iteration, once a replay has filled.
            state.replay = Samples.join([samples] * 10)
            rows = np.arange(math.ceil(len(samples) * visits / count)) % len(samples)
            experience = dataclasses.replace(experience, samples=samples[rows])
        before = time.monotonic()
        algorithm.update(state, experience, rehearsal)
        update_seconds = time.monotonic() - before
        for sampling in (False, True) if routes.of(policy.problem).can_export else ():
            files.save(policy, Path(folder, str(sampling)))
            agents.export(Path(folder, str(sampling)), sampling)
    fixed = watch.own_time() - began - update_seconds

    def judging(some: Sequence[Module]) -> float:
        return makespan((visit(module) / per_visit for module in some), workers)

    held_out, baseline_modules = dataset.validation_modules, dataset.baseline_modules()
    spacing = math.ceil(len(modules) / agents.modules_to_clone)
    cloned = [] if isinstance(origin, Policy) else modules[::spacing]
    first = Progress(
        compiles=len(baseline_modules) + len(cloned) + len(held_out),
        seconds=fixed
        + makespan(map(plain, baseline_modules), workers)
        + judging(cloned)
        + judging(held_out),
    )
    pace = {
        'iterations': 1.0,
        'steps': float(len(rehearsal.steps)),
        'epochs': visits / len(modules),
        'decisions': experience.decisions * visits / count,
    }
    period = trainer.validation.period(len(held_out), visits * algorithm.compiles_per_module)
    validations = min(1.0, pace[period.unit] / period.amount)
    pace['compiles'] = visits * per_visit + validations * len(held_out)
    pace['seconds'] = (
        float(np.mean([makespan(map(visit, each), workers) for each in draws]))
        + update_seconds
        + validations * judging(held_out)
    )
    if trainer.keeps_decisions:
        more, each = _trials(trainer, policy, environment, dataset, workers)
        first = Progress(
            steps=more.steps, compiles=more.compiles, seconds=first.seconds + more.seconds
        )
        pace |= {'steps': pace['steps'] + each.steps, 'compiles': each.compiles}
        pace |= {'decisions': each.decisions, 'seconds': update_seconds + each.seconds}
    iterations, limit = min(
        (max(0, math.ceil((amount - first.count(unit)) / max(pace[unit], 1e-9) - 1e-9)), name)
        for name, unit, amount in trainer.limits()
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


def _trials(
    trainer: Trainer, policy: Policy, environment: Environment, dataset: Dataset, workers: int
) -> tuple[Progress, Progress]:
    """What a run that keeps decisions spends on whole builds: at first, and in each iteration."""
    (corpus,), builds, tuning = dataset.programs, environment.builds, trainer.tuning
    builds.measure([corpus], builds.tools)
    builds.keeps_snapshots = bool(tuning.codegen_trials)
    clock = [time.monotonic()]
    for _ in range(2):  # The second finds its objects in the cache, and only links.
        build = builds.under(corpus.name, dataclasses.replace(policy))
        clock.append(time.monotonic())
    CodegenTrials(builds, corpus.name, policy, build).take_flips(ProgramMap.of(build, policy))
    whole, link, codegen = clock[1] - clock[0], clock[2] - clock[1], time.monotonic() - clock[2]
    at_once = min(workers, tuning.trials_at_once)
    side_by_side = link / at_once
    trial, modules = max(whole - link, 0) + side_by_side, len(build.parts) or 1
    wide = (
        len(program_wide.worth_trying(corpus)) + program_wide.MOST_COMBINED
    ) * tuning.tries_options
    is_frozen, opening = trainer.algorithm.is_frozen, wide + tuning.sweeps
    # With each kind of kept moves, the saved pins and the new actor.
    confirming = 2 + bool(tuning.codegen_trials) + (not is_frozen)
    seconds = wide * (side_by_side if corpus.is_lto else trial) + tuning.sweeps * trial
    first = Progress(
        steps=opening * is_frozen,
        compiles=(_STARTING_BUILDS + opening) * modules,
        seconds=_STARTING_BUILDS * whole + seconds,
    )
    return first, Progress(
        steps=tuning.trials * is_frozen,
        decisions=sum(part.judged.decisions for part in (*build.parts.values(), build.at_link)),
        compiles=(tuning.trials + confirming) * modules,
        seconds=tuning.trials * trial
        + (confirming + (not is_frozen)) * whole
        + (2 + tuning.codegen_trials / at_once) * codegen,
    )
