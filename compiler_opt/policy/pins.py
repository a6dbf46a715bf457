"""Decisions that are fixed by name, and `pins.txt`, which holds one on each line."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from compiler_opt.errors import InputError
from compiler_opt.system import storage

FILE = 'pins.txt'
MAX_BYTES = 256 * storage.MEGABYTE
_HEAD = (
    "# FUNCTION FILE PHASE VERB OBJECT N: yes or no, and the function's size when pinned\n"
    "# * * PHASE inline CALLEE *: the same for every call, with the callee's size and its calls\n"
)
_ANSWER = r' ?: ?(?P<answer>yes|no)(?: (?P<size>\d{1,9}))?'
_OF_ONE = re.compile(r'(?!\* )(\S+ \S+ (?:compile|link) (?:inline|skip) \S+ \d+)' + _ANSWER)
_OF_ALL = re.compile(
    r'(\* \* (?:compile|link) inline \S+ \*)' + _ANSWER + r'(?: (?P<calls>\d{1,9}))?'
)


class Pin(NamedTuple):
    """An action. It applies while its function has about this many instructions; 0 fits any.

    For every call to a callee, that function is the callee.
    """

    action: int
    size: int = 0
    calls: int = 0  # The most that a module may make to the callee; 0 fits any.

    def fits(self, size: int) -> bool:
        return not self.size or 2 * max(size, self.size) <= 3 * min(size, self.size)


def every_call(site: str) -> str | None:
    """The site that stands for all the calls to this one's callee. A skip has none."""
    _, _, phase, verb, callee, _ = site.split(' ')
    return f'* * {phase} inline {callee} *' if verb == 'inline' else None


def text(pins: Mapping[str, Pin]) -> str:
    lines = (
        f'{site}: {"yes" if p.action else "no"} {p.size}{f" {p.calls}" if p.calls else ""}\n'
        for site, p in sorted(pins.items())
    )
    return _HEAD + ''.join(lines)


def read(folder: Path) -> dict[str, Pin]:
    path, pins = folder / FILE, {}
    content = storage.read_text(path, MAX_BYTES) if path.exists() else ''
    for number, line in enumerate(re.split('\r\n?|\n', content), 1):
        if (line := re.sub('[ \t]+', ' ', line).strip()) and not line.startswith('#'):
            if not (found := _OF_ONE.fullmatch(line) or _OF_ALL.fullmatch(line)):
                raise InputError(f'line {number} of {path} is not a pin; mend it or delete it')
            counts = (int(found.groupdict().get(name) or 0) for name in ('size', 'calls'))
            pins[found[1]] = Pin(int(found['answer'] == 'yes'), *counts)
    return pins
