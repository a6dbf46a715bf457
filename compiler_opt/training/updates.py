"""How samples become optimiser steps: the learning rate, the replay buffer and the batches."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Annotated, Protocol

import gin
import numpy as np

from compiler_opt.policy.network import Policy
from compiler_opt.problems.base import Array
from compiler_opt.progress import Progress
from compiler_opt.rollout.samples import Batch, Samples
from compiler_opt.settings import (
    Count,
    NonNegative,
    Positive,
    Settings,
    Share,
    Whole,
    function,
    list_of,
)


class Learner(Protocol):
    def step(self, batches: Sequence[Batch], rate: float, progress: Progress) -> dict[str, float]:
        """Takes one optimiser step on the batches' summed gradient, and returns its metrics."""

    def warm_up(self) -> None:
        """Pays the first step's extra cost, and changes nothing."""

    def add_bonus(self, samples: Samples, progress: Progress) -> tuple[Samples, dict[str, float]]:
        """Adds the exploration bonus, if there is one, to new samples."""

    def policy(self, averaged: bool) -> Policy: ...

    def set_policy(self, policy: Policy) -> None: ...

    def state(self) -> dict[str, Array]: ...

    def restore(self, state: Mapping[str, Array]) -> None: ...


@gin.configurable
@dataclasses.dataclass(frozen=True)
class LearningRate(Settings):
    """A linear warm-up to `peak`, then `peak * (1 + steps since / decay_steps) ** -power`.

    It does not depend on the budget, so a run whose limit is raised goes on as a longer one would.
    """

    peak: NonNegative = 2e-3
    warmup_steps: Count | None = None
    warmup_epochs: Positive | None = None
    decay_steps: Count = 2000
    power: NonNegative = 0.5

    def check(self) -> None:
        self.at_most_one('warmup_steps', 'warmup_epochs')

    def at(self, progress: Progress, steps_by_epochs: Callable[[float], int]) -> float:
        """The rate of the step after `progress`. `steps_by_epochs` says when a warm-up ended."""
        warm_at = self.warmup_steps or 0
        if progress.steps < warm_at:
            return self.peak * (progress.steps + 1) / warm_at
        if self.warmup_epochs is not None:
            if progress.epochs <= self.warmup_epochs:
                return self.peak * progress.epochs / self.warmup_epochs
            warm_at = steps_by_epochs(self.warmup_epochs)
        return float(self.peak * (1 + (progress.steps - warm_at) / self.decay_steps) ** -self.power)


@gin.configurable
def without_signal(batch: Batch) -> bool:
    """For `Update.discard_batches`: all of its advantages are the same."""
    return bool(np.ptp(batch.samples.advantages) == 0)


@gin.configurable
@dataclasses.dataclass(frozen=True)
class Update(Settings):
    steps_per_iteration: Count = 64
    max_passes: Count = 8  # Over the samples in one iteration; fewer steps are taken if need be.
    batch_size: Count = 256
    accumulate: Count = 1  # Batches in one step.
    replay: Whole = 30_000  # Samples that are kept for later iterations.
    max_advantage: Positive = 40.0  # In units of the mean.
    blur: NonNegative = 1.0  # Scales the noise on `Problem.blurred`.
    skip_share: Share = 0.0
    discard_batches: Annotated[tuple[Callable[[Batch], bool], ...], list_of(function)] = ()

    def step_count(self, samples: int) -> int:
        size = min(self.batch_size * self.accumulate, samples)
        return min(self.steps_per_iteration, self.max_passes * samples // size)

    def steps(
        self, samples: Samples, policy: Policy, random: np.random.Generator
    ) -> Iterator[tuple[list[Batch], int]]:
        """Yields each step's batches, and how many were left out of it. That may be all of them."""
        samples = samples.as_duels()
        scaled = samples.advantages / (np.abs(samples.advantages).mean() or 1)
        samples = samples.with_advantages(scaled.clip(-self.max_advantage, self.max_advantage))
        size = min(self.batch_size * self.accumulate, len(samples))
        steps = self.step_count(len(samples))
        passes = math.ceil(steps * size / len(samples))
        order = np.concatenate([random.permutation(len(samples)) for _ in range(passes)])
        for chosen in order[: steps * size].reshape(steps, size):
            drawn = self._blurred(samples[chosen], policy, random)
            parts = [drawn[i : i + self.batch_size] for i in range(0, size, self.batch_size)]
            unskipped = itertools.compress(parts, random.random(len(parts)) >= self.skip_share)
            batches = [Batch(part, policy.logits(part.inputs, part.masks)) for part in unskipped]
            kept = [b for b in batches if not any(discard(b) for discard in self.discard_batches)]
            yield kept, len(parts) - len(kept)

    def _blurred(self, samples: Samples, policy: Policy, random: np.random.Generator) -> Samples:
        inputs, deviations = samples.inputs.copy(), dict(policy.problem.blurred)
        for column, each in enumerate(policy.encoder.inputs):
            if deviation := self.blur * max(deviations.get(name, 0) for name in each.terms):
                inputs[..., column] += random.normal(0, deviation, inputs.shape[:-1])
        return dataclasses.replace(samples, inputs=inputs)
