"""Turns one compile of a build into a module of a corpus, writing nothing into the build."""

import contextlib
import dataclasses
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from compiler_opt.corpus import corpus, database
from compiler_opt.errors import CompileError
from compiler_opt.llvm import cc1, driver
from compiler_opt.system import process, seeds

_REFUSED_FLAG = re.compile(
    r"error: (?:unknown argument:?|unsupported option|the clang compiler does not support) '(.*?)'"
    r"|error: unsupported argument '(?P<value>.*?)' to option '(?P<option>.*?)'"
    r"|error: invalid (?:integral )?value '.*?' in '(.*?)'"
)
_IGNORED_FLAG = re.compile(
    r"warning: (?:optimization flag '(.*?)'|argument unused during compilation: '(.*?)'"
    r"|ignoring '(.*?)')"
)


@dataclasses.dataclass(frozen=True)
class Captured:
    """What `extract` reports about a captured module."""

    level: str
    dropped_flags: tuple[str, ...]
    outside_flags: tuple[str, ...] = ()  # Left out because they name a file.
    ignored_flags: tuple[str, ...] = ()  # Clang takes them, and says that they have no effect.


def module_names(compiles: Sequence[database.Compile]) -> list[str]:
    """Names each after its source, relative to the folder that holds all the sources."""
    top = os.path.commonpath([os.path.dirname(each.path) for each in compiles])
    names: dict[str, None] = {}
    for each in compiles:
        stem = os.path.relpath(each.path, top)
        name, copies = f'{stem}.o', 1
        while name in names:
            copies += 1
            name = f'{stem}.{copies}.o'
        names[name] = None
    return list(names)


def capture(
    clang: str, compile_: database.Compile, level: str | None, root: Path, name: str, timeout: float
) -> Captured:
    """Writes the module's files under `root`. `level` replaces the build's optimisation level."""
    stem = root / name
    lto = compile_.lto_flags if name.endswith(corpus.PRE_LINK) else ()
    arguments = [*compile_.arguments, *lto, *([level] if level else [])]
    command, dropped, ignored = _ask_driver(clang, compile_, arguments, timeout)
    cc1.require_elf(cc1.triple(command))
    *command, _, language, source = command
    command = cc1.without_files(command)
    stem.parent.mkdir(parents=True, exist_ok=True)
    # The order of use lists steers optimisation, so replays match the build only if it is kept.
    emit = ['-emit-llvm-bc', '-emit-llvm-uselists', '-disable-llvm-passes', '-o', f'{stem}.bc']
    front_end = cc1.without(command, (), ('-emit-obj', '-emit-llvm-bc', '-flto='))
    emit += ['-x', language, source]
    outcome = process.run([clang, *front_end, *emit], timeout, cwd=compile_.directory)
    if outcome.status and '-include-pch' in front_end:
        front_end = _with_header_text(front_end, compile_.directory)
        outcome = process.run([clang, *front_end, *emit], timeout, cwd=compile_.directory)
    if outcome.status:
        raise CompileError(outcome.problem())
    if profile := cc1.profile(command):
        _keep_profile(Path(compile_.directory, profile), root, Path(f'{stem}{corpus.PROFILE}'))
    outside = cc1.outside_files(command)
    replay = [word for word in cc1.for_replay(command) if word not in outside]
    for flag in [each for each in outside if each.startswith(cc1.SAMPLE_PROFILE)]:
        if (sampled := Path(compile_.directory, outside[flag])).is_file():
            _keep_profile(sampled, root, Path(f'{stem}{corpus.SAMPLE_PROFILE}'))
            del outside[flag]
    Path(f'{stem}.cmd').write_bytes(os.fsencode('\0'.join(replay) + '\0'))
    return Captured(cc1.optimisation_level(command), dropped, tuple(outside), ignored)


def _with_header_text(command: list[str], directory: str) -> list[str]:
    """For a precompiled header that is not built yet, or was for another compiler or level."""
    at = command.index('-include-pch')
    header = os.path.splitext(command[at + 1])[0]
    wanted = header not in command and Path(directory, header).is_file()
    return [*command[:at], *(['-include', header] if wanted else []), *command[at + 2 :]]


def _keep_profile(source: Path, root: Path, target: Path) -> None:
    """Copies a profile into the corpus. Modules that use the same one share its bytes."""
    first = root / f'{seeds.stable_hash(source.resolve()):016x}{corpus.PROFILE}'
    if first.exists():
        os.link(first, target)
    else:
        shutil.copyfile(source, target)
        with contextlib.suppress(OSError):  # Another thread was first, or there are no links.
            os.link(target, first)


def _ask_driver(
    clang: str, compile_: database.Compile, arguments: list[str], timeout: float
) -> tuple[list[str], tuple[str, ...], tuple[str, ...]]:
    """The cc1 command, the flags that clang refuses, and those that it ignores."""
    dropped: list[str] = []
    if '-mabi=lp64' in arguments and any(re.match('--target=aarch64', a) for a in arguments):
        arguments = [word for word in arguments if word != '-mabi=lp64']  # Clang's default.
    while True:
        outcome = process.run(
            [
                clang,
                '-###',
                *(w for w in arguments if w != '-w'),
                '-fintegrated-as',
                '-c',
                compile_.source,
            ],
            timeout,
            cwd=compile_.directory,
            keep_output=driver.MAX_RESPONSE_BYTES,
        )
        output = os.fsdecode(outcome.output)
        refused = {
            found[1] or found[4] or found['option'] + found['value']
            for found in _REFUSED_FLAG.finditer(output)
        }
        unwanted = [word for word in arguments if word in refused or _name(word) in refused]
        # A refused `-Wa,a,b` is split, so that the flags that clang's assembler knows are kept.
        if not unwanted and any(each.startswith('-Wa,') for each in refused):
            split = [part for word in arguments for part in _assembler_flags(word)]
            arguments, unwanted = split, [word for word in split if word in refused]
        if not unwanted:
            break
        dropped += unwanted
        arguments = [word for word in arguments if word not in unwanted]
    job = re.search(r'^ "(?:[^"\\]|\\.)*"( "-cc1"(?: "(?:[^"\\]|\\.)*")+)$', output, re.MULTILINE)
    if outcome.status or job is None:
        raise CompileError(outcome.problem())
    ignored = tuple(''.join(each) for each in _IGNORED_FLAG.findall(output))
    words = re.findall(r'"((?:[^"\\]|\\.)*)"', job[1])
    return [re.sub(r'\\(.)', r'\1', word) for word in words], tuple(dropped), ignored


def _assembler_flags(word: str) -> list[str]:
    return [f'-Wa,{part}' for part in word.split(',')[1:]] if word.startswith('-Wa,') else [word]


def _name(flag: str) -> str:
    return flag.partition('=')[0] + '='
