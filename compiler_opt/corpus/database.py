"""Reads `compile_commands.json` into the compiles that it describes."""

import collections
import dataclasses
import fnmatch
import functools
import os
import re
from collections.abc import Callable
from pathlib import Path

from compiler_opt.corpus import compilers
from compiler_opt.errors import InputError
from compiler_opt.llvm import driver
from compiler_opt.system import storage

MAX_DATABASE_BYTES = 1024 * storage.MEGABYTE

# Driver options that write into the build, stop before the object, or load a bundle.
_SIDE_EFFECTS = re.compile(
    r'-(o(?!bj).*|-output.*|c|S|M|MM|MD|MMD|MG|MP|M[FTQJ].*|Wp,-M.*|-?save-temps.*|-?save-stats.*'
    r'|gsplit-dwarf.*|ftime-trace.*|fstack-usage|fsave-optimization-record.*|ftest-coverage'
    r'|foptimization-record-.*|-?serialize-diagnostics|-write-(user-)?dependencies|Werror.*'
    r'|fembed-bitcode.*|fproc-stat-report.*|f(no-)?color-diagnostics|fdiagnostics-color.*|v|-'
    r'|fpass-plugin=.*policy-[0-9a-f]{16}\.so)'
)
_LTO = re.compile(
    r'-f(lto.*|no-lto|fat-lto-objects|whole-program-vtables|split-lto-unit|thin-link-bitcode=.*'
    r'|virtual-function-elimination|sanitize=cfi.*)'
)
_Group = Callable[[list[str]], list[tuple[str, ...]]]


@dataclasses.dataclass(frozen=True)
class Compile:
    """One entry of a database: a source and its flags."""

    directory: str
    source: str  # As the command spells it.
    arguments: tuple[str, ...]  # For the clang driver, without the source and any output.
    lto: bool
    outputs: list[str] = dataclasses.field(default_factory=list, compare=False)  # Absolute.
    lto_flags: tuple[str, ...] = ()  # These are not among the arguments.
    compiler: str = dataclasses.field(default='', compare=False)  # The build's own.
    implied: compilers.Implied = dataclasses.field(default=compilers.Implied(), compare=False)

    @property
    def path(self) -> str:
        return os.path.normpath(os.path.join(self.directory, self.source))

    @property
    def language(self) -> str:
        return 'c' if self.source.endswith('.c') else 'c++'

    @property
    def own_flags(self) -> tuple[str, ...]:
        """The arguments that the build gave its own compiler."""
        return self.arguments[
            len(self.implied.first) : len(self.arguments) - len(self.implied.last)
        ]

    @property
    def identity(self) -> tuple[str, str]:
        """The names of its source and of its object, which are the same in any checkout."""
        return os.path.basename(self.source), Path(self.outputs[0]).stem

    def matches(self, glob: str) -> bool:
        """Whether the glob fits the end of its source's or its object's path, or a folder of it."""
        paths = [self.path, *self.outputs]
        glob = os.path.normpath(glob)
        patterns = [f'{start}{glob}{end}' for start in ('', '*/') for end in ('', '/*')]
        return any(fnmatch.fnmatchcase(path, each) for path in paths for each in patterns)


def read(path: Path, clang: str | None = None) -> tuple[list[Compile], collections.Counter[str]]:
    """The distinct compiles, and how many entries were skipped for each reason.

    With `clang`, it and the build's compilers are asked what their flags and names mean.
    """
    path = path / 'compile_commands.json' if path.is_dir() else path
    if not path.exists():
        raise InputError(
            f'{path} does not exist; make it with `cmake -DCMAKE_EXPORT_COMPILE_COMMANDS=ON`, '
            '`meson setup` or `bear -- make`'
        )
    content = storage.read_bytes(path, MAX_DATABASE_BYTES)
    # Joining the fragments of `clang -MJ` leaves a comma after the last one.
    entries = storage.parse_json(re.sub(rb',(?=\s*\]\s*\Z)', b'', content), path)
    if not isinstance(entries, list):
        raise InputError(f'{path} is not a list of compile commands; give a compile_commands.json')
    compiles: dict[tuple[str, tuple[str, ...]], Compile] = {}
    skipped: collections.Counter[str] = collections.Counter()
    base = path.resolve().parent
    group: _Group = driver.options
    if clang:
        group = functools.partial(driver.options, arity=driver.arity_in(clang))
    for number, entry in enumerate(entries, 1):
        try:
            parsed = _parse(entry, base, group, clang)
        except ValueError as error:
            raise InputError(
                f'entry {number} of {path} {error}; fix it or generate it again'
            ) from None
        if isinstance(parsed, str):
            skipped[parsed] += 1
        elif (first := compiles.setdefault((parsed.path, parsed.arguments), parsed)) is not parsed:
            first.outputs.extend(parsed.outputs)
            skipped['repeated entry'] += 1
    return sorted(compiles.values(), key=lambda c: (c.path, c.arguments)), skipped


def _words(entry: object) -> list[str]:
    if not isinstance(entry, dict):
        raise ValueError('is not an object')
    words = entry.get('arguments') or entry.get('command', entry.get('arguments'))
    if isinstance(words, str):
        try:
            words = driver.split(words)
        except ValueError:
            raise ValueError('has an unclosed quote') from None
    if not isinstance(words, list):
        raise ValueError('has neither "command" nor "arguments"')
    texts = [*words, entry.get('directory', ''), entry.get('file', '')]
    if not all(isinstance(text, str) and '\0' not in text for text in texts):
        raise ValueError('has an argument or a path that is not text')
    return words


def _parse(entry: dict[str, str], base: Path, group: _Group, clang: str | None) -> Compile | str:
    """The entry's compile, or the reason to skip it. It may be one step of several."""
    words, reason = _words(entry), 'not a C or C++ compile'
    directory = os.path.normpath(base / entry.get('directory', '.'))
    file = os.path.normpath(os.path.join(directory, entry.get('file', '')))
    for step, folder in driver.steps(words, directory):
        if isinstance(parsed := _compile(step, folder, file, group, clang), Compile):
            return parsed
        reason = parsed
    return reason


def _compile(
    words: list[str], directory: str, file: str, group: _Group, clang: str | None
) -> Compile | str:
    compiler, *arguments = driver.without_wrappers(words) or ['']
    if arguments[:1] == ['-cc1']:
        return 'internal clang step'
    grouped = group(driver.expand_response_files(arguments, directory))
    sources = driver.sources(grouped)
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
    lto_flags = tuple(option[0] for option in grouped if _LTO.fullmatch(option[0]))
    lto = driver.lto_mode(lto_flags) not in (None, '-fno-lto')
    source, outputs = (named or sources)[0], [o[-1] for o in grouped if o[0] == '-o']
    try:
        implied = compilers.for_clang(compiler, kept, directory, not source.endswith('.c'), clang)
    except compilers.UnknownTarget as name:
        return f'compiled by {name}, whose target is unknown'
    output = outputs[-1] if outputs else f'{Path(source).stem}.o'
    path = os.path.normpath(os.path.join(directory, output))
    flags = (*implied.first, *kept, *implied.last)
    return Compile(directory, source, flags, lto, [path], lto_flags, compiler, implied)
