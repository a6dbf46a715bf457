"""Say how large an epoch is and how long a config will take. Nothing is trained or written.

With `--gin_files tune.gin` it forecasts `tune`.
"""

import contextlib
import dataclasses
import json
from collections.abc import Sequence

from compiler_opt.commands import training_flags
from compiler_opt.progress import duration
from compiler_opt.system import terminal


def main(argv: Sequence[str]) -> int:
    example = '--data_path corpus --gin_bindings Budget.max_epochs=5'
    parser = training_flags.Parser('plan', __doc__, example)
    parser.add_json()
    flags = parser.read(argv)

    from compiler_opt.algorithms.environment import Environment
    from compiler_opt.commands import prepare, workers
    from compiler_opt.corpus import inspection
    from compiler_opt.execution import capabilities, local
    from compiler_opt.session import forecast, start

    setup, display = prepare.from_flags(flags), terminal.Terminal()
    trainer, dataset, clang = setup.trainer, setup.dataset, setup.toolchain.clang
    problem, cores = trainer.chosen_problem(), flags.num_workers or local.usable_cores()
    if warning := inspection.check_commands(dataset.corpora, problem):
        display.warn(warning)
    capable = capabilities.detect(clang, problem)
    origin, _ = start.choose(trainer, problem, setup.agents, capable.header, clang)
    executor = workers.executor(flags, setup.toolchain, display)
    if flags.scheduler:
        cores = flags.num_workers or getattr(executor, 'threads', 0) or 1
    with contextlib.closing(forecast.Stopwatch(executor)) as watch:
        environment = Environment(watch, problem, dataset.corpora, capable.sends_default, display)
        environment.builds.measure([], setup.toolchain)
        plan = forecast.forecast(trainer, dataset, setup.agents, origin, environment, watch, cores)
    if flags.json:
        terminal.say(json.dumps(dataclasses.asdict(plan)))
        return 0
    terminal.say(
        *dataset.notes,
        f'An epoch is {plan.modules_per_epoch:,} modules, about {plan.decisions_per_epoch:,} '
        f'decisions, and {plan.iterations_per_epoch:.1f} iterations.',
        f'A new run reaches {plan.limit} after {plan.iterations:,} iterations and about '
        f'{plan.compiles:,} compiles, unless a rule stops it early.',
        f'Time: about {duration(plan.seconds)} on {cores} workers, with start-up and validation.',
    )
    return 0
