"""Reads a loss threshold off a run's own curve of `regret`."""

import dataclasses
import statistics

from compiler_opt.run_dir.history import History, score_of
from compiler_opt.training.callbacks import LossThreshold

_WINDOW = LossThreshold.window
_FALLEN = 0.7  # The last third must be under this share of the first window.
_LEFT = 0.1  # The share of the fall that is given up.


@dataclasses.dataclass(frozen=True)
class Suggestion:
    """A threshold, and what it would have done to the run that it was read from."""

    threshold: float
    iteration: int
    reward: float | None  # The highest until then.

    def describe(self, history: History) -> str:
        kept = ''
        if self.reward is not None:
            kept = f', with {self.reward:.2f}% of the {max(history.scores):.2f}% that it reached'
        return (
            f'LossThreshold.loss_threshold={self.threshold:g} would have stopped this run at '
            f'iteration {self.iteration} of {history.progress.iteration}{kept}'
        )


def suggest(history: History) -> Suggestion | None:
    """The level at which nine tenths of the fall are done. None until there is a clear fall."""
    rows, regrets = [row for row in history.rows if 'regret' in row], history.values('regret')
    if len(regrets) < 2 * _WINDOW:
        return None
    first, last = statistics.fmean(regrets[:_WINDOW]), statistics.fmean(regrets[-len(rows) // 3 :])
    threshold = float(f'{last + _LEFT * (first - last):.2g}')
    for end in range(_WINDOW, len(rows) + 1) if last < _FALLEN * first else ():
        if statistics.fmean(regrets[end - _WINDOW : end]) < threshold:
            stop = rows[end - 1]['iteration']
            scores = [score_of(row) or 0.0 for row in history.scored if row['iteration'] <= stop]
            return Suggestion(threshold, stop, max(scores, default=None))
    return None
