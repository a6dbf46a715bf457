"""How far a run is, and the points and schedules that are given in its units."""

import dataclasses
import itertools
import math
import re
from typing import NamedTuple

_UNITS = ('iterations', 'steps', 'epochs', 'decisions', 'compiles')


@dataclasses.dataclass(frozen=True)
class Progress:
    """Counts over the run's whole life."""

    iteration: int = 0
    steps: int = 0
    epochs: float = 0.0
    decisions: int = 0
    compiles: int = 0
    seconds: float = 0.0

    def count(self, unit: str) -> float:
        return float(getattr(self, 'iteration' if unit == 'iterations' else unit))


class Point(NamedTuple):
    """A place in a run: `20` for iteration 20, `'500 steps'` or `'1.5 epochs'`."""

    amount: float
    unit: str = 'iterations'

    @classmethod
    def parse(cls, value: object) -> 'Point':
        if isinstance(value, Point):
            return value
        found = re.fullmatch(
            r'\s*(\d[\d_]*\.?\d*(?:e\+?\d+)?)\s*([a-z]*?)s?\s*', str(value).lower()
        )
        if found is None or (unit := (found[2] or 'iteration') + 's') not in _UNITS:
            raise ValueError(f"an iteration, or text like '2 epochs' in {', '.join(_UNITS)}")
        return cls(float(found[1]), unit)

    def reached(self, progress: Progress) -> bool:
        return progress.count(self.unit) >= self.amount

    def passed_again(self, before: Progress, now: Progress) -> bool:
        """Whether a multiple of this point lies after `before` and no later than `now`."""
        # The small term keeps 0.3 / 0.1 from rounding down.
        first, last = (math.floor(p.count(self.unit) / self.amount + 1e-9) for p in (before, now))
        return last > first


class Schedule(NamedTuple):
    """A constant, or straight lines between points: `{0: 0.01, '4 epochs': 0}`."""

    unit: str
    knots: tuple[tuple[float, float], ...]

    @classmethod
    def parse(cls, value: object) -> 'Schedule':
        if isinstance(value, Schedule):
            return value
        wanted = "a number of at least 0, or a schedule in one unit like {0: 0.2, '4 epochs': 0.1}"
        table = value if isinstance(value, dict) else {0: value}
        try:
            points = {Point.parse(point): float(level) for point, level in table.items()}
        except (TypeError, ValueError):
            raise ValueError(wanted) from None
        units = {point.unit for point in points if point.amount} or {'iterations'}
        if not points or len(units) > 1 or not all(0 <= v < math.inf for v in points.values()):
            raise ValueError(wanted)
        return cls(units.pop(), tuple(sorted((p.amount, v) for p, v in points.items())))

    def at(self, progress: Progress) -> float:
        now = max(progress.count(self.unit), self.knots[0][0])
        for (start, first), (end, last) in itertools.pairwise(self.knots):
            if now < end:
                return first + (last - first) * (now - start) / (end - start)
        return self.knots[-1][1]


def duration(seconds: float) -> str:
    """Such as `45s`, `3m05s` or `2h10m`."""
    minutes, seconds = divmod(round(seconds), 60)
    if minutes >= 60:
        return f'{minutes // 60}h{minutes % 60:02}m'
    return f'{minutes}m{seconds:02}s' if minutes else f'{seconds}s'
