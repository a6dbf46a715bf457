"""Say how large an epoch is and how long a config will take. Nothing is trained or written."""

import contextlib
import dataclasses
import json
from collections.abc import Sequence

from compiler_opt import terminal
from compiler_opt.commands import arguments
from compiler_opt.progress import duration


def main(argv: Sequence[str]) -> int:
    parser = arguments.Parser(
        'plan', __doc__, '--data_path corpus --gin_bindings Budget.max_epochs=5'
    )
    parser.add_corpora()
    parser.add_config()
    parser.add_json()
    parser.add_workers()
    parser.add_argument('--root_dir', metavar='RUN', help='unused, so that flags of `train` fit')
    flags = parser.parse_args(argv)

    from compiler_opt.commands import prepare, workers
    from compiler_opt.problems import PROBLEMS
    from compiler_opt.rollout import abilities, inspection, local
    from compiler_opt.training import forecast, start
    from compiler_opt.training.workshop import Workshop

    setup, display = prepare.from_flags(flags), terminal.Terminal()
    trainer, dataset, clang = setup.trainer, setup.dataset, setup.toolchain.clang
    problem, cores = PROBLEMS[trainer.problem], flags.num_workers or local.usable_cores()
    if warning := inspection.check_commands(dataset.corpora, problem):
        display.warn(warning)
    able = abilities.probe(clang, problem)
    origin, _ = start.choose(trainer, problem, setup.agents, able.header, clang)
    with contextlib.closing(
        forecast.Stopwatch(workers.executor(flags, setup.toolchain, display))
    ) as watch:
        workshop = Workshop(watch, problem, dataset.corpora, able.sends_default, display)
        plan = forecast.forecast(trainer, dataset, setup.agents, origin, workshop, watch, cores)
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
