"""Capture a corpus from a build's compile_commands.json. The build is not touched."""

import argparse
import collections
import concurrent.futures
import os
from collections.abc import Sequence
from pathlib import Path

from compiler_opt import storage, terminal
from compiler_opt.commands import arguments
from compiler_opt.errors import CompileError, InputError
from compiler_opt.llvm import capture, corpus, database, toolchain
from compiler_opt.rollout import local

_LEVELS = ('Oz', 'Os', 'O1', 'O2', 'O3')
_NAMED_FAILURES = 10


def _level(text: str) -> str:
    return 'O' + text.lstrip('-').removeprefix('O')


def main(argv: Sequence[str]) -> int:
    parser = arguments.Parser(
        'extract', __doc__, '--input build --output_dir corpus --opt_level Oz'
    )
    parser.add_argument(
        '--input', required=True, metavar='DB', help='compile_commands.json, or its directory'
    )
    parser.add_argument('--output_dir', required=True, metavar='CORPUS', help='where to write')
    parser.add_argument(
        '--opt_level',
        type=_level,
        choices=_LEVELS,
        help="in place of the build's: Oz for inlining, O2 for register allocation",
    )
    parser.add_workers()
    extract(parser.parse_args(argv))
    return 0


def _require_replaceable(output: Path) -> None:
    """Only a folder that holds nothing but a corpus may be replaced."""
    if not output.exists() or (output.is_dir() and not any(output.iterdir())):
        return
    strangers = [
        path
        for path in (output.rglob('*') if output.is_dir() else [output])
        if not (path.is_dir() or path.suffix in corpus.SUFFIXES or path.name == corpus.DESCRIPTION)
    ]
    if strangers or not (output / corpus.DESCRIPTION).exists():
        raise InputError(f'{output} holds files that are not a corpus; give a new --output_dir')


def extract(flags: argparse.Namespace) -> None:
    compiles, skipped = database.read(Path(flags.input).expanduser())
    if not compiles:
        raise InputError(
            f'{flags.input} has no C or C++ compile{_reasons(skipped)}; make it from a full build'
        )
    clang = toolchain.find(flags.clang_path).clang
    output, display = Path(flags.output_dir).expanduser().resolve(), terminal.Terminal()
    _require_replaceable(output)
    names = capture.module_names(compiles)
    level = flags.opt_level and f'-{flags.opt_level}'
    captured, failures = {}, []
    with storage.staged(output) as partial:

        def attempt(compile_: database.Compile, name: str) -> capture.Captured | str:
            try:
                return capture.capture(
                    clang, compile_, level, partial, name, flags.compilation_timeout
                )
            except CompileError as error:
                return f'{os.path.relpath(compile_.path)}: {error}'

        pool = concurrent.futures.ThreadPoolExecutor(flags.num_workers or local.usable_cores())
        try:
            with display.counting('Capturing', len(names)) as advance:
                for name, result in zip(names, pool.map(attempt, compiles, names), strict=True):
                    if isinstance(result, str):
                        failures.append(result)
                    else:
                        captured[name] = result
                    advance()
        finally:
            pool.shutdown(cancel_futures=True)
        if not captured:
            raise InputError(f'no source compiles, as {failures[0]}; build the project first')
        corpus.describe(partial, list(captured))
        storage.discard(output)

    for failure in failures[:_NAMED_FAILURES]:
        display.warn(f'skipped {failure}')
    skipped += collections.Counter({'does not compile': len(failures)})
    terminal.say(f'Captured {len(captured)} modules in {flags.output_dir}{_reasons(skipped)}.')
    if dropped := sorted({flag for each in captured.values() for flag in each.dropped_flags}):
        terminal.say(f'Dropped flags that clang does not take: {" ".join(dropped)}')
    if any(each.lto for each in compiles):
        terminal.say('The build uses LTO. Modules are captured as they are before the link.')
    levels = collections.Counter(each.level for each in captured.values())
    if not level and (usual := levels.most_common(1)[0][0]) not in ('-Oz', '-Os'):
        display.warn(
            f'the build is at {usual}; to train inlining for size, extract with --opt_level=Oz'
        )


def _reasons(skipped: collections.Counter[str]) -> str:
    reasons = ', '.join(f'{count} {reason}' for reason, count in sorted(skipped.items()))
    return f' (skipped: {reasons})' if reasons else ''
