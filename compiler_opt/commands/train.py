"""Train a policy. The same command resumes a run; Ctrl-C is safe at any moment."""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path

from compiler_opt.commands import arguments, training_flags
from compiler_opt.system.terminal import Terminal

_PATHS = ('root_dir', 'data_path', 'output_dir')


def parse(argv: Sequence[str]) -> argparse.Namespace:
    example = '--root_dir run --data_path corpus --gin_bindings Budget.max_time=30m'
    return training_flags.Parser('train', __doc__, example).read(argv)


def command_line(command: str, flags: argparse.Namespace) -> list[str]:
    """The command with absolute paths, so that it can be typed in any directory."""
    from compiler_opt.config import mlgo

    words = ['compiler-opt', command]
    for name, given in vars(flags).items():
        for value in given if isinstance(given, list) else [given]:
            if name in _PATHS or (name == 'gin_files' and os.path.isfile(value)):
                value = os.path.abspath(os.path.expanduser(value))
            value = mlgo.with_our_name(value) if name == 'gin_bindings' else value
            is_default = name == 'compilation_timeout' and value == arguments.COMPILATION_TIMEOUT
            if value is not None and not is_default:
                words += arguments.words(**{name: value})
    return words


def run(flags: argparse.Namespace, command: list[str] | None = None) -> int:
    from compiler_opt.commands import prepare, workers
    from compiler_opt.session.session import Session

    setup, terminal = prepare.from_flags(flags), Terminal()
    return Session(
        root=Path(flags.root_dir).expanduser(),
        setup=setup,
        make_executor=lambda: workers.executor(flags, setup.toolchain, terminal),
        command=command or command_line('train', flags),
        terminal=terminal,
    ).run()


def main(argv: Sequence[str]) -> int:
    return run(parse(argv))
