"""`options.txt`, which holds a policy's program-wide options, one on each line."""

from collections.abc import Sequence
from pathlib import Path

from compiler_opt.errors import InputError
from compiler_opt.llvm.options import OPTIONS, Choice
from compiler_opt.llvm.sites import Phase
from compiler_opt.system import storage

FILE = 'options.txt'
_KNOWN = {str(each): each for o in OPTIONS for phase in Phase for each in [Choice(phase, o.text)]}


def text(choices: Sequence[Choice]) -> str:
    reasons = {each.text: each.why_safe for each in OPTIONS}
    return ''.join(f'{each}  # It is safe, as {reasons[each.text]}.\n' for each in choices)


def read(folder: Path) -> tuple[Choice, ...]:
    path, found = folder / FILE, dict[object, Choice]()
    lines = storage.read_text(path, storage.MEGABYTE).splitlines() if path.exists() else []
    for number, line in enumerate(lines, 1):
        if words := ' '.join(line.partition('#')[0].split()):
            choice = _KNOWN.get(words)
            if not choice or found.setdefault(choice.key, choice) != choice:
                fault = (
                    'contradicts an earlier line' if choice else 'is not one of the safe options'
                )
                raise InputError(f'line {number} of {path} {fault}; fix it or delete it')
    return tuple(sorted(found.values()))
