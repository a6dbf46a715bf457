"""`options.txt`, which holds a policy's program-wide options, one on each line."""

from collections.abc import Sequence
from pathlib import Path

from compiler_opt.errors import InputError
from compiler_opt.llvm.options import OPTIONS, Choice
from compiler_opt.llvm.sites import Phase
from compiler_opt.system import storage

FILE = 'options.txt'
DELETED_OPTIONS = ('share_strings=1',)  # They are read, and then `upgrades` drops them.
_TEXTS = (*(each.text for each in OPTIONS), *DELETED_OPTIONS)
_KNOWN = {str(each): each for text in _TEXTS for phase in Phase for each in [Choice(phase, text)]}


def text(choices: Sequence[Choice]) -> str:
    return ''.join(f'{each}  # It is safe, as {each.option.why_safe}.\n' for each in choices)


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
