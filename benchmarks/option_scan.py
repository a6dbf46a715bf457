"""Finds the options of LLVM that make code smaller, by trying all of them on training projects.

1. Flip each flag, give each choice each of its values, and set each number to 0 and to four times
   its default. Most settings change nothing, so they are tried in groups, and a group that changes
   the object is halved.
2. Try the settings that saved the most again, on other and larger code. Of several that change the
   same functions by much the same bytes, as a pass's switch and its limits do, one is enough.

A setting has two figures, in percent of the code: `everywhere`, and `by_function`, where each
function takes the setting only if it gets smaller. plugin/options.def has those that were admitted.
"""

import concurrent.futures
import functools
import itertools
import re
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from benchmarks import samples
from benchmarks.workspace import Figures, Workspace
from compiler_opt.errors import CompileError
from compiler_opt.execution import local
from compiler_opt.llvm import toolchain
from compiler_opt.problems.base import Array
from compiler_opt.system import process

# These options print, draw or check something, and change no code.
_DIAGNOSTIC = re.compile(
    'print|view|dump|dot-|debug|verif|stats|time-|remark|help|version|^track-|^bisect|-bisect'
)
_GROUP, _SECONDS = 32, 10
_COMPARED, _RETRIED, _ALIKE = 80, 36, 0.8  # The last is the cosine between two settings' changes.


def settings() -> list[str]:
    opt = str(toolchain.find().companion('opt'))
    said = subprocess.check_output([opt, '--print-all-options', '-disable-output'], input=b'')
    defaults = dict(re.findall(r'^ *--?(\S+) += (\S+)', said.decode(), re.MULTILINE))
    listing = subprocess.check_output([opt, '--help-list-hidden'], text=True)
    entries = re.findall(r'^  --?([\w-]+)(\S*) .*\n((?: {4}=.*\n)*)', listing, re.MULTILINE)

    def values(name: str, kind: str, choices: str) -> Sequence[object]:
        default = defaults.get(name, '')
        if choices:
            return [each for each in re.findall(r'=(\w\S*) ', choices) if each != default]
        if not kind:
            return ['false' if default == '1' else 'true']
        if not default.isdigit():
            return ['true', 'false'] * (kind == '=<value>')
        return [0, 4 * int(default)] if int(default) else [4]

    wanted = (each for each in entries if not _DIAGNOSTIC.search(each[0]))
    return sorted({f'-{each[0]}={value}' for each in wanted for value in values(*each)})


def _compiled(target: str, module: Path, options: Sequence[str]) -> bytes | None:
    words = [word for each in options for word in ('-mllvm', each)]
    command = [*samples.compiler(target), '-fno-crash-diagnostics', *words, '-c', str(module)]
    try:
        with process.scratch() as folder:
            status = process.run([*command, '-o', 'a.o'], _SECONDS, cwd=folder).status
            return None if status else Path(folder, 'a.o').read_bytes()
    except (CompileError, FileNotFoundError):
        return None


def _gains(plain: bytes, other: bytes) -> Figures:
    old, new = map(samples.function_bytes, (plain, other))
    by_function = sum(max(size - new.get(name, size), 0) for name, size in old.items())
    total = sum(old.values())
    return {
        'everywhere': 100 - 100 * sum(new.values()) / total,
        'by_function': 100 * by_function / total,
    }


def _groups(every: Sequence[str], alone: Sequence[str]) -> Iterator[Sequence[str]]:
    """`alone` are known to have an effect. Neighbours in the list mostly belong to one pass."""
    yield from ([each] for each in alone)
    by_name = itertools.groupby(sorted({*every} - {*alone}), lambda each: each.split('=')[0])
    for layer in itertools.zip_longest(*(list(values) for _, values in by_name)):
        some = list(filter(None, layer))  # No group holds an option twice.
        yield from (some[at : at + _GROUP] for at in range(0, len(some), _GROUP))


def _scan(target: str, small: Path, every: Sequence[str], alone: Sequence[str]) -> Figures:
    plain = _compiled(target, small, [])
    assert plain

    def effective(group: Sequence[str]) -> dict[str, bytes | None]:
        if (made := _compiled(target, small, group)) == plain:
            return {}
        half = len(group) // 2
        return effective(group[:half]) | effective(group[half:]) if half else {group[0]: made}

    with concurrent.futures.ThreadPoolExecutor(local.usable_cores()) as pool:
        found = {
            k: v for some in pool.map(effective, _groups(every, alone)) for k, v in some.items()
        }
    first = {setting: _gains(plain, made) for setting, made in found.items() if made}
    return {'effective': sorted(found), 'first': first}


def _each_alone(target: str, module: Path, some: Sequence[str]) -> tuple[bytes, dict[str, bytes]]:
    """The plain object, and that of each setting that compiles."""
    with concurrent.futures.ThreadPoolExecutor(local.usable_cores()) as pool:
        compile_ = functools.partial(_compiled, target, module)
        plain, *others = pool.map(compile_, [[], *([each] for each in some)])
    assert plain
    return plain, {setting: made for setting, made in zip(some, others, strict=True) if made}


def _retry(target: str, small: Path, large: Path, first: Figures) -> Figures:
    ranked = sorted(first, key=lambda each: -first[each]['by_function'])
    plain, made = _each_alone(target, small, ranked[:_COMPARED])
    old, distinct = samples.function_bytes(plain), dict[str, Array]()
    for setting, new in zip(made, map(samples.function_bytes, made.values()), strict=True):
        change = np.array([size - new.get(name, size) for name, size in old.items()], float)
        change /= np.linalg.norm(change) or 1
        if all(change @ other < _ALIKE for other in distinct.values()):
            distinct[setting] = change
    plain, made = _each_alone(target, large, list(distinct)[:_RETRIED])
    best = {setting: _gains(plain, each) for setting, each in made.items()}
    return {
        'bytes': [sum(old.values()), sum(samples.function_bytes(plain).values())],
        'best': dict(sorted(best.items(), key=lambda each: -each[1]['by_function'])),
    }


def run(workspace: Workspace) -> Figures:
    every, known, figures = settings(), list[str](), Figures()
    for target in samples.TARGETS:
        small, large = (
            samples.bitcode(workspace, target, s) for s in (samples.SMALL, samples.LARGE)
        )
        found = workspace.once(
            f'scan-{target}', functools.partial(_scan, target, small, every, known)
        )
        known = sorted({*known, *found['effective']})
        retry = functools.partial(_retry, target, small, large, found['first'])
        figures[target] = {'effective_settings': len(found['effective'])}
        figures[target] |= workspace.once(f'rescan-{target}', retry)
    return {'settings': len(every), **figures}
