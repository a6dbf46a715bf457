"""A run's history: one row for each iteration, from 0. Every decision to stop is read from it."""

import dataclasses
import json
from collections.abc import Iterable, Mapping
from typing import TypedDict, cast

from compiler_opt.errors import InputError
from compiler_opt.progress import Progress
from compiler_opt.system import storage


class Row(TypedDict, total=False):
    """One iteration, as `history.jsonl` has it. docs/runs.md says when each key is present."""

    iteration: int
    steps: int
    epochs: float
    decisions: int
    compiles: int
    seconds: float
    failed_compiles: int
    phase_seconds: dict[str, float]
    percentage_correct: float
    seen_by_warmstart: int
    train_reward: float | None
    modules: int
    failed_modules: int
    modules_by_corpus: dict[str, int]
    samples: int
    action_mean: float | None
    regret: float
    loss: float | None
    entropy: float
    perplexity: float
    kl: float
    clip_fraction: float
    learning_rate: float | None
    discarded_batches: int
    critic_error: float
    step_size: float
    rolled_back: bool
    pins: int
    saved_by: dict[str, float]
    failed_checks: list[str]
    rnd_loss: float
    rnd_bonus: float
    validation_reward: float | None
    network_reward: float | None
    validation_low: float
    validation_high: float
    validation_by_corpus: dict[str, float]
    validation_link: str
    validation_unit: str
    disqualified: str
    program_bytes: int
    baseline_bytes: int
    built_bytes: int
    built_by: str
    was_too_large: bool
    overflow_bytes: int
    misfit: str | None
    baseline_misfit: str | None
    validation_modules: int
    validation_lost_modules: int
    validation_decisions: int
    validation_differences: int
    held_out_reward: float
    held_out_low: float
    held_out_high: float
    judged_by_training: bool
    is_best: bool
    best_is_llvm: bool
    supersedes: bool


_COUNTERS = [field.name for field in dataclasses.fields(Progress)]


def as_row(metrics: Mapping[str, object]) -> Row:
    """For keys that are known only at run time, such as an algorithm's own."""
    return cast(Row, dict(metrics))


def progress_of(row: Row) -> Progress:
    return Progress(**{name: value for name, value in row.items() if name in _COUNTERS})  # type: ignore[arg-type]


def score_of(row: Row) -> float | None:
    """The reward that an iteration is judged by, if it was judged at all."""
    return (
        row.get('train_reward') if row.get('judged_by_training') else row.get('validation_reward')
    )


def coverage(row: Row) -> int:
    """The number of modules in a row's score. Only scores with equal coverage are compared."""
    return row.get('validation_modules', 0)


def interval(row: Row, prefix: str = 'validation') -> str | None:
    """The reward's interval as text.

    Whole programs, or a single module, are not a sample and have none.
    """
    low, high = (f'{row.get(f"{prefix}_{end}", 0):.2f}%' for end in ('low', 'high'))
    return None if low == high else f'{low} to {high}'


def standard_error(row: Row) -> float:
    """The standard error of the row's validation reward, from its 95% interval."""
    return float(row.get('validation_high', 0) - row.get('validation_low', 0)) / 4


class History:
    """The rows so far, and which of them is the best."""

    def __init__(self, rows: Iterable[Row] = ()) -> None:
        self.rows: list[Row] = []
        self.scored: list[Row] = []  # The rows whose score covers the most modules.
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
        if row.get('supersedes'):  # Earlier policies do not meet what is now required.
            self.scored, self.best = [], None
        if score_of(row) is not None:
            most = coverage(self.scored[0]) if self.scored else 0
            if coverage(row) > most:
                self.scored = []
            if coverage(row) >= most:
                self.scored.append(row)
        if row.get('is_best'):
            self.best = row
        elif row.get('best_is_llvm'):  # The saved policy repeats LLVM's choices, so it saves 0.
            self.best = row | {'validation_reward': 0.0, 'validation_low': 0, 'validation_high': 0}
            if 'baseline_bytes' in row:
                self.best['program_bytes'] = row['baseline_bytes']
                self.best['misfit'] = row.get('baseline_misfit')

    @property
    def best_is_llvm(self) -> bool:
        return bool(self.best and self.best.get('best_is_llvm'))

    @property
    def has_usable_policy(self) -> bool:
        """Whether there is a policy to use.

        The latest stands in for the best, unless one has been disqualified.
        """
        return bool(self.best) or not any('disqualified' in row for row in self.rows)

    def text(self) -> str:
        return ''.join(self._lines)

    @property
    def progress(self) -> Progress:
        return progress_of(self.rows[-1]) if self.rows else Progress()

    def values(self, key: str) -> list[float]:
        """The values of this key, from each row that has it."""
        return [value for row in self.rows if isinstance(value := row.get(key), int | float)]

    def steps_by_epochs(self, epochs: float) -> int:
        return max(row['steps'] for row in self.rows if row['epochs'] <= epochs)

    @property
    def scores(self) -> list[float]:
        return [score for row in self.scored if (score := score_of(row)) is not None]

    @property
    def best_reward(self) -> float | None:
        return score_of(self.best) if self.best else None
