"""Compile with a policy inside any build: put this before the compiler, as with ccache.

Whatever the policy has no part in passes through. If clang fails under the policy, the command is
run again without it.
"""

import argparse
import gc
import os
import signal
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from compiler_opt.commands import arguments
from compiler_opt.deploy import caches, command
from compiler_opt.errors import Error, InputError
from compiler_opt.llvm import driver
from compiler_opt.policy import folders
from compiler_opt.system import terminal, user_modules

_TIMEOUT = 600.0  # Seconds. It is longer than in training, since a build may be overloaded.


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
    parser.add_argument(
        '--strict', action='store_true', help='fail where the policy cannot be applied'
    )
    parser.add_timeout(_TIMEOUT)
    parser.add_imports()
    parser.add_argument('--linger', type=float, metavar='SECONDS', help='has no effect')
    parser.add_argument('command', nargs=argparse.REMAINDER, metavar='COMPILER ARGS')
    flags = parser.parse_args(argv)
    flags.command = flags.command[1:] if flags.command[:1] == ['--'] else flags.command
    if not flags.command:
        parser.error('the compiler and its arguments are missing')
    return flags


def _become(words: Sequence[str]) -> NoReturn:
    # Python ignores these signals, and the compiler would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(words[0], list(words))
    except (OSError, ValueError) as error:
        raise InputError(
            f'cannot run the compiler {words[0]!r} ({error}); check its path'
        ) from None


def _obstacle(work: command.Work, compiler: str) -> str | None:
    if work.level == '-O0':
        return 'it is not optimised; build it at -Oz'
    if not command.is_clang(compiler):
        return f'{compiler} is not clang; build it with clang'
    if work.embeds_bitcode:
        return "-fembed-bitcode drops the policy's flags; write -Xclang -fembed-bitcode=all"
    return None


def main(argv: Sequence[str]) -> int:
    flags = _parse(argv)
    words: list[str] = flags.command
    if '-E' in words and caches.parent_is_ccache():
        # A ccache in front of the launcher cannot see the policy. Failing here stops it from
        # caching.
        return 1
    at = command.compiler_at(words)
    wrappers, bare = words[:at], words[at:]
    cache = command.real_name(bare[0])
    if cache in driver.CACHES and (real := caches.behind_masquerade(bare[0])):
        wrappers, bare = [*wrappers, command.real_path(bare[0])], [real, *bare[1:]]
    # These may compile in another process or on another machine, which cannot reach the policy.
    wrappers = [w for w in wrappers if os.path.basename(w) not in driver.CACHES - {'ccache'}]
    work = command.code_of(bare[1:])
    if work is None:
        _become(words)
    if work.sources and not work.level:
        work = work._replace(level=command.hidden_level([*wrappers, *bare]))
    if obstacle := _obstacle(work, bare[0]):
        if flags.strict:
            raise Error(f'no policy can steer {work.name}: {obstacle}, or leave out --strict')
        if work.level != '-O0':
            terminal.complain('compiler-opt', f'warning: no policy steers {work.name}: {obstacle}')
        _become(words)

    places = [folders.locate(reference).resolve() for reference in flags.policy]
    policies = list(map(folders.network_file, places))
    if work.sources and caches.parent_is_ccache() and not caches.ccache_knows(policies):
        # This is depend mode, or we are ccache's prefix, and it would store our object under a key
        # that lacks the policy. When it finds no object, it runs us again and stores nothing.
        if os.path.isfile(output := work.output or f'{Path(work.sources[0]).stem}.o'):
            os.unlink(output)
        return 0

    for name in flags.imports:
        user_modules.load(name)
    gc.disable()  # Nothing here makes cycles, and collecting slows the imports.
    from compiler_opt.deploy.steering import SteeredCompile

    status = SteeredCompile(
        bare,
        work,
        places,
        flags.compilation_timeout,
        flags.log,
        wrappers,
        flags.strict,
    ).run()
    gc.freeze()  # Or Python would search all that was imported for cycles as it exits.
    return status
