"""Undoes an update that made the reward fall, and shortens later steps. It serves all algorithms.

The best network so far is kept among the learner's arrays, so that it is in each checkpoint. The
step size is a function of the history, so a resumed run takes the steps of an unbroken one.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import NamedTuple

from compiler_opt.algorithms.base import Learner
from compiler_opt.problems.base import Array
from compiler_opt.run_dir.checkpoints import State
from compiler_opt.run_dir.history import History, standard_error

_PREFIX = 'best_actor.'
_SHORTEST_STEP = 1 / 16  # Four halvings, so that learning never stops altogether.
_FALL_SHARE = 0.1  # A fall must also exceed this share of the best reward.


class Step(NamedTuple):
    """What the history says of the next update."""

    size: float = 1.0  # The share of it to take.
    rolls_back: bool = False  # It starts from the best network, and not from the latest.
    follows_best: bool = False  # The latest network has just been validated as the best.


def next_step(history: History, tolerated_fall: float) -> Step:
    """Each clear fall halves the step size, and every other validation grows it by a quarter."""
    size, best, fell, is_best = 1.0, -math.inf, False, False
    rows = [row for row in history.scored if not row.get('judged_by_training')]
    for row in rows:
        score = row.get('network_reward', row['validation_reward'])
        score = -100.0 if score is None else score  # The network alone does not build.
        noise = min(standard_error(row), abs(best) / 2)
        fell = best - score > max(tolerated_fall, _FALL_SHARE * best, noise)
        size = max(size / 2, _SHORTEST_STEP) if fell else min(size * 1.25, 1.0)
        best, is_best = max(best, score), score >= best
    is_new = bool(rows) and rows[-1] is history.rows[-1]
    return Step(size, fell and is_new, is_best and is_new)


def best_network(state: State, step: Step, keeps_decisions: bool) -> dict[str, Array]:
    """The arrays to keep in `State.learner`."""
    known = {name: each for name, each in state.learner.items() if name.startswith(_PREFIX)}
    if known and not step.follows_best:
        return known
    validated = state.collect_policy if keeps_decisions else state.policy
    return {f'{_PREFIX}{index}': each for index, each in enumerate(validated.weights)}


def restore(
    state: State, best: Mapping[str, Array], learner: Learner | None, keeps_decisions: bool
) -> None:
    """Restores the best network. A search keeps its own, since its pins were measured under it."""
    weights = tuple(best[f'{_PREFIX}{index}'] for index in range(len(best)))
    state.collect_policy = dataclasses.replace(state.collect_policy, weights=weights)
    if not keeps_decisions:
        state.policy = dataclasses.replace(state.policy, weights=weights)
    if learner:
        learner.set_policy(state.collect_policy)
