"""The flags that several commands share."""

import argparse
import math
from typing import NoReturn

from compiler_opt.errors import InputError

COMPILATION_TIMEOUT = 120.0  # Seconds.
HELP = {
    'data_path': 'a corpus made by `extract`; repeat it for several',
    'policy': 'a policy directory, a run (its best policy), pretrained or pretrained-size',
    'gin_files': 'a gin file, or the name of a shipped one; repeats (default: size.gin)',
    'gin_bindings': 'a binding such as Trainer.num_iterations=50; repeats, and the last wins',
    'num_workers': 'compiles at a time (default: one for each core)',
    'clang_path': 'the compiler (default: $COMPILER_OPT_CLANG, else the first usable clang)',
    'scheduler': 'the address of a Dask scheduler to compile on, in place of local workers',
}


class Parser(argparse.ArgumentParser):
    """An argument parser whose errors are one line."""

    def __init__(self, command: str, description: str | None, example: str) -> None:
        super().__init__(
            prog=f'compiler-opt {command}',
            description=description,
            epilog=f'example:\n  compiler-opt {command} {example}',
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
            conflict_handler='resolve',  # With the absl flags of a program that calls us.
        )

    def error(self, message: str) -> NoReturn:
        raise InputError(f'{message}; see `{self.prog} --help`')

    def add_corpora(self, required: bool = True) -> None:
        self.add_argument(
            '--data_path',
            action='append',
            required=required,
            metavar='CORPUS',
            help=HELP['data_path'],
        )

    def add_clang(self) -> None:
        self.add_argument('--clang_path', metavar='CLANG', help=HELP['clang_path'])

    def add_workers(self) -> None:
        self.add_clang()
        self.add_argument('--num_workers', type=count, metavar='N', help=HELP['num_workers'])
        self.add_timeout(COMPILATION_TIMEOUT)

    def add_timeout(self, default: float) -> None:
        self.add_argument(
            '--compilation_timeout',
            type=seconds,
            default=default,
            metavar='SECONDS',
            help=f'seconds allowed for one compile (default: {default:g})',
        )

    def add_config(self) -> None:
        for name, metavar in (('gin_files', 'FILE'), ('gin_bindings', 'BINDING')):
            self.add_argument(
                f'--{name}', action='append', default=[], metavar=metavar, help=HELP[name]
            )

    def add_scheduler(self) -> None:
        self.add_argument('--scheduler', metavar='ADDRESS', help=HELP['scheduler'])
        self.add_argument(
            '--insecure_scheduler',
            action='store_const',
            const=True,
            help='allow a scheduler on another host without TLS; whoever reaches it can run code',
        )

    def add_measure(self) -> None:
        self.add_argument(
            '--measure',
            metavar='COMMAND',
            help='measure speed by running this; {} stands for the linked program',
        )

    def add_protect(self) -> None:
        self.add_argument(
            '--protect',
            action='append',
            default=[],
            metavar='GLOB',
            help="leave functions exactly as plain clang makes them, such as 'flash_*'; repeats",
        )

    def add_imports(self) -> None:
        self.add_argument(
            '--import',
            action='append',
            default=[],
            dest='imports',
            metavar='MODULE',
            help="a module of your own that defines the policy's problem or objective; repeats",
        )

    def add_json(self) -> None:
        self.add_argument('--json', action='store_true', help='print one JSON object')


def count(text: str) -> int:
    if not 1 <= int(text) <= 4096:
        raise argparse.ArgumentTypeError('must be from 1 to 4096')
    return int(text)


def seconds(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError('must be a number of seconds above 0')
    return float(text)


def percent(text: str) -> float:
    if not -math.inf < (number := float(text.removesuffix('%'))) <= 100:
        raise argparse.ArgumentTypeError('must be a percentage of at most 100')
    return number


def words(**flags: object) -> list[str]:
    """A command line. A list stands for a flag that repeats, and None for one that is absent."""
    lists = {k: v if isinstance(v, list | tuple) else [v] for k, v in flags.items()}
    given = [(name, v) for name, values in lists.items() for v in values if v is not None]
    return [f'--{name}' if v is True else f'--{name}={v}' for name, v in given if v is not False]
