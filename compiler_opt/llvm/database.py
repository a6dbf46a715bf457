"""Reads `compile_commands.json` into the compiles that it describes."""

import collections
import dataclasses
import os
import re
from pathlib import Path

from compiler_opt import storage
from compiler_opt.errors import InputError
from compiler_opt.llvm import driver

MAX_DATABASE_BYTES = 1024 * storage.MEGABYTE

# Driver options that write into the build, or stop before the object.
_SIDE_EFFECTS = re.compile(
    r'-(o(?!bj).*|-output.*|c|S|M|MM|MD|MMD|MG|MP|M[FTQJ].*|Wp,-M.*|-?save-temps.*|-?save-stats.*'
    r'|gsplit-dwarf.*|ftime-trace.*|fstack-usage|fsave-optimization-record.*|ftest-coverage'
    r'|foptimization-record-.*|-?serialize-diagnostics|-write-(user-)?dependencies|Werror.*'
    r'|fproc-stat-report.*|f(no-)?color-diagnostics|fdiagnostics-color.*|v|-)'
)
_LTO = re.compile(
    r'-f(lto.*|fat-lto-objects|whole-program-vtables|split-lto-unit|thin-link-bitcode=.*'
    r'|virtual-function-elimination|sanitize=cfi.*)'
)
_CROSS_COMPILER = re.compile(r'(\w+(?:-\w+){1,3})-(?:gcc|g\+\+|cc|c\+\+|clang|clang\+\+)(?:-.*)?')
_SHELL_OPERATORS = frozenset({'&&', '||', ';', '|', '>', '>>', '2>', '2>&1'})


@dataclasses.dataclass(frozen=True)
class Compile:
    directory: str
    source: str  # As the command spells it.
    arguments: tuple[str, ...]  # For the clang driver, without the source and any output.
    lto: bool

    @property
    def path(self) -> str:
        return os.path.normpath(os.path.join(self.directory, self.source))


def read(path: Path) -> tuple[list[Compile], collections.Counter[str]]:
    """The distinct compiles, and how many entries were skipped for each reason."""
    path = path / 'compile_commands.json' if path.is_dir() else path
    if not path.exists():
        raise InputError(
            f'{path} does not exist; make it with `cmake -DCMAKE_EXPORT_COMPILE_COMMANDS=ON`, '
            '`meson setup` or `bear -- make`'
        )
    entries = storage.read_json(path, MAX_DATABASE_BYTES)
    if not isinstance(entries, list):
        raise InputError(f'{path} is not a list of compile commands; give a compile_commands.json')
    compiles: dict[tuple[str, tuple[str, ...]], Compile] = {}
    skipped: collections.Counter[str] = collections.Counter()
    for number, entry in enumerate(entries, 1):
        try:
            parsed = _parse(entry, path.resolve().parent)
        except ValueError as error:
            raise InputError(f'entry {number} of {path} {error}; mend it or make it anew') from None
        if isinstance(parsed, str):
            skipped[parsed] += 1
        elif compiles.setdefault((parsed.path, parsed.arguments), parsed) is not parsed:
            skipped['repeated entry'] += 1
    return sorted(compiles.values(), key=lambda c: (c.path, c.arguments)), skipped


def _words(entry: object) -> list[str]:
    if not isinstance(entry, dict):
        raise ValueError('is not an object')
    words = entry.get('arguments') or entry.get('command')
    if isinstance(words, str):
        try:
            words = driver.split(words)
        except ValueError:
            raise ValueError('has an unclosed quote') from None
    if not isinstance(words, list) or not words:
        raise ValueError('has neither "command" nor "arguments"')
    texts = [*words, entry.get('directory', ''), entry.get('file', '')]
    if not all(isinstance(text, str) and '\0' not in text for text in texts):
        raise ValueError('has an argument or a path that is not text')
    return words


def _parse(entry: dict[str, str], base: Path) -> Compile | str:
    """The entry's compile, or the reason to skip it."""
    words = _words(entry)
    directory = os.path.normpath(base / entry.get('directory', '.'))
    if words[0] == 'cd' and words[2:3] == ['&&']:
        directory, words = os.path.normpath(os.path.join(directory, words[1])), words[3:]
    words = words[: next((i for i, w in enumerate(words) if w in _SHELL_OPERATORS), None)]
    compiler, *arguments = driver.without_wrappers(words) or ['']
    if arguments[:1] == ['-cc1']:
        return 'internal clang step'
    grouped = driver.options(driver.expand_response_files(arguments, directory))
    sources = driver.sources(grouped)
    file = os.path.normpath(os.path.join(directory, entry.get('file', '')))
    if not sources or ('-E',) in grouped or ('-fsyntax-only',) in grouped:
        is_assembly = file.lower().endswith(('.s', '.asm', '.sx'))
        return 'assembly' if is_assembly else 'not a C or C++ compile'
    named = [s for s in sources if os.path.normpath(os.path.join(directory, s)) == file]
    kept = [
        word
        for option in grouped
        if option[0].startswith('-')
        and not (_SIDE_EFFECTS.fullmatch(option[0]) or _LTO.fullmatch(option[0]))
        for word in option
    ]
    lto = any(option[0].startswith('-flto') for option in grouped)
    return Compile(directory, (named or sources)[0], (*_implied_by(compiler), *kept), lto)


def _implied_by(compiler: str) -> list[str]:
    """The flags that a compiler's name stands for, as in `arm-none-eabi-g++`."""
    name = os.path.basename(compiler)
    implied = ['--driver-mode=g++'] if '++' in name else []
    if cross := _CROSS_COMPILER.fullmatch(name):
        implied.append(f'--target={cross[1]}')
    return implied
