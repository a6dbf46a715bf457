"""Estimates a `tune` that runs to its limit, from one plain build and two under the policy."""

import dataclasses
import time

from compiler_opt.algorithms.environment import Environment
from compiler_opt.errors import CompileError, InputError
from compiler_opt.llvm.toolchain import Toolchain
from compiler_opt.policy.network import Policy
from compiler_opt.progress import Progress
from compiler_opt.search import program_wide
from compiler_opt.session.forecast import Forecast
from compiler_opt.training.dataset import Dataset
from compiler_opt.training.trainer import Trainer

_STARTING_BUILDS = 3  # The plain one, one of LLVM's own choices, and the starting policy's.


def forecast(
    trainer: Trainer,
    dataset: Dataset,
    policy: Policy,
    environment: Environment,
    tools: Toolchain,
    workers: int,
) -> Forecast:
    """The estimate assumes that each trial compiles every module again."""
    if len(dataset.programs) != 1:
        raise InputError('tuning fits one program; give one --data_path')
    (corpus,), builds, tuning = dataset.programs, environment.builds, trainer.tuning
    builds.measure([corpus], tools)
    clock = [time.monotonic()]
    for _ in range(2):  # The second finds its objects in the cache, and only links.
        try:
            build = builds.under(corpus.name, dataclasses.replace(policy))
        except CompileError as error:
            raise InputError(f'{corpus.name} does not build ({error}); extract it again') from None
        clock.append(time.monotonic())
    whole, link = clock[1] - clock[0], clock[2] - clock[1]
    side_by_side = link / min(workers, tuning.trials_at_once)
    trial, modules = max(whole - link, 0) + side_by_side, len(corpus.modules) or 1
    offered = len(corpus.offered_options) + program_wide.MOST_COMBINED
    wide = offered * tuning.tries_options
    first = Progress(
        steps=wide + tuning.sweeps,
        compiles=(_STARTING_BUILDS + wide + tuning.sweeps) * modules,
        seconds=_STARTING_BUILDS * whole
        + wide * (side_by_side if corpus.is_lto else trial)
        + tuning.sweeps * trial,
    )
    decisions = sum(len(each.sites) for _, each in build.choices())
    pace = {
        'iterations': 1.0,
        'epochs': 1.0,
        'steps': float(tuning.trials),
        'decisions': float(decisions),
        'compiles': float(tuning.compiles_per_module * modules),
        'seconds': tuning.trials * trial + whole,
    }
    return Forecast.until_a_limit(trainer, first, pace, modules)
