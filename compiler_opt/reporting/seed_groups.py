"""Finds the runs that differ only by `Trainer.seed`, and their mean and spread."""

import collections
import dataclasses
import statistics
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from compiler_opt.problems.base import Array
from compiler_opt.run_dir import run_files
from compiler_opt.run_dir.checkpoints import State
from compiler_opt.run_dir.history import History

_SEED = 'Trainer.seed'
_OF_THE_DATA = ('corpus', 'corpus content', 'validation set', 'compiler')


@dataclasses.dataclass(frozen=True)
class Group:
    """Two or more validated runs, each with another seed."""

    names: list[str]
    histories: list[History]

    @property
    def title(self) -> str:
        return ', '.join(self.names)

    def best_rewards(self) -> tuple[float, float, float, float]:
        """Their mean, sample standard deviation, lowest and highest."""
        best = [each.best_reward or 0.0 for each in self.histories]
        return statistics.fmean(best), statistics.stdev(best), min(best), max(best)

    def curve(self) -> tuple[Array, Array, Array]:
        """Compiles, mean reward and standard deviation, for as long as all of the runs lasted."""
        steps = [[row['compiles'] for row in each.scored] for each in self.histories]
        grid = np.unique(np.concatenate(steps))
        grid = grid[grid <= min(map(max, steps))]
        pairs = zip(steps, self.histories, strict=True)
        rewards = np.array([np.interp(grid, at, each.scores) for at, each in pairs])
        return grid, rewards.mean(axis=0), rewards.std(axis=0, ddof=1)


def of(runs: Mapping[str, tuple[Path, State]]) -> list[Group]:
    """Runs with the same seed are no new sample, so only the first of them joins a group."""
    alike: dict[object, dict[str, str]] = collections.defaultdict(dict)
    for name, (root, state) in runs.items():
        config = run_files.read_config(root)
        seed, data = config.pop(_SEED, ''), tuple(map(state.identity.get, _OF_THE_DATA))
        if state.history.scored:
            alike[frozenset(config.items()), data].setdefault(seed, name)
    groups = ([*each.values()] for each in alike.values() if len(each) > 1)
    return [Group(names, [runs[name][1].history for name in names]) for names in groups]
