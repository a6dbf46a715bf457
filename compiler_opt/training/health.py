"""Checks that stop a run with an error: divergence, failing compiles or a changed compiler."""

import math
from collections.abc import Mapping

import numpy as np

from compiler_opt.errors import Error
from compiler_opt.policy.network import Policy
from compiler_opt.progress import Progress
from compiler_opt.reward.baselines import Baselines
from compiler_opt.run_dir.history import History, Row

_FAILURE_WINDOW = 16  # Visits to modules.
_MOST_IDLE_ROWS = 100  # Iterations in a row with no update, after which the run gives up.


class Diverged(Exception):
    """A loss or a weight is not finite. Nothing of its iteration is saved."""


def require_finite_step(metrics: Mapping[str, float], now: Progress) -> None:
    if not all(map(math.isfinite, metrics.values())):
        raise Diverged(f'the loss or its gradient was not finite at step {now.steps}')


def require_finite_weights(policy: Policy, now: Progress) -> None:
    if not all(np.isfinite(weight).all() for weight in policy.weights):
        raise Diverged(f'a weight was not finite in iteration {now.iteration}')


def require_working_compiles(history: History, new: Row, modules: int, last_failure: str) -> None:
    visits = failed = 0
    for row in [new, *reversed(history.rows[1:][-_FAILURE_WINDOW:])]:
        visits, failed = visits + row['modules'], failed + row['failed_modules']
        if visits >= min(_FAILURE_WINDOW, 2 * modules):
            if 2 * failed > visits:
                raise Error(
                    f'{failed} of the last {visits} modules failed, as {last_failure}; '
                    'try another clang, or a longer --compilation_timeout'
                )
            return


def require_updates(history: History, now: Progress, ending: bool = False) -> None:
    idle = sum(row['steps'] == now.steps for row in history.rows[-_MOST_IDLE_ROWS:])
    if (now.iteration and not now.steps) if ending else idle == _MOST_IDLE_ROWS:
        raise Error(
            f'no update was made in {now.iteration} iterations, as no sample or batch was '
            'left; train for longer on more code, or loosen Update.discard_batches and .skip_share'
        )


def require_same_compiler(baselines: Baselines) -> None:
    if not baselines.still_hold():
        raise Error(
            'the compiler changed while the run was using it, so no saving can be measured; '
            'change it back and run the same command, or warmstart a new --root_dir from this run'
        )
