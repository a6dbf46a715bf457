"""Tells the compiler commands that a policy applies to from those that pass through."""

import itertools
import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from typing import NamedTuple

from compiler_opt.errors import InputError
from compiler_opt.llvm import cc1, driver

_MAKES_NO_CODE = re.compile(
    r'-(E|M|MM|###|fsyntax-only|cc1.*|-?help.*|-version|dump(version|machine|specs)|-?print-.*'
    r'|-analyze|-precompile|-preprocess|emit-ast|-driver-mode=(cl|cpp|flang))'
)
_PROBE = re.compile(
    r'(^|/)(conftest\.\w+$|CMake\w+Compiler(Id|ABI)\.|CMakeTmp/|CMakeScratch/'
    r'|meson-private/|sanity_?check(c|cpp|_for_c|_for_cpp)\.\w+$)'
    r'|^(/dev/|/proc/|-$)'
)
_CACHE_DIRECTORY = re.compile(r'--?(thinlto-cache-dir|plugin-opt=cache-dir)=.+')


class Work(NamedTuple):
    sources: list[str]
    links_with_lto: bool
    full_lto: bool
    output: str | None
    thinlto_cache: str | None  # The linker's flag, which ends in the directory.
    chooses_colours: bool

    @property
    def name(self) -> str:
        return ' '.join(self.sources) or self.output or 'a.out'


def work_of(arguments: Sequence[str]) -> Work | None:
    """What clang will optimise when given these arguments. None if that is nothing."""
    try:
        grouped = driver.options(driver.expand_response_files(arguments, '.'))
    except InputError:
        return None  # The compiler has its own words for it.
    flags, sources = [option[0] for option in grouped], driver.sources(grouped)
    if any(map(_MAKES_NO_CODE.fullmatch, flags)) or any(map(_PROBE.search, sources)):
        return None
    lto = [flag for flag in flags if re.fullmatch(r'-flto(=.*)?|-fno-lto', flag)]
    links = bool(lto) and lto[-1] != '-fno-lto' and not {'-c', '-S'} & set(flags)
    # A link optimises unless it is told not to; a compile only if it is told to.
    if cc1.optimisation_level(flags if sources else ['-O2', *flags]) == '-O0':
        return None
    if not (sources or links):
        return None
    outputs = [option[-1] for option in grouped if option[0] == '-o']
    colours = any(re.match(r'-f(no-)?(color-diagnostics|diagnostics-color)', f) for f in flags)
    full = links and lto[-1] != '-flto=thin'
    return Work(sources, links, full, outputs[-1] if outputs else None, _cache(grouped), colours)


def _cache(grouped: Sequence[tuple[str, ...]]) -> str | None:
    words: list[str] = []
    for option in grouped:
        if option[0].startswith('-Wl,'):
            words += option[0].split(',')[1:]
        elif option[0] == '-Xlinker':
            words += option[1:]
    joined = [*words, *map('='.join, itertools.pairwise(words))]  # A value may be the next word.
    return next((word for word in joined if _CACHE_DIRECTORY.fullmatch(word)), None)


def real_name(program: str) -> str:
    """Its file's name once links are followed: `cc` may be clang, and `clang` may be ccache."""
    return os.path.basename(os.path.realpath(shutil.which(program) or program))


def is_clang(compiler: str) -> bool:
    name = real_name(compiler)
    if re.search(r'\b(clang-cl\b|gcc\b|g\+\+)', f'{os.path.basename(compiler)} {name}'):
        return False
    if 'clang' in name:
        return True
    try:
        answer = subprocess.run(
            [compiler, '--version'], stdin=subprocess.DEVNULL, capture_output=True, timeout=60
        )
    except (OSError, subprocess.TimeoutExpired):
        return False
    return b'clang version' in answer.stdout
