"""Finds the target, headers and types that a build's own compiler implies, as clang flags."""

import functools
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from compiler_opt.errors import CompileError
from compiler_opt.llvm import cc1
from compiler_opt.system import process

_NAME = re.compile(r'(?:(\w+(?:-\w+){0,3})-)?(?:gcc|g\+\+|cc|c\+\+|clang|clang\+\+)(?:-.*)?')
_SEARCH_LIST = re.compile(r'#include <\.\.\.> search starts here:\n(.*?)End of search', re.DOTALL)
_BUILT_IN_HEADERS = re.compile(r'/(gcc(-cross)?/[^/]+|clang)/[^/]+/include(-fixed)?$')
_CHOOSES_HEADERS = re.compile(r'-m.+|--?specs=.+|--sysroot=.+|-nostdinc.*')
# GCC and clang disagree on these. On Arm, GCC's uint32_t is a long, and its int_fast8_t an int.
_INTEGER_TYPE = re.compile(r'__U?INT((_LEAST|_FAST)?\d+|PTR)_(TYPE|MAX|WIDTH)__')
_NO_LOOP_IDIOMS = '-fno-tree-loop-distribute-patterns'
NO_UNWIND_INDEX = '-exception-model=dwarf'  # LLVM then writes no .ARM.exidx.


class Implied(NamedTuple):
    """Flags for clang, to go before and after the build's own."""

    first: tuple[str, ...] = ()
    last: tuple[str, ...] = ()


class UnknownTarget(Exception):
    """Neither the compiler nor its name says what it compiles for."""


def _ask(*command: str, directory: str | None = None) -> str:
    try:
        outcome = process.run(command, 60, cwd=directory, keep_output=1 << 20)
    except CompileError:
        return ''
    return '' if outcome.status else os.fsdecode(outcome.output).strip()


@functools.cache
def _machine(program: str) -> str | None:
    said = _ask(program, '-dumpmachine')
    return said if re.fullmatch(r'[\w.-]+', said) else None


def _without_vendor(triple: str | None) -> str:
    return re.sub(r'-(pc|unknown|conda|redhat|suse|alpine)\b', '', triple or '')


def macros(listing: str) -> dict[str, str]:
    """From the output of `-E -dM`."""
    return dict(re.findall(r'^#define (\w+) (.*)$', listing, re.MULTILINE))


def is_built_in(header: str) -> bool:
    """Whether it is one of a compiler's own headers, of which clang has its own version."""
    return bool(_BUILT_IN_HEADERS.search(os.path.dirname(os.path.normpath(header))))


def is_replaced(flag: str, implied: Implied) -> bool:
    """Whether `implied` has clang's equivalent of a flag that clang refuses."""
    return flag.startswith('-march=') and any(each.startswith('-march=') for each in implied.last)


@functools.cache
def _defaults(program: str, language: str, flags: tuple[str, ...], directory: str) -> str:
    """A cross compiler's report of its own defaults under these flags."""
    return _ask(program, *flags, '-x', language, '-E', '-dM', '-v', os.devnull, directory=directory)


def _headers(said: str) -> list[str]:
    listed = found[1].splitlines() if (found := _SEARCH_LIST.search(said)) else []
    folders = [os.path.normpath(line.strip()) for line in listed]
    libraries = [each for each in folders if not _BUILT_IN_HEADERS.search(each)]
    # Clang's own stdint.h does not take its fast types from the macros.
    has_types = any(os.path.exists(f'{each}/stdint.h') for each in libraries)
    return [f'-isystem{each}' for each in (libraries if has_types else folders)]


@functools.cache
def _known_march(clang: str, target: str, march: str) -> str:
    """The `-march` value without the vendor extensions that clang does not know."""
    is_known = _ask(clang, f'--target={target}', march, '-E', '-dM', '-xc', os.devnull)
    return (
        march if is_known else re.sub(r'_x[a-z0-9]+|(?<=rv\d\d)([a-wy]+)x[a-z0-9]+', r'\1', march)
    )


def _as_gcc(
    clang: str, target: str, said: str, flags: Sequence[str], is_cxx: bool
) -> Iterator[str]:
    """Flags with which clang's code for bare metal fits beside GCC's."""
    for name, value in macros(said).items():
        if _INTEGER_TYPE.fullmatch(name):
            yield from (f'-U{name}', f'-D{name}={value}')
    yield '-fno-addrsig'
    if _NO_LOOP_IDIOMS in flags:
        yield from (f'-fno-builtin-{name}' for name in ('memset', 'memcpy', 'memmove', 'strlen'))
    # GCC lists the build's options and its own defaults. The build's come first.
    listed = ' '.join(re.findall(r'^COLLECT_GCC_OPTIONS=.*', said, re.MULTILINE)[:1])
    chosen = dict(
        re.findall(r'(?:^| )-m([\w-]+)=(\S+)', ' '.join([listed.replace("'", ' '), *flags]))
    )
    if target.startswith('riscv') and {'arch', 'abi'} <= chosen.keys():
        yield from (
            _known_march(clang, target, f'-march={chosen["arch"]}'),
            f'-mabi={chosen["abi"]}',
        )
        if chosen['abi'].endswith('e'):  # libgcc's save routines take more stack than LLVM expects.
            yield '-mno-save-restore'
    elif target.startswith('arm'):
        yield f'-mfloat-abi={chosen.get("float-abi", "soft")}'
        yield from ('-meabi', 'gnu')  # It calls memset as GCC does, and not __aeabi_memclr.
        throws = [f for f in flags if re.fullmatch('-f(no-)?exceptions', f)][-1:]
        may_throw = throws == ['-fexceptions'] or (is_cxx and not throws)
        if not (may_throw or {'-funwind-tables', '-fasynchronous-unwind-tables'} & set(flags)):
            yield from ('-Xclang', NO_UNWIND_INDEX)


def for_clang(
    compiler: str, flags: Sequence[str], directory: str, is_cxx: bool, clang: str | None
) -> Implied:
    """What `compiler` implies. It is asked, if it is installed and `clang` is given."""
    name = os.path.basename(compiler)
    mode = ['--driver-mode=g++'] * ('++' in name)
    named = _NAME.fullmatch(name)
    target = named and named[1]
    if any(re.match(r'--target(=|$)|-target$', flag) for flag in flags):
        return Implied(tuple(mode))
    program = clang and shutil.which(
        os.path.join(directory, compiler) if '/' in compiler else compiler
    )
    said = ''
    if clang and program and (machine := _machine(program)):
        if _without_vendor(machine) == _without_vendor(_machine(clang)):
            target = target if target and '-' in target else None
        else:
            chosen = tuple(filter(_CHOOSES_HEADERS.fullmatch, flags))
            target, said = machine, _defaults(program, 'c++' if is_cxx else 'c', chosen, directory)
    elif not named:
        raise UnknownTarget(name)
    if target and re.match(r'riscv\d*-', target):  # One gcc serves both widths.
        widths = re.findall(r'-march=rv(32|64)', ' '.join(flags))
        widths = widths or re.findall(r'__riscv_xlen (\d+)', said) or re.findall('32|64', target)
        target = re.sub(r'riscv\d*', f'riscv{widths[-1] if widths else 32}', target)
    enums = ['-fshort-enums'] * ('__ARM_SIZEOF_MINIMAL_ENUM 1' in said)
    last = _headers(said)
    if clang and target and 'COLLECT_GCC' in said and not cc1.is_hosted(target):
        last += _as_gcc(clang, target, said, flags, is_cxx)
    return Implied((*mode, *([f'--target={target}'] if target else []), *enums), tuple(last))
