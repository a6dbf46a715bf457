"""Capture a corpus from compile_commands.json, or from an LTO link. The build is not touched."""

import argparse
import collections
import concurrent.futures
import contextlib
import os
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from compiler_opt.commands import arguments, extract_alone, extract_link, extract_sources
from compiler_opt.corpus import (
    capture,
    clang_kit,
    corpus,
    database,
    inspection,
    link_archive,
    other_programs,
)
from compiler_opt.corpus.database import Compile
from compiler_opt.errors import CompileError, InputError
from compiler_opt.execution import local
from compiler_opt.llvm import driver, toolchain
from compiler_opt.sample_projects import projects
from compiler_opt.system import locks, storage, terminal

_LEVELS = ('Oz', 'Os', 'O1', 'O2', 'O3')
_WORKER_FLAGS = ('clang_path', 'num_workers', 'compilation_timeout')
# The limit without a link. With a link, every source that keeps its own object is named.
_NAMED_FAILURES = 10


def _level(text: str) -> str:
    return 'O' + text.lstrip('-').removeprefix('O')


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = arguments.Parser(
        'extract', __doc__, '--input build --output_dir corpus --opt_level Oz'
    )
    parser.add_argument('--input', metavar='DB', help='compile_commands.json, or its directory')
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
    program.add_argument(
        '--link',
        metavar='COMMAND',
        help='the same, from its link command or `make -nB`, or - to read that from stdin',
    )
    program.add_argument(
        '--link_archive',
        metavar='FILE',
        help='with no --input: what an LTO link wrote under LLD_REPRODUCE',
    )
    program.add_argument(
        '--stand_in', action='store_true', help="leave out the link of a build's only program"
    )
    parser.add_argument(
        '--exclude',
        action='append',
        default=[],
        metavar='GLOB',
        help="leave out sources by their path or their object's, such as 'tests/*'; repeats",
    )
    parser.add_argument(
        '--lto',
        action='store_true',
        help="for GCC's firmware: merge clang's sources before the link",
    )
    parser.add_argument(
        '--cargo_file',
        action='append',
        default=[],
        metavar='FILE',
        help='for Rust: the program as another profile builds it; savings count from the smallest',
    )
    parser.add_protect()
    parser.add_workers()
    flags = parser.parse_args(argv)
    if flags.input is not None and flags.link_archive:
        parser.error('--link_archive takes no --input')
    if flags.input is None and not (flags.link or flags.link_archive):
        parser.error('give --input, or for an LTO build --link or --link_archive')
    if flags.input is None and (flags.exclude or flags.opt_level):
        parser.error('--exclude and --opt_level need --input, as a link alone has no sources')
    if flags.input is not None and flags.cargo_file:
        parser.error('--cargo_file takes no --input; give --link_archive')
    if flags.link == '-':  # What `make -nB` prints can be too long for an argument.
        flags.link = os.fsdecode(sys.stdin.buffer.read(driver.MAX_RESPONSE_BYTES + 1))
        if len(flags.link) > driver.MAX_RESPONSE_BYTES:
            parser.error('--link reads at most 16 MB; give the link command alone')
    return flags


def main(argv: Sequence[str]) -> int:
    extract(parse(argv))
    return 0


def project(pinned: projects.Project, folder: Path, flags: argparse.Namespace) -> Path:
    """Fetches and captures a pinned project, unless `folder` has it."""
    if not (folder / corpus.DESCRIPTION).exists():
        terminal.say(f'Fetching {pinned.name} ({pinned.requirement}) into {storage.cache()}.')
        given: dict[str, object] = {'output_dir': folder}
        if pinned.link_flags is None:
            pinned.write_database(written := folder.with_name(f'{folder.name}.json'))
        else:
            written = folder.with_name(f'{folder.name}-build')
            given['link'] = shlex.join(pinned.build(written, toolchain.find(flags.clang_path)))
        workers = {name: vars(flags)[name] for name in _WORKER_FLAGS}
        extract(parse(arguments.words(input=written, **given, **workers)))
    return folder


def _require_replaceable(output: Path) -> None:
    """Only a folder that holds nothing but a corpus may be replaced."""
    if not output.exists() or (output.is_dir() and not any(output.iterdir())):
        return
    ours = [output / corpus.DESCRIPTION, output / link_archive.FILE]
    ours += output.glob(link_archive.OTHER_FILE.format('[0-9]*'))
    strangers = [
        path
        for path in (output.rglob('*') if output.is_dir() else [output])
        if not (path.is_dir() or path.suffix in corpus.SUFFIXES or path in ours)
        and not (path.parent == output / clang_kit.FOLDER and clang_kit.is_part(path))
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


def _compiles(
    flags: argparse.Namespace, clang: str
) -> tuple[list[Compile], list[Compile], collections.Counter[str]]:
    """The compiles to capture, those that `--exclude` names, and the counts of what is skipped."""
    every, skipped = database.read(Path(flags.input).expanduser(), clang)
    for glob in flags.exclude:
        if not any(each.matches(glob) for each in every):
            terminal.complain('warning', f'--exclude {glob} matches no source or object')
    excluded = [each for each in every if any(map(each.matches, flags.exclude))]
    skipped += collections.Counter(excluded=len(excluded))
    if len(excluded) == len(every):
        unknown = any('target is unknown' in reason for reason in skipped)
        fix = (
            'put that compiler on PATH, or build with --target'
            if unknown
            else 'make it from a full build'
        )
        raise InputError(f'{flags.input} has no C or C++ compile{_reasons(skipped)}; {fix}')
    unwanted = set(excluded)
    return [each for each in every if each not in unwanted], excluded, skipped


def _capture_all(
    flags: argparse.Namespace, clang: str, compiles: Sequence[Compile], root: Path, with_lto: bool
) -> tuple[dict[Compile, str], list[capture.Captured], dict[Compile, str]]:
    """Returns the captured compiles' names, their notes, and the errors of those that failed."""
    level, timeout = flags.opt_level and f'-{flags.opt_level}', flags.compilation_timeout

    def attempt(compile_: Compile, name: str) -> capture.Captured | str:
        try:
            if with_lto and compile_.lto:
                capture.capture(clang, compile_, level, root, name + corpus.PRE_LINK, timeout)
            return capture.capture(clang, compile_, level, root, name, timeout)
        except CompileError as error:
            return f'{os.path.relpath(compile_.path)}: {error}'

    names, captured, notes, failures = capture.module_names(compiles), {}, [], {}
    pool = concurrent.futures.ThreadPoolExecutor(flags.num_workers or local.usable_cores())
    try:
        with terminal.Terminal().counting('Capturing', len(names)) as advance:
            results = pool.map(attempt, compiles, names)
            for each, name, result in zip(compiles, names, results, strict=True):
                if isinstance(result, str):
                    failures[each] = result
                else:
                    captured[each] = name
                    notes.append(result)
                advance()
    finally:
        pool.shutdown(cancel_futures=True)
    if not captured:
        is_built = all(os.path.exists(path) for each in compiles for path in each.outputs)
        fix = 'make it compile with clang' if is_built else 'build the project first'
        raise InputError(f'no source compiles, as {next(iter(failures.values()))}; {fix}')
    return captured, notes, failures


def _capture_link(
    flags: argparse.Namespace, tools: toolchain.Toolchain, compiles: Sequence[Compile], root: Path
) -> extract_link.CapturedLink | None:
    """Captures the link.

    If the user named no program and it is not built, the stand-in link is used.
    """
    display = terminal.Terminal()
    if not (link := extract_link.chosen(flags, display)):
        return None
    try:
        return extract_link.capture(link, tools, compiles, root)
    except InputError as error:
        if flags.link or flags.target:
            raise
        storage.remove(root / link_archive.FILE)
        display.warn(f'a stand-in is measured, which can overstate savings, since {error}')
        return None


def extract(flags: argparse.Namespace) -> None:
    tools = toolchain.find(flags.clang_path)
    output = Path(flags.output_dir).expanduser().resolve()
    if flags.input is None:
        with _replacing(output) as partial:
            lines = extract_alone.capture(flags, tools, partial)
        terminal.say(*lines)
    else:
        _from_database(flags, tools, output)
    for glob in inspection.unmatched_globs(corpus.load(output), tools):
        terminal.complain('warning', f'--protect {glob} matches no function; check its spelling')


def _from_database(flags: argparse.Namespace, tools: toolchain.Toolchain, output: Path) -> None:
    (compiles, excluded, skipped), lines = _compiles(flags, tools.clang), []
    with _replacing(output) as partial:
        if program := _capture_link(flags, tools, compiles, partial):
            apart = len(compiles) - len(program.compiles) - len(program.merged)
            skipped += collections.Counter(
                {'not in the link': apart, 'in a partial link': len(program.merged)}
            )
            linked = {
                path for each in (*program.compiles, *program.merged) for path in each.outputs
            }
            outside = [each for each in compiles if linked.isdisjoint(each.outputs)]
            compiles = list(program.compiles)
        if flags.lto and not (program and program.capture.description.own):
            raise InputError(
                '--lto is for firmware that GNU ld links; build this with -flto instead'
            )
        captured, notes, failures = _capture_all(
            flags, tools.clang, compiles, partial, bool(program)
        )
        sources = {
            n: extract_sources.Source(c, each)
            for (c, n), each in zip(captured.items(), notes, strict=True)
        }
        dropped = sorted({flag for each in notes for flag in each.dropped_flags})
        if program:
            others, unchecked = other_programs.capture(
                tools,
                extract_link.build_folder(flags),
                program.link,
                {each: program.compiles[each] for each in captured},
                outside,
                excluded,
                partial,
                has_lld=not program.capture.description.own,
            )
            program.capture.warnings.extend(unchecked)
            lines = program.describe(partial, sources, others, flags)
        else:
            corpus.describe(partial, list(captured.values()), protect=flags.protect)
        if program and (loaded := corpus.load(partial)).needs_fitting:
            program.write_kit(partial, sources, [*failures, *excluded, *program.merged], flags)
            folder = Path(flags.output_dir, clang_kit.FOLDER)
            if loaded.own:
                lines += extract_sources.describe(loaded.own, sources, failures)
            lines.append(
                f'To build this program with a bundle, use CC={folder}/cc and CXX={folder}/c++, or '
                f'the toolchain file {folder}/toolchain.cmake.'
            )
    skipped += collections.Counter({'does not compile': len(failures)})
    terminal.say(
        f'Captured {len(captured)} modules in {flags.output_dir}{_reasons(skipped)}.', *lines
    )
    loaded = corpus.load(output)
    if any(module.has_profile for module in loaded.modules):
        terminal.say("It holds a copy of the build's profile.")
    if dropped and not loaded.own:
        terminal.say(f'Dropped flags that clang does not take: {" ".join(dropped)}')
    if not program and any(each.lto for each in compiles):
        terminal.say(
            'The build uses LTO. Modules are captured as they are before the link; '
            'give --target or --link to measure what LTO makes of them.'
        )
    warnings = (
        _link_warnings(program, {} if loaded.own else failures)
        if program
        else [f'skipped {each}' for each in failures.values()][:_NAMED_FAILURES]
    )
    for warning in (*warnings, *_flag_warnings(flags, compiles, notes)):
        terminal.complain('warning', warning)


def _link_warnings(
    program: extract_link.CapturedLink, failures: Mapping[Compile, str]
) -> list[str]:
    warnings = [
        f"the build's own object is kept, as clang cannot compile {f}" for f in failures.values()
    ]
    if merged := ', '.join(os.path.relpath(each.path) for each in program.merged):
        warnings.append(
            f'{merged} stay as they were built, since they reach the link inside another object; '
            'link their own objects, or a library of them, in place of a partial link'
        )
    return warnings + program.capture.warnings


def _flag_warnings(
    flags: argparse.Namespace, compiles: Sequence[Compile], notes: Sequence[capture.Captured]
) -> Iterator[str]:
    if outside := sorted({flag for each in notes for flag in each.outside_flags}):
        yield f'the corpus is without these flags, which name files: {" ".join(outside)}'
    if twins := [p for p, n in collections.Counter(c.path for c in compiles).items() if n > 1]:
        yield (
            f'{len(twins)} sources, such as {os.path.relpath(twins[0])}, are compiled more than '
            'once, and one program holds only one copy; --exclude the objects of the others'
        )
    usual = collections.Counter(each.level for each in notes).most_common(1)[0][0]
    if not flags.opt_level and usual not in ('-Oz', '-Os'):
        yield f'the build is at {usual}; to train inlining for size, extract with --opt_level=Oz'


def _reasons(skipped: collections.Counter[str]) -> str:
    reasons = ', '.join(f'{count} {reason}' for reason, count in sorted(skipped.items()))
    return f' (skipped: {reasons})' if reasons else ''
