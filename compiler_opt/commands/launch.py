"""Compile with a policy inside any build: put this before the compiler, as with ccache.

Whatever the policy has no part in passes through. If clang fails under the policy, the command is
run again without it.
"""

import argparse
import gc
import os
import signal
from collections.abc import Mapping, Sequence
from typing import NoReturn

from compiler_opt import terminal
from compiler_opt.commands import arguments
from compiler_opt.errors import InputError
from compiler_opt.launcher import caches, command
from compiler_opt.llvm import driver
from compiler_opt.policy import folders

_TIMEOUT = 600.0
_LINGER, _LONGEST_LINGER = 2.0, 3600


def _linger(text: str) -> float:
    if not 0 <= float(text) <= _LONGEST_LINGER:
        raise argparse.ArgumentTypeError(f'must be from 0 to {_LONGEST_LINGER} seconds')
    return float(text)


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = arguments.Parser('launch', __doc__, '--policy pretrained clang++ -Oz -c main.cc')
    parser.add_argument(
        '--policy',
        action='append',
        required=True,
        help=f'{arguments.HELP["policy"]}; repeat it to add one for another problem',
    )
    parser.add_argument(
        '--log', metavar='FILE', help="add a JSON line: decisions made, and how many are not LLVM's"
    )
    parser.add_timeout(_TIMEOUT)
    parser.add_argument(
        '--linger',
        type=_linger,
        default=_LINGER,
        metavar='SECONDS',
        help=f'stay this long to answer for the next compile; 0 for never (default: {_LINGER:g})',
    )
    parser.add_argument('command', nargs=argparse.REMAINDER, metavar='COMPILER ARGS')
    flags = parser.parse_args(argv)
    flags.command = flags.command[1:] if flags.command[:1] == ['--'] else flags.command
    if not flags.command:
        parser.error('the compiler and its arguments are missing')
    return flags


def _become(words: Sequence[str], environment: Mapping[str, str] | None = None) -> NoReturn:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and that is inherited.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(words[0], list(words), {**os.environ, **(environment or {})})
    except (OSError, ValueError) as error:
        raise InputError(
            f'cannot run the compiler {words[0]!r} ({error}); check its path'
        ) from None


def main(argv: Sequence[str]) -> int:
    flags = _parse(argv)
    words: list[str] = flags.command
    if '-E' in words and caches.parent_is_ccache():
        return 1  # A ccache in front of us cannot see the policy. Now it will not cache.
    cache, bare = command.real_name(words[0]), words
    if os.path.basename(words[0]) in driver.CACHES:
        cache, bare = os.path.basename(words[0]), words[1:]
    elif cache in driver.CACHES and (real := caches.behind_masquerade(words[0])):
        bare = [real, *words[1:]]
    work = command.work_of(bare[1:])
    if work is None or not command.is_clang(bare[0]):
        _become(words)

    places = [folders.locate(reference).resolve() for reference in flags.policy]
    policy_files = [place / folders.FILE for place in places]
    if cache == 'ccache':
        own = [f'--policy={place}' for place in places]
        own += [f'--compilation_timeout={flags.compilation_timeout}', f'--linger={flags.linger}']
        own += [f'--log={os.path.abspath(flags.log)}'] if flags.log else []
        if environment := caches.ccache_environment(own, policy_files):
            _become(words, environment)
    elif caches.parent_is_ccache() and not caches.ccache_knows(policy_files):
        terminal.complain(
            'compiler-opt',
            'warning: ccache does not know the policy and may serve stale objects; '
            'put it after the launcher: compiler-opt launch --policy P ccache clang',
        )

    gc.disable()  # Nothing here makes cycles, and collecting slows the imports.
    from compiler_opt.launcher.hosting import Host

    status = Host(bare, work, places, flags.compilation_timeout, flags.log, flags.linger).run()
    gc.freeze()  # Or Python would search all that was imported for cycles as it exits.
    return status
