"""Finds the target, headers and enum size that a build's own compiler implies, as clang flags."""

import functools
import os
import re
import shutil
from collections.abc import Sequence
from typing import NamedTuple

from compiler_opt.errors import CompileError
from compiler_opt.system import process

_NAME = re.compile(r'(?:(\w+(?:-\w+){0,3})-)?(?:gcc|g\+\+|cc|c\+\+|clang|clang\+\+)(?:-.*)?')
_SEARCH_LIST = re.compile(r'#include <\.\.\.> search starts here:\n(.*?)End of search', re.DOTALL)
_BUILT_IN_HEADERS = re.compile(r'/(gcc(-cross)?/[^/]+|clang)/[^/]+/include(-fixed)?$')
_CHOOSES_HEADERS = re.compile(r'-m.+|--?specs=.+|--sysroot=.+|-nostdinc.*')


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


@functools.cache
def _built_in(program: str, language: str, flags: tuple[str, ...]) -> list[str]:
    """A cross compiler's header paths, and its size of an enum."""
    said = _ask(program, *flags, '-x', language, '-E', '-dM', '-v', os.devnull)
    listed = found[1].splitlines() if (found := _SEARCH_LIST.search(said)) else []
    folders = [os.path.normpath(line.strip()) for line in listed]
    headers = [f'-isystem{each}' for each in folders if not _BUILT_IN_HEADERS.search(each)]
    return ['-fshort-enums'] * ('__ARM_SIZEOF_MINIMAL_ENUM 1' in said) + headers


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
    built_in: list[str] = []
    if clang and program and (machine := _machine(program)):
        if _without_vendor(machine) == _without_vendor(_machine(clang)):
            target = target if target and '-' in target else None
        else:
            chosen = tuple(filter(_CHOOSES_HEADERS.fullmatch, flags))
            target, built_in = machine, _built_in(program, 'c++' if is_cxx else 'c', chosen)
    elif not named:
        raise UnknownTarget(name)
    if target and re.match(r'riscv\d*-', target):  # One gcc serves both widths.
        widths = re.findall(r'-march=rv(32|64)', ' '.join(flags)) or re.findall('32|64', target)
        target = re.sub(r'riscv\d*', f'riscv{widths[-1] if widths else 32}', target)
    enums = [flag for flag in built_in if flag == '-fshort-enums']
    first = (*mode, *([f'--target={target}'] if target else []), *enums)
    return Implied(first, tuple(built_in[len(enums) :]))
