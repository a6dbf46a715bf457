"""How long a run may and must last."""

from collections.abc import Sequence
from typing import NamedTuple

from compiler_opt.errors import InputError
from compiler_opt.progress import Progress, duration
from compiler_opt.run_dir.history import History, progress_of
from compiler_opt.settings import (
    Count,
    NonNegative,
    Positive,
    Seconds,
    Settings,
    Whole,
    configurable,
)
from compiler_opt.training.callbacks import Stop


class Limit(NamedTuple):
    """A maximum, and the binding that set it."""

    binding: str
    unit: str
    amount: float

    def stop(self, progress: Progress) -> Stop | None:
        used = progress.count(self.unit)
        if used < self.amount:
            return None
        if self.unit == 'seconds':
            return Stop(self.binding, f'{duration(used)} of {duration(self.amount)} have passed')
        return Stop(self.binding, f'{used:.10g} of {self.amount:.10g} {self.unit} are done')


@configurable
class Budget(Settings):
    """A run's limits.

    A `min_*` delays only the early stop rules, and a `max_*` always stops the run.
    """

    min_steps: Whole = 0
    max_steps: Count | None = None
    min_epochs: NonNegative = 0.0
    max_epochs: Positive | None = None
    max_decisions: Count | None = None
    max_compiles: Count | None = None
    max_time: Seconds | None = None

    def check(self) -> None:
        for unit in ('steps', 'epochs'):
            least, most = getattr(self, f'min_{unit}'), getattr(self, f'max_{unit}')
            if most is not None and least > most:
                raise InputError(
                    f'Budget.min_{unit} ({least:g}) is above Budget.max_{unit} ({most:g}); '
                    'lower the first or raise the second'
                )

    def limits(self) -> list[Limit]:
        return [
            Limit(f'max_{name}', 'seconds' if name == 'time' else name, amount)
            for name in ('steps', 'epochs', 'decisions', 'compiles', 'time')
            if (amount := getattr(self, f'max_{name}')) is not None
        ]

    def allows_early_stop(self, progress: Progress) -> bool:
        return progress.steps >= self.min_steps and progress.epochs >= self.min_epochs


def outlook(limits: Sequence[Limit], history: History) -> tuple[float, float | None]:
    """The share done of the nearest limit, and the seconds left at the pace so far.

    Both count from iteration 0, so the pace includes validation but not the start-up.
    """
    first, now = progress_of(history.rows[0]), history.progress
    share = max(
        (now.count(unit) - first.count(unit)) / (amount - first.count(unit))
        if now.count(unit) < amount
        else 1.0
        for _, unit, amount in limits
    )
    return share, (now.seconds - first.seconds) * (1 - share) / share if share else None
