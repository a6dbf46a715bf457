"""Makes each iteration durable, then shows it: checkpoint, policies, history, curves, terminal."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

from compiler_opt.policy import critics, files, folders
from compiler_opt.policy.critics import Critics
from compiler_opt.progress import duration
from compiler_opt.run_dir import pin_edits, run_files
from compiler_opt.run_dir.checkpoints import Checkpoints, State
from compiler_opt.run_dir.event_log import EventLog
from compiler_opt.run_dir.history import Row, score_of
from compiler_opt.system import storage
from compiler_opt.system.terminal import Terminal
from compiler_opt.training import budget, verdict
from compiler_opt.training.callbacks import Stop


def publish(root: Path, state: State) -> None:
    """Copies a checkpoint's results to where people look for them."""
    if state.history.has_usable_policy:
        pin_edits.save_best(root, state.best_policy)
    else:
        storage.discard(root / folders.BEST)
    files.save(state.collect_policy, root / folders.LATEST)
    # Both saved policies get the latest critics, which have the most data.
    if found := Critics.among(state.learner):
        for folder in filter(Path.exists, (root / folders.BEST, root / folders.LATEST)):
            storage.write(folder / critics.FILE, files.pack_arrays(found.arrays()))
    storage.write(root / run_files.HISTORY, state.history.text())


class Recorder:
    """Writes a run's steps and iterations to its directory and to the terminal."""

    def __init__(
        self,
        root: Path,
        summary: run_files.Summary,
        checkpoints: Checkpoints,
        log_lengths: Mapping[str, int],
        terminal: Terminal,
    ) -> None:
        self._root = root
        self._summary = summary
        self._checkpoints = checkpoints
        self._terminal = terminal
        self._log = EventLog(root, log_lengths)
        summary.save(root)

    def step(self, metrics: Mapping[str, float]) -> None:
        self._log.step(metrics)

    def iteration(self, state: State, rewards: Sequence[float], added: Row | None = None) -> None:
        """Saves the last row. With `added`, only that part of it is new."""
        *earlier, row = state.history.rows[-2:]
        if added is None:
            self._log.iteration(row, earlier[0] if earlier else None, rewards)
        else:
            self._log.iteration(added | {'iteration': row['iteration']}, None, ())
        lengths = self._log.flush()
        self._checkpoints.save(self._root, dataclasses.replace(state, log_lengths=lengths))
        self._log.remove_copied()
        publish(self._root, state)
        self._show(state, row)

    def _show(self, state: State, row: Row) -> None:
        share, seconds_left = budget.outlook(self._summary.limits, state.history)
        parts = [f'iteration {row["iteration"]}']
        if row['train_reward'] is not None:
            parts.append(f'train {row["train_reward"]:.2f}%')
        if 'regret' in row:
            parts.append(f'regret {row["regret"]:.3g}')
        if state.history.scored:
            parts.append(f'reward {state.history.scores[-1]:.2f}%')
        if 'pins' in row and (alone := row.get('network_reward')) is not None:
            parts.append(f'network {alone:.2f}%')
        if (best := state.history.best_reward) is not None:
            parts.append(f'best {best:.2f}%')
        if size := (state.history.best or Row()).get('program_bytes'):
            left = verdict.bytes_to_go(state.history, self._summary)
            parts.append(f'{size:,} bytes' + f', {left:,} to go' * bool(left))
        if seconds_left is not None:
            parts.append(f'ETA {duration(seconds_left)}')
        self._terminal.progress(share, ', '.join(parts), milestone=score_of(row) is not None)

    def finish(self, state: State, stop: Stop) -> None:
        lines = verdict.describe(state.history, self._summary.ended(stop), self._root)
        self._log.text(state.history.progress.iteration, lines)
        self._log.close()
