"""Understands compiler command lines as build systems write them."""

import functools
import itertools
import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from compiler_opt.errors import InputError
from compiler_opt.system import process, storage

MAX_RESPONSE_BYTES = 16 * storage.MEGABYTE
MAX_RESPONSE_DEPTH = 16  # A limit of docs/limits.md.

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
_REDIRECTIONS = frozenset('|| | > >> 2> 2>&1'.split())
_BARE_OPTION = re.compile(r'-(?![DIULWlO])[\w+-]+')  # One with no value joined to it.
_WORD = re.compile(r"""(?:[^\s"'\\]+|\\.?|"(?:[^"\\]|\\.)*"|'[^']*'|["'])+""", re.DOTALL)


def split(command: str) -> list[str]:
    """Splits as a POSIX shell would, but expands nothing. Raises ValueError on a lone quote."""
    words = []
    for word in _WORD.findall(command.replace('\\\n', '')):
        words += shlex.split(word) if '"' in word or "'" in word or '\\' in word else [word]
    return words


def steps(words: Sequence[str], folder: str) -> Iterator[tuple[list[str], str]]:
    """Each command of a line that joins several, without redirections, and where it runs."""
    for is_operator, some in itertools.groupby(words, ('&&', ';').__contains__):
        step = list(itertools.takewhile(lambda word: word not in _REDIRECTIONS, some))
        if step[:1] == ['cd'] and len(step) == 2:
            folder = os.path.normpath(os.path.join(folder, step[1]))
        elif not is_operator:
            yield step, folder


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
                raise InputError(f'{path} cannot be split ({error}); fix its quotes') from None
        return expanded

    return expand(arguments, 0)


def without_wrappers(command: Sequence[str]) -> list[str]:
    """Drops `env`, libtool, variables, compiler caches and our own launcher from the front."""
    words = list(command)
    while words:
        name = os.path.basename(words[0])
        if name == 'compiler-opt' and words[1:2] == ['launch']:
            del words[:2]
            while words and words[0].startswith('--'):
                del words[: 1 if '=' in words[0] or words[0] in ('--strict', '--') else 2]
        elif name == 'cmake' and words[1:3] == ['-E', '__run_co_compile'] and '--' in words:
            del words[: words.index('--') + 1]
        elif name in ('env', 'libtool') or (name == 'cmake' and words[1:3] == ['-E', 'env']):
            del words[: 3 if name == 'cmake' else 1]
            while words and words[0].startswith('-'):
                del words[: 2 if words[0] in ('-u', '--unset', '--modify') else 1]
        elif name in CACHES or re.match(r'\w+=', words[0]):
            del words[0]
        else:
            break
    return words


def _usual_arity(option: str) -> int:
    return int(option in _TAKES_A_VALUE)


def arity_in(clang: str) -> Callable[[str], int]:
    """Asks this clang how many words follow an option. Our list serves for gcc's own options."""

    @functools.cache
    def ask(option: str) -> int:
        said = process.run([clang, '-###', option], 60).output
        found = re.search(rb'is missing \(expected (\d+) value', said)
        return int(found[1]) if found else _usual_arity(option)

    return lambda word: _usual_arity(word) or (ask(word) if _BARE_OPTION.fullmatch(word) else 0)


def options(
    arguments: Sequence[str], arity: Callable[[str], int] = _usual_arity
) -> list[tuple[str, ...]]:
    """Groups each option with its values, so that none is taken for a flag or an input."""
    remaining = iter(arguments)
    return [(word, *itertools.islice(remaining, arity(word))) for word in remaining]


def lto_mode(flags: Sequence[str]) -> str | None:
    """The last flag that turns LTO on or off, if there is one."""
    return next((f for f in reversed(flags) if re.fullmatch('-flto(=.*)?|-fno-lto', f)), None)


def sources(grouped: Sequence[tuple[str, ...]], with_ir: bool = False) -> list[str]:
    """The inputs that are C, C++ or Objective-C; `with_ir`, also bitcode and C++ modules."""
    suffixes = SOURCE_SUFFIXES | ({'.bc', '.ll', '.pcm'} if with_ir else set())
    languages = SOURCE_LANGUAGES | ({'ir', 'pcm'} if with_ir else set())
    found, language = [], 'none'
    for option in grouped:
        word = option[0]
        if word.startswith('-x'):
            language = word[2:] or option[-1]
        elif word == '-' or not word.startswith('-'):
            by_suffix = language == 'none' and os.path.splitext(word)[1] in suffixes
            if by_suffix or language in languages:
                found.append(word)
    return found
