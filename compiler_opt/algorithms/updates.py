"""How samples become optimiser steps: the learning rate, the replay buffer and the batches."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Annotated

import gin
import numpy as np

from compiler_opt.algorithms.base import Iteration
from compiler_opt.errors import InputError
from compiler_opt.policy.network import Policy
from compiler_opt.policy.samples import Batch, Samples
from compiler_opt.progress import Progress
from compiler_opt.run_dir.history import Row
from compiler_opt.settings import (
    Count,
    Flag,
    NonNegative,
    Positive,
    Settings,
    Share,
    Whole,
    configurable,
    function,
    list_of,
)
from compiler_opt.system import seeds

_MOST_DRAWS = 100_000_000  # A limit of docs/limits.md. Their indices take 800 MB.


@configurable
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
    """A filter for `Update.discard_batches`: whether all of a batch's advantages are equal."""
    return bool(np.ptp(batch.samples.advantages) == 0)


@configurable
class Update(Settings):
    """How many steps an iteration takes, and on what batches."""

    steps_per_iteration: Count = 64
    # The most passes over the samples in one iteration. It can lower the number of steps.
    max_passes: Count = 8
    batch_size: Count = 256
    accumulate: Count = 1  # Batches in one step.
    replay: Whole = 30_000  # Samples that are kept for later iterations.
    max_advantage: Positive = 40.0  # Advantages are clipped to this many times their mean size.
    centre_advantages: Flag = False  # To mean 0 and deviation 1 in each step.
    blur: NonNegative = 1.0  # Scales the noise on `Problem.noisy`.
    skip_share: Share = 0.0
    discard_batches: Annotated[tuple[Callable[[Batch], bool], ...], list_of(function)] = ()

    def check(self) -> None:
        self.at_most(batch_size=1 << 18)

    def step_count(self, samples: int) -> int:
        size = min(self.batch_size * self.accumulate, samples)
        return min(self.steps_per_iteration, self.max_passes * samples // size)

    def steps(
        self, samples: Samples, policy: Policy, random: np.random.Generator, scales: bool = True
    ) -> Iterator[tuple[list[Batch], int]]:
        """Yields each step's batches, and how many were left out of it. That may be all of them."""
        if scales:
            samples = samples.as_pairwise()
            scaled = samples.advantages / (np.abs(samples.advantages).mean() or 1)
            samples = samples.with_advantages(scaled.clip(-self.max_advantage, self.max_advantage))
        size = min(self.batch_size * self.accumulate, len(samples))
        steps = self.step_count(len(samples))
        passes = math.ceil(steps * size / len(samples))
        if passes * len(samples) > _MOST_DRAWS:
            raise InputError(
                f'an iteration would draw {steps * size:,} samples, and the limit is '
                f'{_MOST_DRAWS:,}; lower Update.steps_per_iteration or Update.max_passes'
            )
        order = np.concatenate([random.permutation(len(samples)) for _ in range(passes)])
        blur = self._blur(policy)
        for chosen in order[: steps * size].reshape(steps, size):
            drawn = _blurred(samples[chosen], blur, random)
            if self.centre_advantages:
                centred = drawn.advantages - drawn.advantages.mean()
                drawn = drawn.with_advantages(centred / (centred.std() + 1e-8))
            parts = [drawn[i : i + self.batch_size] for i in range(0, size, self.batch_size)]
            unskipped = itertools.compress(parts, random.random(len(parts)) >= self.skip_share)
            batches = [Batch(part, policy.logits(part.inputs, part.masks)) for part in unskipped]
            kept = [b for b in batches if not any(discard(b) for discard in self.discard_batches)]
            yield kept, len(parts) - len(kept)

    def train(
        self,
        samples: Samples,
        policy: Policy,
        iteration: Iteration,
        random: np.random.Generator | None = None,
        scales: bool = True,
    ) -> Row:
        """Has the learner take its steps from `policy`, as far as the budget allows.

        With `scales`, the advantages are first divided by their mean size.
        """
        assert iteration.learner is not None
        if len(samples) < self.batch_size and iteration.progress.epochs >= 1:
            iteration.warn_once(
                f'there are fewer samples ({len(samples)}) than a batch; training on what there is'
            )
        random = random or seeds.generator(iteration.seed, 'batches', iteration.progress.iteration)
        learner, discarded = iteration.learner, 0
        for batches, left_out in self.steps(samples, policy, random, scales):
            if not iteration.may_step():
                break
            discarded += left_out
            if batches:
                metrics = learner.step(batches, iteration.learning_rate, iteration.progress)
                iteration.count_step(**metrics, perplexity=math.exp(metrics['entropy']))
        return {'discarded_batches': discarded}

    def _blur(self, policy: Policy) -> list[float]:
        """The deviation of the noise on each input."""
        deviations, inputs = dict(policy.problem.noisy), policy.encoder.inputs
        return [self.blur * max([0, *(deviations.get(n, 0) for n in i.terms)]) for i in inputs]


def _blurred(samples: Samples, blur: list[float], random: np.random.Generator) -> Samples:
    inputs = samples.inputs.copy()
    for column, deviation in enumerate(blur):
        if deviation:
            inputs[..., column] += random.normal(0, deviation, inputs.shape[:-1])
    return dataclasses.replace(samples, inputs=inputs)
