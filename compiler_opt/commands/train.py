"""Train a policy. The same command resumes a run; Ctrl-C is safe at any moment."""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path

from compiler_opt.commands import arguments
from compiler_opt.terminal import Terminal


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = arguments.Parser(
        'train', __doc__, '--root_dir run --data_path corpus --gin_bindings Budget.max_time=30m'
    )
    parser.add_argument('--root_dir', required=True, metavar='RUN', help="the run's directory")
    parser.add_corpora()
    parser.add_config()
    parser.add_workers()
    parser.add_scheduler()
    return parser.parse_args(argv)


def _command(flags: argparse.Namespace) -> list[str]:
    """The same command, to be typed in any directory."""
    words = ['compiler-opt', 'train']
    for name, given in vars(flags).items():
        for value in given if isinstance(given, list) else [given]:
            if name in ('root_dir', 'data_path') or (name == 'gin_files' and os.path.isfile(value)):
                value = os.path.abspath(os.path.expanduser(value))
            is_default = name == 'compilation_timeout' and value == arguments.COMPILATION_TIMEOUT
            if value is not None and not is_default:
                words.append(f'--{name}={value}')
    return words


def run(flags: argparse.Namespace) -> int:
    from compiler_opt.commands import prepare, workers
    from compiler_opt.training.session import Session

    setup, terminal = prepare.from_flags(flags), Terminal()
    return Session(
        root=Path(flags.root_dir).expanduser(),
        setup=setup,
        make_executor=lambda: workers.executor(flags, setup.toolchain, terminal),
        command=_command(flags),
        terminal=terminal,
    ).run()


def main(argv: Sequence[str]) -> int:
    return run(parse(argv))
