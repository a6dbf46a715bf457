"""Rewrites the command lines of clang's back half, `clang -cc1`."""

import re
from collections.abc import Collection, Sequence

from compiler_opt.errors import InputError

# What would write a file beside the object, or name the input and the output.
_FILE_OPTIONS = frozenset(
    '-o -x -dependency-file -MT -MQ -dependency-dot -header-include-file -module-dependency-dir '
    '-split-dwarf-file -split-dwarf-output -serialize-diagnostic-file -diagnostic-log-file '
    '-opt-record-file -opt-record-passes -opt-record-format -stack-usage-file '
    '-coverage-notes-file -coverage-data-file'.split()
)
_FILE_FLAGS = (
    '-fembed-bitcode',
    '-fthinlto-index=',
    '-fthin-link-bitcode=',
    '-ftime-trace',
    '-stats-file=',
    '-coverage-notes-file=',
    '-coverage-data-file=',
    '-fmodule-output',
    '-sys-header-deps',
    '-module-file-deps',
)
SAMPLE_PROFILE = '-fprofile-sample-use='
_PROFILE_PATH = '-fprofile-instrument-use-path='
# What only the front end needs, and what may name files that are gone when a corpus is used.
_SOURCE_OPTIONS = frozenset('-include -include-pch -imacros -ivfsoverlay'.split())
_SOURCE_FLAGS = (
    _PROFILE_PATH,
    '-fsanitize-ignorelist=',
    '-fsanitize-system-ignorelist=',
    '-fprofile-list=',
    '-fmodule-map-file=',
    '-fmodule-file=',
)
# What the back end reads from a file that a corpus does not hold.
_OUTSIDE_FILE = re.compile(
    r'-f(profile-sample-use|profile-remapping-file|memory-profile-use|pass-plugin'
    r'|basic-block-sections=list|codegen-data-use)=(?P<path>.+)'
)
_NOT_ELF = re.compile(r'-(apple|darwin|windows|win32|mingw|uefi|aix|zos)|^(wasm|spir|nvptx|dxil)')


def without(
    arguments: Sequence[str], options: Collection[str], prefixes: tuple[str, ...] = ()
) -> list[str]:
    """Drops each of `options` with its value, and each argument that starts with a prefix."""
    kept = []
    remaining = iter(arguments)
    for argument in remaining:
        if argument in options:
            next(remaining, None)
        elif argument in ('-mllvm', '-D', '-U', '-I', '-main-file-name'):
            kept += [argument, *([] if (value := next(remaining, None)) is None else [value])]
        elif not argument.startswith(prefixes):
            kept.append(argument)
    return kept


def without_files(arguments: Sequence[str]) -> list[str]:
    return without(arguments, _FILE_OPTIONS, _FILE_FLAGS)


def for_replay(arguments: Sequence[str]) -> list[str]:
    """The command that compiles a module's bitcode anywhere, once input and output are added."""
    return without(without_files(arguments), _SOURCE_OPTIONS, _SOURCE_FLAGS)


def outside_files(arguments: Sequence[str]) -> dict[str, str]:
    """Each flag that names a file for the back end, with that file."""
    return {flag: found['path'] for flag in arguments if (found := _OUTSIDE_FILE.fullmatch(flag))}


def profile(arguments: Sequence[str]) -> str | None:
    paths = [a.removeprefix(_PROFILE_PATH) for a in arguments if a.startswith(_PROFILE_PATH)]
    return paths[-1] if paths else None


def with_profile(arguments: Sequence[str], path: str | None) -> list[str]:
    if path is None:
        return without(arguments, (), ('-fprofile-instrument-use=',))
    return [*arguments, f'{_PROFILE_PATH}{path}']


def optimisation_level(arguments: Sequence[str]) -> str:
    levels = [a for a in arguments if re.fullmatch(r'-O(\d|s|z|g|fast)?', a)]
    return levels[-1] if levels else '-O0'


def value(arguments: Sequence[str], option: str) -> str:
    return arguments[arguments.index(option) + 1] if option in arguments[:-1] else ''


def triple(arguments: Sequence[str]) -> str:
    return value(arguments, '-triple')


def abi(arguments: Sequence[str]) -> str:
    return value(arguments, '-target-abi')


def is_hosted(target: str) -> bool:
    """Whether its programs have an operating system's large stack, and not bare metal's."""
    return bool(re.search('linux|bsd|dragonfly|fuchsia|solaris|haiku|hurd', target))


def is_elf(target: str) -> bool:
    return not _NOT_ELF.search(target) or target.endswith('-elf')


def require_elf(target: str) -> None:
    if not is_elf(target):
        raise InputError(
            f'the target {target} cannot be measured, as its objects are not ELF; '
            'capture a build for Linux or for a bare-metal ELF target'
        )
