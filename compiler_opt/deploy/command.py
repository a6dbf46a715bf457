"""Tells the compiler commands that a policy applies to from those that pass through."""

import itertools
import os
import re
import shutil
from collections.abc import Sequence
from typing import NamedTuple

from compiler_opt.errors import CompileError, InputError
from compiler_opt.llvm import cc1, driver

_MAKES_NO_CODE = re.compile(
    r'-(E|M|MM|###|fsyntax-only|cc1.*|-?help.*|-version|dump(version|machine|specs)|-?print-.*'
    r'|-analyze|-precompile|-preprocess|emit-ast|-driver-mode=(cl|cpp|flang))'
)
_CONFIGURE_CHECK = re.compile(
    r'(^|/)(conftest\.\w+$|CMake\w+Compiler(Id|ABI)\.|CMakeTmp/|CMakeScratch/'
    r'|meson-private/|sanity_?check(c|cpp|_for_c|_for_cpp)\.\w+$)'
    r'|^(/dev/|/proc/|-$)'
)
_CLANG = re.compile(r'([\w.-]+-)?clang(\+\+)?(-[\d.]+)?')
_CACHE_DIRECTORY = re.compile(r'--?(thinlto-cache-dir|plugin-opt=cache-dir)=.+')


class Work(NamedTuple):
    """What a compiler command will optimise."""

    sources: list[str]
    links_with_lto: bool
    full_lto: bool
    output: str | None
    thinlto_cache: str | None  # The linker's flag, which ends in the directory.
    chooses_colours: bool
    level: str | None = None  # None if the command names none.
    records_flags: bool = False  # In its output.
    embeds_bitcode: bool = False

    @property
    def name(self) -> str:
        return ' '.join(self.sources) or self.output or 'a.out'


def code_of(arguments: Sequence[str]) -> Work | None:
    """The sources that clang will generate code for, at any optimisation level."""
    try:
        grouped = driver.options(driver.expand_response_files(arguments, '.'))
    except InputError:
        return None  # The compiler will report the error itself.
    flags, sources = [option[0] for option in grouped], driver.sources(grouped, with_ir=True)
    if any(map(_MAKES_NO_CODE.fullmatch, flags)) or any(map(_CONFIGURE_CHECK.search, sources)):
        return None
    lto = driver.lto_mode(flags)
    links = lto not in (None, '-fno-lto') and not {'-c', '-S'} & set(flags)
    if not (sources or links):
        return None
    outputs = [option[-1] for option in grouped if option[0] == '-o']

    def has(pattern: str) -> bool:
        return any(re.fullmatch(pattern, flag) for flag in flags)

    return Work(
        sources,
        links,
        links and lto != '-flto=thin',
        outputs[-1] if outputs else None,
        _cache(grouped),
        has(r'-f(no-)?(color-diagnostics|diagnostics-color).*'),
        cc1.optimisation_level(flags) if has(r'-O(\d|s|z|g|fast)?') else None,
        has(r'-[fg]record-(command-line|gcc-switches)'),
        has(r'-fembed-bitcode(=(all|bitcode))?') and not lto,
    )


def compiler_at(words: Sequence[str]) -> int:
    """Where the compiler stands, after `env`, `nice`, a cache or any script that runs the rest."""
    named = (at for at, word in enumerate(words) if _CLANG.fullmatch(os.path.basename(word)))
    wrapped = len(words) - len(driver.without_wrappers(words))
    for at in [*itertools.islice(named, 1), wrapped]:
        if at < len(words) and shutil.which(words[at]) and not {'-o', '-c'} & set(words[:at]):
            return at
    return 0


def _answer(question: Sequence[str]) -> str:
    """The compiler's output, or '' if it cannot run. The guard ends it if this process dies."""
    from compiler_opt.system import process  # Most launches pass through, and need not import it.

    try:
        return os.fsdecode(process.run(question, 60, keep_output=driver.MAX_RESPONSE_BYTES).output)
    except CompileError:
        return ''


def _driver_jobs(command: Sequence[str]) -> str:
    """What the driver would run. A config file or a script may add flags to the command's own."""
    return _answer([*command, '-###'])


def hidden_level(command: Sequence[str]) -> str:
    return cc1.optimisation_level(re.findall(r'"(-O\w*)"', _driver_jobs(command)))


def is_bare_metal(command: Sequence[str]) -> bool:
    found = re.search(r'^Target: (\S+)', _driver_jobs(command), re.MULTILINE)
    return bool(found and cc1.is_elf(found[1]) and not cc1.is_hosted(found[1]))


def _cache(grouped: Sequence[tuple[str, ...]]) -> str | None:
    words: list[str] = []
    for option in grouped:
        if option[0].startswith('-Wl,'):
            words += option[0].split(',')[1:]
        elif option[0] == '-Xlinker':
            words += option[1:]
    joined = [*words, *map('='.join, itertools.pairwise(words))]  # A value may be the next word.
    return next((word for word in joined if _CACHE_DIRECTORY.fullmatch(word)), None)


def real_path(program: str) -> str:
    return os.path.realpath(shutil.which(program) or program)


def real_name(program: str) -> str:
    """Its file's name once links are followed: `cc` may be clang, and `clang` may be ccache."""
    return os.path.basename(real_path(program))


def is_clang(compiler: str) -> bool:
    name = real_name(compiler)
    if re.search(r'\b(clang-cl\b|gcc\b|g\+\+)', f'{os.path.basename(compiler)} {name}'):
        return False
    return 'clang' in name or 'clang version' in _answer([compiler, '--version'])
