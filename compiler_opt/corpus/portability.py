"""Says why a source of GCC's firmware cannot go to clang, from the source and its flags alone.

The rule is that clang must take it whole. Whatever clang would ignore keeps it with GCC, unless
that is known to affect only diagnostics, debug information or the choice of optimisations.
"""

import functools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from compiler_opt.corpus import compilers
from compiler_opt.corpus.capture import Captured
from compiler_opt.corpus.database import Compile
from compiler_opt.errors import CompileError
from compiler_opt.system import process

_HARMLESS_FLAG = re.compile(
    r'-W(?!a,).*|-Wa,(-a.*|--?g.*|--(no-)?warn|--fatal-warnings)|-g.*|-pipe|--?specs.*|--param.*'
    r'|-(L|l|T|u|e|Xlinker|nostartfiles|nostdlib|nodefaultlibs|static|s\b|n\b).*'
    r'|-m(no-)?sched-prolog'
    r'|-f(no-)?(diagnostics-.*|dump-.*|opt-info.*|analyzer.*|callgraph-info.*|var-tracking.*'
    r'|cyclomatic-complexity|message-length=.*|max-errors=.*|use-linker-plugin|whole-program'
    r'|tree-.*|ipa-.*|ira-.*|gcse.*|sched.*|inline-.*|align-.*|reorder-blocks.*|move-loop-.*'
    r'|split-wide-types|partial-inlining|branch-count-reg|caller-saves|crossjumping|code-hoisting'
    r'|defer-pop|devirtualize.*|expensive-optimizations|if-conversion2?|peephole2?|ivopts'
    r'|rename-registers|strength-reduce|unswitch-loops|web|conserve-stack|merge-constants)'
)
_HARMLESS_ATTRIBUTES = frozenset(
    'access alloc_align alloc_size artificial const deprecated error expected_throw '
    'externally_visible fallthrough fd_arg fd_arg_read fd_arg_write format leaf malloc noclone '
    'nonnull nonstring null_terminated_string_arg pure returns_nonnull unused warn_if_not_aligned '
    'warn_unused_result warning'.split()
)
# Clang obeys these, or they change no code.
_HARMLESS_PRAGMA = re.compile(
    r'(pack|weak|redefine_extname|once|message|mark|region|endregion|push_macro|pop_macro|STDC|clang'
    r'|GCC +(diagnostic|system_header|poison|warning|dependency|visibility|push_options'
    r'|pop_options|unroll|ivdep|novector))\b'
)
_IGNORED_ATTRIBUTE = re.compile(
    r"^(.*?):\d+:\d+: warning: (?:.*?'(.*?)')?.*\[-W(?:unknown|ignored)-attributes\]$", re.MULTILINE
)
_LINE_MARKER = re.compile(r'^# \d+ "(.*)".*\n', re.MULTILINE)
# Predefined macros that show the calling convention, and those that show the instruction set.
_OF_THE_ABI = re.compile(
    r'__(SIZEOF_(INT|LONG|LONG_LONG|POINTER|DOUBLE|LONG_DOUBLE|WCHAR_T)|CHAR_UNSIGNED|BYTE_ORDER)__'
    r'|__ARM_(SIZEOF_\w+|PCS_VFP|ARCH)|__riscv_(xlen|abi_rve|float_abi_\w+)'
)
_OF_INSTRUCTIONS = re.compile(
    r'__ARM_(FP|NEON|FEATURE_(UNALIGNED|DSP|IDIV|MVE))'
    r'|__riscv_(mul|div|atomic|compressed|flen|vector|zb[abs]|zcb|zcmp|zicond)'
)


def obstacle(clang: str, compile_: Compile, captured: Captured, timeout: float) -> str | None:
    """The first reason to leave the source with its own compiler, if there is one."""
    ours = tuple(word for word in compile_.arguments if word not in captured.dropped_flags)
    try:
        with process.scratch() as folder:
            found = (
                _in_flags(compile_, captured, folder, timeout),
                _in_target(clang, compile_, ours),
                _in_text(clang, compile_, ours, folder, timeout),
            )
            return next((reason for reasons in found for reason in reasons), None)
    except CompileError as error:
        return f'it cannot be compared with clang ({error})'


def _in_flags(compile_: Compile, captured: Captured, folder: str, timeout: float) -> Iterator[str]:
    """A flag that clang ignores is harmless if GCC writes the same assembly without it."""

    @functools.cache
    def assembly(without: str) -> bytes:
        flags = (each for each in compile_.own_flags if each != without)
        output = _run_own(compile_, [*flags, '-g0', '-fno-verbose-asm', '-S'], folder, timeout)
        return output.read_bytes()

    for flag in (*captured.dropped_flags, *captured.ignored_flags, *captured.outside_flags):
        if _HARMLESS_FLAG.fullmatch(flag) or compilers.is_replaced(flag, compile_.implied):
            continue
        is_testable = flag in compile_.own_flags and not flag.startswith('-Wa,')
        if not is_testable or assembly(flag) != assembly(''):
            yield f'clang ignores {flag}'


def _run_own(compile_: Compile, flags: Sequence[str], folder: str, timeout: float) -> Path:
    command = [compile_.compiler, *flags, compile_.source, '-o', f'{folder}/output']
    if (outcome := process.run(command, timeout, cwd=compile_.directory)).status:
        raise CompileError(outcome.problem())
    return Path(command[-1])


def _of_the_machine(flags: Sequence[str]) -> tuple[str, ...]:
    return tuple(each for each in flags if re.match(r'-m(?!llvm|eabi)|--target=|-f|-std=', each))


@functools.cache
def _macros(compiler: str, language: str, flags: tuple[str, ...], folder: str) -> dict[str, str]:
    command = [compiler, *flags, '-x', language, '-E', '-dM', os.devnull]
    if (outcome := process.run(command, 60, cwd=folder, keep_output=1 << 20)).status:
        raise CompileError(outcome.problem())
    return compilers.macros(os.fsdecode(outcome.output))


def _in_target(clang: str, compile_: Compile, flags: Sequence[str]) -> Iterator[str]:
    where = compile_.directory
    ours = _macros(clang, compile_.language, _of_the_machine(flags), where)
    theirs = _macros(
        compile_.compiler, compile_.language, _of_the_machine(compile_.own_flags), where
    )
    for name in sorted(ours.keys() | theirs.keys()):
        if _value(ours.get(name)) == _value(theirs.get(name)):
            continue
        if _OF_THE_ABI.fullmatch(name):
            yield f'clang would use another calling convention, as {name} shows'
        elif name in ours and _OF_INSTRUCTIONS.fullmatch(name):
            yield f'clang would use more instructions, as {name} shows'


def _value(text: str | None) -> int | str | None:
    return int(text, 0) if text and re.fullmatch(r'0x[0-9a-fA-F]+|[1-9]\d*', text) else text


def _in_text(
    clang: str, compile_: Compile, flags: Sequence[str], folder: str, timeout: float
) -> Iterator[str]:
    """Reads GCC's preprocessed text, since a header may hide an attribute from clang."""
    path = _run_own(compile_, [*compile_.own_flags, '-E'], folder, timeout)
    text = os.fsdecode(path.read_bytes())
    _, *parts = _LINE_MARKER.split(text)
    for file, lines in zip(parts[::2], parts[1::2], strict=True):
        for pragma in re.findall(r'^\s*#pragma +(.*)', lines, re.MULTILINE):
            if not (_HARMLESS_PRAGMA.match(pragma) or compilers.is_built_in(file)):
                yield f'clang ignores #pragma {pragma.strip()}'
    path.write_bytes(os.fsencode(re.sub(r'(?m)^\s*#pragma +\w+ +diagnostic.*', '', text)))
    warnings = '-Wno-everything -Wunknown-attributes -Wignored-attributes -Wsystem-headers'.split()
    language = 'cpp-output' if compile_.language == 'c' else 'c++-cpp-output'
    command = [clang, *_of_the_machine(flags), *warnings, '-ferror-limit=0', '-fsyntax-only']
    said = process.run([*command, '-x', language, str(path)], timeout, keep_output=1 << 24).output
    for file, quoted in _IGNORED_ATTRIBUTE.findall(os.fsdecode(said)):
        name = quoted.rpartition('::')[2].strip('_')
        if not (name in _HARMLESS_ATTRIBUTES or compilers.is_built_in(file)):
            yield f'clang ignores the attribute {name} in {os.path.basename(file)}'
