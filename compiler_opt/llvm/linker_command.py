"""Understands the linker's own command line, and gets it from a compiler driver's."""

import os
import re
import shlex
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from compiler_opt.errors import CompileError
from compiler_opt.llvm import driver
from compiler_opt.system import process

_IS_LINKER = re.compile(r'(.*-)?ld(\.\w+)?(-\d+)?')
# Options that write a file. Each has a value, joined or not.
_WRITES = re.compile(
    r'--?(o|output|Map|dependency-file|why-extract|print-archive-stats|print-symbol-order|reproduce'
    r'|plugin|thinlto-cache-dir|lto-obj-path|opt-remarks-filename|out-implib)(=.*)?'
)
# Options that load GCC's LTO, write files or reports, or hide symbols.
_LEFT_OUT = re.compile(
    r'--?plugin-opt=(/|-fresolution|-pass-through|cache-dir|obj-path|dwo_dir|save-temps|stats-file'
    r'|opt-remarks-filename|-time-trace|-info-output-file).*|-fuse-ld=.*|-f(no-)?lto.*|-[sxMt]'
    r'|--?(save-temps.*|time-trace.*|print-gc-sections.*|print-map|cref|trace|strip-all|discard-all)'
)
# Options whose value is written into the program, and is not a file that the link reads.
_VERBATIM = re.compile(r'--?(rpath|R|dynamic-linker|I|soname|h|chroot)(=.*)?')
# Options of GCC's driver that name or write files. Its LTO must not get them in another folder.
_OF_THE_BUILD = re.compile(
    r'-(o|dump\w+|dumpbase-ext|specs=.*|save-temps.*|fstack-usage|fdump-.*|fcallgraph-.*)'
)
_SCRIPT = re.compile(r'(--?(?:script|default-script|dT)=|-T(?!text|data|bss|rodata))(.+)')
_SCRIPT_OPTIONS = ('-T', '--script', '-script', '--default-script', '-dT')
_ABSOLUTE = re.compile(r'(-[LT]|--?[\w-]+=(?:[\w-]+=)?)?(/.*)', re.DOTALL)


class Command(NamedTuple):
    """A link as the linker gets it."""

    words: list[str]
    linker: str  # Its path, or '' if it is not installed.
    is_lld: bool
    is_gcc: bool  # GCC's driver runs it.
    compiles: bool  # The driver compiles sources in the same command.
    plugin: tuple[str, ...] = ()  # The words that load GCC's LTO, which `words` lacks.
    environment: Mapping[str, str] = {}  # What that LTO needs of the driver.


class Redefinitions(NamedTuple):
    """The functions whose calls a link may send somewhere else."""

    symbols: frozenset[str] = frozenset()
    any_symbol: bool = False  # The first of several definitions wins.
    is_shared: bool = False  # The dynamic linker may prefer another definition of what it exports.


def is_linker(program: str) -> bool:
    return bool(_IS_LINKER.fullmatch(os.path.basename(program)))


def _answer(words: Sequence[str], question: str, directory: str) -> str:
    asked = [words[0], question, *words[1:]]
    outcome = process.run(asked, 60, cwd=directory, keep_output=driver.MAX_RESPONSE_BYTES)
    if outcome.status:
        raise CompileError(outcome.problem())
    return os.fsdecode(outcome.output)


def _installed(program: str, directory: str) -> str:
    found = shutil.which(os.path.join(directory, program) if '/' in program else program)
    return (
        os.path.join(os.path.realpath(os.path.dirname(found)), os.path.basename(found))
        if found
        else ''
    )


def _lto_environment(said: str, directory: str) -> dict[str, str]:
    variables = dict(re.findall(r'^(COLLECT_GCC|COLLECT_GCC_OPTIONS)=(.*)$', said, re.MULTILINE))
    options = driver.options(shlex.split(variables['COLLECT_GCC_OPTIONS']))
    kept = (word for each in options if not _OF_THE_BUILD.fullmatch(each[0]) for word in each)
    return {
        'COLLECT_GCC': _installed(variables['COLLECT_GCC'], directory),
        'COLLECT_GCC_OPTIONS': ' '.join("'{}'".format(w.replace("'", "'\\''")) for w in kept),
    }


def of(words: Sequence[str], directory: str) -> Command:
    """Asks the driver, unless the command is the linker's own. Raises CompileError."""
    job, compiles, said = list(words), False, ''
    if not is_linker(words[0]):
        said = _answer(words, '-###', directory)
        if not (jobs := re.findall(r'^ (["/\w].*)$', said, re.MULTILINE)):
            raise CompileError(f'{words[0]} runs no linker')
        job, compiles = [word.replace('\\$', '$') for word in driver.split(jobs[-1])], len(jobs) > 1
    is_gcc = os.path.basename(job[0]) == 'collect2'
    named = _answer(words, '-print-prog-name=ld', directory).strip() if is_gcc else job[0]
    is_lld = 'lld' in os.path.basename(os.path.realpath(named)) or '-fuse-ld=lld' in job
    given = without_outputs(driver.expand_response_files(job[1:], directory))
    found = Command(given, _installed(named, directory), is_lld, is_gcc, compiles)
    if is_lld or not (is_gcc and '-plugin' in job):
        return found
    options = (w for w in job if w.startswith('-plugin-opt=') and '-fresolution=' not in w)
    plugin = ('-plugin', job[job.index('-plugin') + 1], *options)
    return found._replace(plugin=plugin, environment=_lto_environment(said, directory))


def problem(outcome: process.Outcome) -> str:
    """Like `Outcome.problem`. GNU ld does not label its errors, and prints its warnings first."""
    lines = outcome.output.splitlines(keepends=True)
    telling = (each for each in lines if not re.search(rb'(?i)warning:|note:|: in function ', each))
    text = re.sub(rb'(?m)^/\S*/(?=\S*ld\S*: )', b'', b''.join(telling))
    return outcome._replace(output=text or outcome.output).problem()


def without_outputs(words: Sequence[str]) -> list[str]:
    kept, remaining = [], iter(words)
    for word in remaining:
        if found := _WRITES.fullmatch(word):
            if not found[2]:
                next(remaining, None)
        elif not _LEFT_OUT.fullmatch(word):
            kept.append(word)
    return kept


def scripts(words: Sequence[str]) -> Iterator[tuple[int, str, str]]:
    """For each linker script: its word's index, that word's prefix, and the script's name."""
    for index, word in enumerate(words):
        before = words[index - 1] if index else ''
        if found := _SCRIPT.fullmatch(word):
            yield index, found[1], found[2]
        elif before in _SCRIPT_OPTIONS or (
            word.endswith(('.ld', '.lds')) and not word.startswith('-') and 'script' not in before
        ):
            yield index, '', word


def search_folders(words: Sequence[str], directory: str) -> list[str]:
    """The working directory, then each `-L` folder."""
    pairs = zip(words, [*words[1:], ''], strict=True)
    given = (
        m[1] or after for w, after in pairs if (m := re.fullmatch('(?:-L|--library-path=?)(.*)', w))
    )
    return [directory, *(os.path.join(directory, each) for each in given)]


def absolute_paths(words: Sequence[str]) -> Iterator[tuple[int, str, str]]:
    """As `scripts`, for each absolute path of a file or folder that the link reads."""
    for index, word in enumerate(words):
        before = _VERBATIM.fullmatch(words[index - 1] if index else '')
        is_verbatim = _VERBATIM.fullmatch(word) or (before and not before[2])
        if not is_verbatim and (found := _ABSOLUTE.fullmatch(word)):
            yield index, found[1] or '', found[2]


def binary_inputs(words: Sequence[str]) -> Iterator[int]:
    """The index of each file that is embedded with `-b binary`."""
    is_binary = False
    for index, word in enumerate(words):
        if words[index - 1] in ('-b', '--format') or re.match('-b.|--format=', word):
            is_binary = word.endswith('binary')
        elif is_binary and not word.startswith('-'):
            yield index


def _values(words: Sequence[str], option: str) -> list[str]:
    pairs = zip(words, [*words[1:], ''], strict=True)
    given = ((re.fullmatch(f'--?{option}(?:=(.*))?', word), after) for word, after in pairs)
    return [found[1] or after for found, after in given if found]


def redefinitions(words: Sequence[str], assigned: Iterable[str]) -> Redefinitions:
    """`assigned` are the symbols that the link's scripts define."""
    wrapped = (f'{prefix}{name}' for name in _values(words, 'wrap') for prefix in ('', '__real_'))
    defined = (each.partition('=')[0].strip() for each in _values(words, 'defsym'))
    return Redefinitions(
        frozenset({*wrapped, *defined, *assigned}),
        any(re.fullmatch('--?allow-multiple-definition|(-z)?muldefs', word) for word in words),
        any(re.fullmatch('--?shared|-Bshareable', word) for word in words),
    )


def merges_strings(words: Sequence[str]) -> bool:
    """Whether it has `-O2`, with which lld lets a string share the tail of a longer one."""
    levels = re.findall(r'(?:^| )-O ?(\d+)(?= |$)', ' '.join(words))
    return bool(levels) and int(levels[-1]) >= 2


def collects(words: Sequence[str]) -> bool:
    """Whether it has `--gc-sections`."""
    found = [word for word in words if re.fullmatch('--?(no-)?gc-sections', word)]
    return bool(found) and 'no-' not in found[-1]
