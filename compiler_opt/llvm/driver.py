"""Understands compiler command lines as build systems write them."""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from compiler_opt import storage
from compiler_opt.errors import InputError

MAX_RESPONSE_BYTES = 16 * storage.MEGABYTE
MAX_RESPONSE_DEPTH = 16

SOURCE_SUFFIXES = frozenset('.c .i .cc .cp .cpp .cxx .c++ .C .CC .CPP .ii .m .mm .cppm'.split())
SOURCE_LANGUAGES = frozenset(
    'c c++ cpp-output c++-cpp-output objective-c objective-c++ c++-module'.split()
)
CACHES = frozenset('ccache sccache distcc icecc buildcache'.split())
_TAKES_A_VALUE = frozenset(
    '-o -x -I -D -U -L -l -F -B -T -u -e -z -MF -MT -MQ -MJ -include -include-pch -imacros '
    '-isystem -iquote -idirafter -iprefix -iwithprefix -isysroot -ivfsoverlay --sysroot -target '
    '-arch -mllvm -Xclang -Xlinker -Xassembler -Xpreprocessor --param -resource-dir --config '
    '--output -serialize-diagnostics --serialize-diagnostics -working-directory -dumpdir '
    '-dumpbase -dumpbase-ext -aux-info -framework -rpath'.split()
)
_WORD = re.compile(r"""(?:[^\s"'\\]+|\\.?|"(?:[^"\\]|\\.)*"|'[^']*'|["'])+""", re.DOTALL)


def split(command: str) -> list[str]:
    """Splits as a POSIX shell would, but expands nothing. Raises ValueError on a lone quote."""
    words = []
    for word in _WORD.findall(command.replace('\\\n', '')):
        words += shlex.split(word) if '"' in word or "'" in word or '\\' in word else [word]
    return words


def expand_response_files(arguments: Sequence[str], folder: str) -> list[str]:
    budget = MAX_RESPONSE_BYTES

    def expand(arguments: Sequence[str], depth: int) -> list[str]:
        nonlocal budget
        expanded = []
        for argument in arguments:
            path = os.path.join(folder, argument[1:])
            if not (argument.startswith('@') and os.path.isfile(path)):
                expanded.append(argument)
                continue
            text = storage.read_text(Path(path), MAX_RESPONSE_BYTES)
            budget -= max(len(text), 4096)
            if depth == MAX_RESPONSE_DEPTH or budget < 0:
                raise InputError(
                    f'response files nest deeper than {MAX_RESPONSE_DEPTH} or hold over 16 MB at '
                    f'{path}; check that none names itself'
                )
            try:
                expanded += expand(split(text), depth + 1)
            except ValueError as error:
                raise InputError(f'{path} cannot be split ({error}); mend its quotes') from None
        return expanded

    return expand(arguments, 0)


def without_wrappers(command: Sequence[str]) -> list[str]:
    """Drops `env`, variable settings, compiler caches and our own launcher from the front."""
    words = list(command)
    while words:
        name = os.path.basename(words[0])
        if name == 'compiler-opt' and words[1:2] == ['launch']:
            del words[:2]
            while words and words[0].startswith('--'):
                del words[: 1 if '=' in words[0] else 2]
        elif name == 'env':
            del words[0]
            while words and words[0].startswith('-'):
                del words[: 2 if words[0] in ('-u', '--unset') else 1]
        elif name in CACHES or re.match(r'\w+=', words[0]):
            del words[0]
        else:
            break
    return words


def options(arguments: Sequence[str]) -> list[tuple[str, ...]]:
    """Groups each option with its value, so that a value is never taken for a flag or an input."""
    grouped: list[tuple[str, ...]] = []
    remaining = iter(arguments)
    for argument in remaining:
        value = next(remaining, None) if argument in _TAKES_A_VALUE else None
        grouped.append((argument,) if value is None else (argument, value))
    return grouped


def sources(grouped: Sequence[tuple[str, ...]]) -> list[str]:
    """The inputs that are C, C++ or Objective-C."""
    found, language = [], 'none'
    for option in grouped:
        word = option[0]
        if word.startswith('-x'):
            language = word[2:] or option[-1]
        elif word == '-' or not word.startswith('-'):
            by_suffix = language == 'none' and os.path.splitext(word)[1] in SOURCE_SUFFIXES
            if by_suffix or language in SOURCE_LANGUAGES:
                found.append(word)
    return found
