"""The `compiler-opt` script. It imports only the command that is asked for, to start quickly."""

import importlib
import io
import os
import sys
from collections.abc import Callable

from compiler_opt import __version__
from compiler_opt.errors import Error, InputError
from compiler_opt.system import interrupts, terminal

COMMANDS = {
    'demo': 'fetch real projects, train on them, and measure an unseen one',
    'doctor': 'say what was found, what is missing and how to get it',
    'extract': 'capture a corpus from compile_commands.json',
    'plan': 'say how long a config will take, without training',
    'train': 'train a policy, or resume a run',
    'tune': 'train on one program with the network frozen',
    'status': 'show the progress and verdict of one run or several',
    'report': 'write an HTML page on one run or several',
    'evaluate': 'measure what a policy saves on a corpus',
    'explain': "list one function's decisions, and what each is worth",
    'launch': 'compile with a policy inside any build',
    'bundle': 'write a folder with which clang alone applies a policy',
    'export': 'write a policy as a SavedModel and a TFLite model',
    'pretrain': 'make a policy that ships: `pretrained` or `pretrained-size`',
}


def _dispatch(argv: list[str]) -> int:
    if not argv or argv[0] in ('-h', '--help', 'help'):
        terminal.say(
            'usage: compiler-opt COMMAND [--help]\n\ncommands:',
            *(f'  {name:10}{summary}' for name, summary in COMMANDS.items()),
            '\nexample:\n  compiler-opt extract --input build --output_dir corpus',
        )
        return 0 if argv else InputError.exit_status
    if argv[0] == '--version':
        terminal.say(f'compiler-opt {__version__}')
        return 0
    if argv[0] not in COMMANDS:
        raise InputError(f'there is no command {argv[0]!r}; use one of {", ".join(COMMANDS)}')
    return int(importlib.import_module(f'compiler_opt.commands.{argv[0]}').main(argv[1:]))


def guarded(command: Callable[[], int]) -> int:
    """Runs a command as a process should: a signal or a failure is one line and an exit status."""
    interrupts.install()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors='backslashreplace')
    os.environ.setdefault('OPENBLAS_NUM_THREADS', '1')  # The cores belong to clang.
    try:
        return command()
    except Error as error:
        terminal.complain('error', str(error))
        return error.exit_status
    except MemoryError:
        terminal.complain('error', 'out of memory; lower the sizes in the config, or the input')
        return Error.exit_status
    except OSError as error:
        where = f' at {error.filename}' if error.filename else ''
        terminal.complain(
            'error',
            f'{error.strerror or error}{where}; check the path, its permissions and the free disk '
            'space, then run the same command',
        )
        return Error.exit_status


def main() -> int:
    return guarded(lambda: _dispatch(sys.argv[1:]))
