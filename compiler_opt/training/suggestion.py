"""Reads a loss threshold off a run's own curve of `regret`."""

import dataclasses
import statistics

from compiler_opt.run_dir.history import History, score_of
from compiler_opt.training.callbacks import LossThreshold

_WINDOW = LossThreshold.window
_FALLEN = 0.7  # The last third must be under this share of the first window.
_LEFT = 0.2  # The share of the fall that is given up.
_MARGIN = 1.2  # Over the run's late level, since another seed's may lie a little higher.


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
    """A level at which most of the fall is done. None until there is a clear fall."""
    rows, regrets = [row for row in history.rows if 'regret' in row], history.values('regret')
    if len(regrets) < 2 * _WINDOW:
        return None
    first, last = statistics.fmean(regrets[:_WINDOW]), statistics.fmean(regrets[-len(rows) // 3 :])
    ends = range(len(rows) - len(rows) // 3, len(rows) + 1)
    late = max(statistics.fmean(regrets[end - _WINDOW : end]) for end in ends)
    threshold = float(f'{max(last + _LEFT * (first - last), _MARGIN * late):.2g}')
    if not (last < _FALLEN * first and threshold < first):
        return None
    for end in range(_WINDOW, len(rows) + 1):
        if statistics.fmean(regrets[end - _WINDOW : end]) < threshold:
            stop = rows[end - 1]['iteration']
            scores = [score_of(row) or 0.0 for row in history.scored if row['iteration'] <= stop]
            return Suggestion(threshold, stop, max(scores, default=None))
    return None
