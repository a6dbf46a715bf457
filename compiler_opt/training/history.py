"""A run's history: one row for each iteration, from 0. Every decision to stop is read from it."""

import dataclasses
import json
from collections.abc import Iterable
from typing import Any

from compiler_opt import storage
from compiler_opt.errors import InputError
from compiler_opt.progress import Progress

Row = dict[str, Any]

_COUNTERS = [field.name for field in dataclasses.fields(Progress)]


def progress_of(row: Row) -> Progress:
    return Progress(**{name: row[name] for name in _COUNTERS if name in row})


def score_of(row: Row) -> float | None:
    """The reward that an iteration is judged by, if it was judged at all."""
    return row.get('train_reward' if row.get('judged_by_training') else 'validation_reward')


def standard_error(row: Row) -> float:
    """Of its validation reward, from the 95% interval."""
    return float(row.get('validation_high', 0) - row.get('validation_low', 0)) / 4


class History:
    def __init__(self, rows: Iterable[Row] = ()) -> None:
        self.rows: list[Row] = []
        self.scored: list[Row] = []  # The rows that have a score.
        self.best: Row | None = None  # The row of the saved policy.
        self._lines: list[str] = []
        for row in rows:
            self.append(row)

    @classmethod
    def parse(cls, text: str, source: object) -> 'History':
        rows = [storage.parse_json(line, source) for line in text.splitlines() if line.strip()]
        if not all(isinstance(row, dict) and row.keys() >= set(_COUNTERS) for row in rows):
            raise InputError(f'{source} has a line that is not a history row; restore the file')
        return cls(rows)

    def append(self, row: Row) -> None:
        self.rows.append(row)
        self._lines.append(json.dumps(row) + '\n')
        if score_of(row) is not None:
            self.scored.append(row)
        if row.get('is_best'):
            self.best = row

    def text(self) -> str:
        return ''.join(self._lines)

    @property
    def progress(self) -> Progress:
        return progress_of(self.rows[-1]) if self.rows else Progress()

    @property
    def scores(self) -> list[float]:
        return [score for row in self.scored if (score := score_of(row)) is not None]

    @property
    def best_reward(self) -> float | None:
        return score_of(self.best) if self.best else None
