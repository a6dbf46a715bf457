"""Capture a corpus from a build's compile_commands.json. The build is not touched."""

import argparse
import collections
import concurrent.futures
import contextlib
import os
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from compiler_opt.commands import arguments, extract_link
from compiler_opt.corpus import capture, corpus, database, inspection, link_archive
from compiler_opt.errors import CompileError, InputError
from compiler_opt.execution import local
from compiler_opt.llvm import toolchain
from compiler_opt.sample_projects import projects
from compiler_opt.system import locks, storage, terminal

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
    program = parser.add_mutually_exclusive_group()
    program.add_argument(
        '--target', metavar='NAME', help='capture this CMake or Meson program, with its link'
    )
    program.add_argument('--link', metavar='COMMAND', help='the same, from its link command')
    parser.add_argument(
        '--exclude',
        action='append',
        default=[],
        metavar='GLOB',
        help="leave out sources by their path or their object's, such as 'tests/*'; repeats",
    )
    parser.add_protect()
    parser.add_workers()
    extract(parser.parse_args(argv))
    return 0


def project(pinned: projects.Project, folder: Path, flags: argparse.Namespace) -> Path:
    """Fetches and captures a pinned project, unless `folder` has it."""
    if not (folder / corpus.DESCRIPTION).exists():
        terminal.say(f'Fetching {pinned.name} ({pinned.requirement}) into {storage.cache()}.')
        given: dict[str, object] = {'output_dir': folder, 'opt_level': None}
        if pinned.link_flags is None:
            pinned.write_database(written := folder.with_name(f'{folder.name}.json'))
        else:
            written = folder.with_name(f'{folder.name}-build')
            given['link'] = shlex.join(pinned.build(written, toolchain.find(flags.clang_path)))
        extract(argparse.Namespace(**vars(flags) | given, input=written))
    return folder


def _require_replaceable(output: Path) -> None:
    """Only a folder that holds nothing but a corpus may be replaced."""
    if not output.exists() or (output.is_dir() and not any(output.iterdir())):
        return
    ours = (output / corpus.DESCRIPTION, output / link_archive.FILE)
    strangers = [
        path
        for path in (output.rglob('*') if output.is_dir() else [output])
        if not (path.is_dir() or path.suffix in corpus.SUFFIXES or path in ours)
    ]
    if strangers or not (output / corpus.DESCRIPTION).exists():
        raise InputError(f'{output} holds files that are not a corpus; give a new --output_dir')


@contextlib.contextmanager
def _replacing(output: Path) -> Iterator[Path]:
    """Yields the folder that becomes the corpus, unless another command is using that one."""
    with contextlib.ExitStack() as users, contextlib.ExitStack() as writers:
        _require_replaceable(output)
        try:
            if output.exists():
                users.enter_context(locks.held(output, wait=False))
            partial = writers.enter_context(storage.staged(output, wait=False))
        except BlockingIOError:
            raise InputError(
                f'another command is using {output}; let it end, or give another --output_dir'
            ) from None
        yield partial
        _require_replaceable(output)


def extract(flags: argparse.Namespace) -> None:
    tools = toolchain.find(flags.clang_path)
    clang = tools.clang
    compiles, skipped = database.read(Path(flags.input).expanduser(), clang)
    for glob in getattr(flags, 'exclude', []):
        if not any(each.matches(glob) for each in compiles):
            terminal.complain('warning', f'--exclude {glob} matches no source or object')
    for glob in getattr(flags, 'exclude', []):
        skipped += collections.Counter('excluded' for each in compiles if each.matches(glob))
        compiles = [each for each in compiles if not each.matches(glob)]
    if not compiles:
        unknown = any('target is unknown' in reason for reason in skipped)
        fix = (
            'put that compiler on PATH, or build with --target'
            if unknown
            else 'make it from a full build'
        )
        raise InputError(f'{flags.input} has no C or C++ compile{_reasons(skipped)}; {fix}')
    output, display = Path(flags.output_dir).expanduser().resolve(), terminal.Terminal()
    link = extract_link.chosen(flags, display)
    level = flags.opt_level and f'-{flags.opt_level}'
    captured, failures = {}, []
    with _replacing(output) as partial:
        program = link and extract_link.capture(link, tools, compiles, partial, display)
        if program:
            left_out = len(compiles) - len(program.compiles)
            skipped += collections.Counter({'not in the link': left_out})
            compiles = list(program.compiles)
        names = capture.module_names(compiles)

        def attempt(compile_: database.Compile, name: str) -> capture.Captured | str:
            timeout = flags.compilation_timeout
            try:
                if program and compile_.lto:
                    capture.capture(
                        clang, compile_, level, partial, name + corpus.PRE_LINK, timeout
                    )
                return capture.capture(clang, compile_, level, partial, name, timeout)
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
        if program:
            kept = {c: name for c, name in zip(compiles, names, strict=True) if name in captured}
            program.describe(partial, kept, flags)
        else:
            corpus.describe(partial, list(captured), protect=getattr(flags, 'protect', ()))

    for failure in failures[:_NAMED_FAILURES]:
        display.warn(f'skipped {failure}')
    skipped += collections.Counter({'does not compile': len(failures)})
    terminal.say(f'Captured {len(captured)} modules in {flags.output_dir}{_reasons(skipped)}.')
    if link:
        terminal.say(f'It holds the link of {link.output.name}, which is what is measured.')
    for glob in inspection.unmatched_globs(corpus.load(output), tools):
        display.warn(f'--protect {glob} matches no function; check its spelling')
    if any(module.has_profile for module in corpus.load(output).modules):
        terminal.say("It holds a copy of the build's profile.")
    if dropped := sorted({flag for each in captured.values() for flag in each.dropped_flags}):
        terminal.say(f'Dropped flags that clang does not take: {" ".join(dropped)}')
    if outside := sorted({flag for each in captured.values() for flag in each.outside_flags}):
        display.warn(f'the corpus is without these flags, which name files: {" ".join(outside)}')
    if twins := [p for p, n in collections.Counter(c.path for c in compiles).items() if n > 1]:
        display.warn(
            f'{len(twins)} sources, such as {os.path.relpath(twins[0])}, are compiled more than '
            'once, and one program holds only one copy; --exclude the objects of the others'
        )
    if not link and any(each.lto for each in compiles):
        terminal.say(
            'The build uses LTO. Modules are captured as they are before the link; '
            'give --target or --link to measure what LTO makes of them.'
        )
    levels = collections.Counter(each.level for each in captured.values())
    if not level and (usual := levels.most_common(1)[0][0]) not in ('-Oz', '-Os'):
        display.warn(
            f'the build is at {usual}; to train inlining for size, extract with --opt_level=Oz'
        )


def _reasons(skipped: collections.Counter[str]) -> str:
    reasons = ', '.join(f'{count} {reason}' for reason, count in sorted(skipped.items()))
    return f' (skipped: {reasons})' if reasons else ''
