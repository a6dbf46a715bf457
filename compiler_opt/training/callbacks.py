"""What users can hook into a run, and the rules that stop one early.

A rule keeps no state: it is a function of the history and of today's config. So it survives a
resume, and a changed setting takes effect at once.
"""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, cast

from compiler_opt.errors import InputError
from compiler_opt.progress import Point
from compiler_opt.run_dir.history import History, Row, progress_of
from compiler_opt.settings import (
    Bytes,
    Count,
    Flag,
    NonNegative,
    Number,
    Settings,
    Share,
    Text,
    When,
    Whole,
    configurable,
    instance_of,
)


class Stop(NamedTuple):
    """Why a run ends."""

    reason: str  # The name of the binding that stopped the run.
    detail: str  # With its numbers.


class Callback:
    """Override any of these, and bind it with `Trainer.callbacks = [@Mine()]`."""

    def on_step(self, metrics: Mapping[str, float]) -> None:
        """Called after every optimiser step, whatever `logging_steps` is."""

    def on_iteration(self, row: Row) -> None:
        """Called with each history row, once it is saved."""

    def should_stop(self, history: History) -> Stop | None:
        """Asked at start-up and after each iteration."""
        return None


def as_callback(value: Any) -> Callback:
    wanted = '@Name(), for a subclass of compiler_opt.training.callbacks.Callback'
    return cast(Callback, instance_of(Callback, wanted)(value))


@configurable
class LossThreshold(Settings, Callback):
    """Stops when the mean of a loss over the last iterations is below a threshold."""

    loss_threshold: Number | None = None
    window: Count = 10
    metric: Text | None = None

    @property
    def key(self) -> str:
        """The history key that it reads. `regret` is never negative, and `loss` nearly always."""
        return self.metric or ('loss' if (self.loss_threshold or 0) < 0 else 'regret')

    def require_given(self, metrics: Sequence[str]) -> None:
        if (self.loss_threshold is not None or self.metric) and self.key not in metrics:
            raise InputError(
                f'LossThreshold reads {self.key!r}, which this algorithm does not give; '
                f'bind LossThreshold.metric to one of {", ".join(metrics)}'
            )

    def should_stop(self, history: History) -> Stop | None:
        losses = history.values(self.key)
        if self.loss_threshold is None or len(losses) < self.window:
            return None
        mean = statistics.fmean(losses[-self.window :])
        if not mean < self.loss_threshold:
            return None
        return Stop(
            'loss_threshold',
            f'the mean {self.key} of the last {self.window} iterations, {mean:.4g}, '
            f'is below {self.loss_threshold:g}',
        )


@configurable
class RewardThreshold(Settings, Callback):
    """Stops when the reward reaches a threshold."""

    reward_threshold: Number | None = None

    def should_stop(self, history: History) -> Stop | None:
        scores = history.scores
        if self.reward_threshold is None or not scores or scores[-1] < self.reward_threshold:
            return None
        return Stop(
            'reward_threshold', f'the reward, {scores[-1]:.2f}%, reached {self.reward_threshold:g}%'
        )


@configurable
class SizeTarget(Settings, Callback):
    """Stops when the saved policy's program fits its memory and has at most this many bytes."""

    target_bytes: Bytes | None = None  # With 0, `tune` goes on after a program has come to fit.

    def should_stop(self, history: History) -> Stop | None:
        best = history.best or Row()
        size = best.get('program_bytes')
        if not (self.target_bytes and size and size <= self.target_bytes) or best.get('misfit'):
            return None
        return Stop('target_bytes', f'{size:,} bytes are within {self.target_bytes:,}')

    def has_come_to_fit(self, history: History) -> Stop | None:
        """The default target of `tune`, for a program whose own link overflows."""
        best = history.best or Row()
        if self.target_bytes is None and best.get('was_too_large') and not best.get('misfit'):
            return Stop('target_bytes', 'the program fits; give --target_bytes 0 to go on')
        return None


def _misses(history: History, min_delta: float, start_after: Point) -> Iterator[tuple[Row, int]]:
    """Each validation, with the number of consecutive validations that have not beaten the best."""
    best, streak = -float('inf'), 0
    for row, score in zip(history.scored, history.scores, strict=True):
        counts = not score - best > min_delta and start_after.reached(progress_of(row))
        streak = streak + 1 if counts else 0
        best = max(best, score)
        yield row, streak


@configurable
class ImprovementPatience(Settings, Callback):
    """Stops after so many validations in a row that do not beat the best."""

    patience: Count | None = None
    min_delta: NonNegative = 0.0  # In percentage points.
    start_after: When = Point(0)  # Misses before this point are not counted.

    def should_stop(self, history: History) -> Stop | None:
        if self.patience is None or not history.scored:
            return None
        *_, (_, streak) = _misses(history, self.min_delta, self.start_after)
        if streak < self.patience:
            return None
        return Stop(
            'patience',
            f'{streak} validations in a row did not beat the best, {max(history.scores):.2f}%, '
            f'by more than {self.min_delta:g} points',
        )


@configurable
class Annealing(Settings, Callback):
    """Lowers the learning rate after each `patience` misses in a row."""

    patience: Count | None = None
    min_delta: NonNegative = 0.0
    start_after: When = Point(0)
    factor: Share = 0.5
    restore_best: Flag = False
    max_anneals: Whole | None = None  # The run stops where it would anneal once more than this.

    def anneals(self, history: History) -> list[int]:
        """The iterations after which the rate fell."""
        if self.patience is None:
            return []
        misses = _misses(history, self.min_delta, self.start_after)
        return [row['iteration'] for row, streak in misses if streak and not streak % self.patience]

    def rate_factor(self, history: History) -> float:
        return self.factor ** len(self.anneals(history)[: self.max_anneals])

    def restores_now(self, history: History) -> bool:
        anneals = self.anneals(history)[: self.max_anneals]
        return self.restore_best and history.progress.iteration in anneals

    def should_stop(self, history: History) -> Stop | None:
        if self.max_anneals is None or len(self.anneals(history)) <= self.max_anneals:
            return None
        return Stop(
            'max_anneals',
            f'{self.patience} more validations did not improve after {self.max_anneals} anneals',
        )
