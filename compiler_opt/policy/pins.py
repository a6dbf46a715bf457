"""Decisions that are fixed by name, and `pins.txt`, which holds one on each line."""

import dataclasses
import functools
import re
from collections.abc import Mapping, Sequence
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
_EDITED = '# Edited by hand. `tune` keeps the lines below, and does not change their decisions.'
_REMOVED = '# Removed: '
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


def _lines(content: str) -> list[str]:
    return [re.sub('[ \t]+', ' ', line).strip() for line in re.split('\r\n?|\n', content)]


def _parse(line: str) -> dict[str, Pin]:
    """Empty unless the line is a pin."""
    if line.startswith('#') or not (found := _OF_ONE.fullmatch(line) or _OF_ALL.fullmatch(line)):
        return {}
    counts = (int(found.groupdict().get(name) or 0) for name in ('size', 'calls'))
    return {found[1]: Pin(int(found['answer'] == 'yes'), *counts)}


@dataclasses.dataclass(frozen=True)
class Edits:
    """The lines that the user wrote, comments included, and a comment for each pin they removed."""

    lines: tuple[str, ...] = ()

    @classmethod
    def between(cls, originals: Sequence[str], edited: str) -> 'Edits':
        """What `edited` has that no original has, and lacks that all of them have."""
        ours = [set(_lines(each.partition(_EDITED)[0])) for each in originals]
        lines, known = _lines(edited), {'', _EDITED}.union(*ours)
        sites = {site for line in lines for site in _parse(line)}
        removed = {site for line in set.intersection(*ours) for site in _parse(line)} - sites
        start = lines.index(_EDITED) if _EDITED in lines else len(lines)
        added = [line for line in lines[:start] if line not in known]
        added += [_REMOVED + site for site in sorted(removed) if _REMOVED + site not in lines]
        return cls((*filter(None, lines[start + 1 :]), *added))

    @functools.cached_property
    def pins(self) -> dict[str, Pin]:
        return {site: pin for line in self.lines for site, pin in _parse(line).items()}

    @functools.cached_property
    def _sites(self) -> set[str]:
        removed = (line.removeprefix(_REMOVED) for line in self.lines if line.startswith(_REMOVED))
        return {*self.pins, *removed}

    def holds(self, site: str) -> bool:
        """Whether the user has made this decision, or has handed it back to the network."""
        return bool(self.lines) and (site in self._sites or every_call(site) in self._sites)


def text(pins: Mapping[str, Pin], edits: Edits) -> str:
    lines = [
        f'{site}: {"yes" if p.action else "no"} {p.size}{f" {p.calls}" if p.calls else ""}'
        for site, p in sorted(pins.items())
        if site not in edits.pins
    ]
    lines += [_EDITED, *edits.lines] if edits.lines else []
    return _HEAD + ''.join(f'{line}\n' for line in lines)


def read(folder: Path) -> tuple[dict[str, Pin], Edits]:
    path, pins = folder / FILE, dict[str, Pin]()
    lines = _lines(storage.read_text(path, MAX_BYTES) if path.exists() else '')
    for number, line in enumerate(lines, 1):
        if line and not line.startswith('#'):
            if not (found := _parse(line)):
                raise InputError(f'line {number} of {path} is not a pin; fix it or delete it')
            pins |= found
    own = lines[lines.index(_EDITED) + 1 :] if _EDITED in lines else []
    return pins, Edits(tuple(filter(None, own)))
