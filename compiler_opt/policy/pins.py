"""Decisions that are fixed by name, and `pins.txt`, which holds one on each line."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from compiler_opt.errors import InputError
from compiler_opt.system import storage

FILE = 'pins.txt'
MAX_BYTES = 256 * storage.MEGABYTE
_HEAD = "# FUNCTION FILE PHASE VERB OBJECT N: yes or no, and the function's size when pinned\n"
_LINE = re.compile(
    r'(\S+ \S+ (?:compile|link) (?:inline|skip) \S+ \d+) ?: ?(yes|no)(?: (\d{1,9}))?'
)


class Pin(NamedTuple):
    """An action. It applies while its function has about this many instructions; 0 fits any."""

    action: int
    size: int = 0


def text(pins: Mapping[str, Pin]) -> str:
    lines = (
        f'{site}: {"yes" if p.action else "no"} {p.size}\n' for site, p in sorted(pins.items())
    )
    return _HEAD + ''.join(lines)


def read(folder: Path) -> dict[str, Pin]:
    path, pins = folder / FILE, {}
    content = storage.read_text(path, MAX_BYTES) if path.exists() else ''
    for number, line in enumerate(re.split('\r\n?|\n', content), 1):
        if (line := re.sub('[ \t]+', ' ', line).strip()) and not line.startswith('#'):
            if not (found := _LINE.fullmatch(line)):
                raise InputError(f'line {number} of {path} is not a pin; mend it or delete it')
            pins[found[1]] = Pin(int(found[2] == 'yes'), int(found[3] or 0))
    return pins
