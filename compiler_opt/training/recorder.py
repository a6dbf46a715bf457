"""Makes each iteration durable, then shows it: checkpoint, policies, history, curves, terminal."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from compiler_opt import storage
from compiler_opt.policy import files, folders
from compiler_opt.progress import duration
from compiler_opt.terminal import Terminal
from compiler_opt.training import budget, run_files, verdict
from compiler_opt.training.callbacks import Stop
from compiler_opt.training.checkpoints import Checkpoints, State
from compiler_opt.training.history import Row, score_of
from compiler_opt.training.journals import Journals


def publish(root: Path, state: State) -> None:
    """Copies a checkpoint's results to where people look for them."""
    files.save(state.best_policy, root / folders.BEST)
    files.save(state.collect_policy, root / folders.LATEST)
    storage.write(root / run_files.HISTORY, state.history.text())


class Recorder:
    def __init__(
        self,
        root: Path,
        summary: run_files.Summary,
        checkpoints: Checkpoints,
        journals: Mapping[str, int],
        terminal: Terminal,
    ) -> None:
        self._root = root
        self._summary = summary
        self._checkpoints = checkpoints
        self._terminal = terminal
        self._journals = Journals(root, journals)
        self._warned = False
        summary.save(root)

    def warn_once(self, message: str) -> None:
        if not self._warned:
            self._warned = True
            self._terminal.warn(message)

    def step(self, metrics: Mapping[str, float]) -> None:
        self._journals.step(metrics)

    def iteration(self, state: State, rewards: Sequence[float], added: Row | None = None) -> None:
        """Saves the last row. With `added`, only that part of it is new."""
        *earlier, row = state.history.rows[-2:]
        if added is None:
            self._journals.iteration(row, earlier[0] if earlier else None, rewards)
        else:
            self._journals.iteration({'iteration': row['iteration'], **added}, None, ())
        state.journals = self._journals.flush()
        self._checkpoints.save(self._root, state)
        publish(self._root, state)
        self._show(state, row)

    def _show(self, state: State, row: Row) -> None:
        share, seconds_left = budget.outlook(self._summary.limits, state.history)
        parts = [f'iteration {row["iteration"]}']
        if row['train_reward'] is not None:
            parts.append(f'train {row["train_reward"]:.2f}%')
        if state.history.scored:
            parts.append(f'reward {state.history.scores[-1]:.2f}%')
        if (best := state.history.best_reward) is not None:
            parts.append(f'best {best:.2f}%')
        if seconds_left is not None:
            parts.append(f'ETA {duration(seconds_left)}')
        self._terminal.progress(share, ', '.join(parts), milestone=score_of(row) is not None)

    def finish(self, state: State, stop: Stop) -> None:
        lines = verdict.describe(state.history, self._summary.ended(stop), self._root)
        self._journals.text(state.history.progress.iteration, lines)
        self._journals.close()
