"""Decisions that are fixed by name, and `pins.txt`, which holds one on each line."""

import dataclasses
import difflib
import functools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from compiler_opt.errors import InputError
from compiler_opt.llvm.sites import DELETED_EXTRAS, Site, Verb, passes
from compiler_opt.system import storage

FILE = 'pins.txt'
MAX_BYTES = 256 * storage.MEGABYTE
_HEAD = (
    "# FUNCTION FILE PHASE VERB OBJECT N: yes or no, and the function's size when pinned\n"
    "# * * PHASE inline CALLEE *: the same for every call, with the callee's size and its calls\n"
)
_EDITED = '# Edited by hand. `tune` keeps the lines below, and does not change their decisions.'
_REMOVED = '# Removed: '
_ANSWERS = ('no', 'yes')  # The words for actions 0 and 1. A number is read too.
_ANSWER = r' ?: ?(?P<answer>yes|no|\d{1,9})(?: (?P<size>\d{1,9}))?'
_OF_ONE = re.compile(r'(?!\* )(\S+ \S+ (?:compile|link) (?:inline|skip|add) \S+ \d+)' + _ANSWER)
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


def _lines(content: str) -> list[str]:
    return [re.sub('[ \t]+', ' ', line).strip() for line in re.split('\r\n?|\n', content)]


def _parse(line: str) -> dict[Site, Pin]:
    """Empty unless the line is a pin."""
    if line.startswith('#') or not (found := _OF_ONE.fullmatch(line) or _OF_ALL.fullmatch(line)):
        return {}
    counts = (int(found.groupdict().get(name) or 0) for name in ('size', 'calls'))
    site, answer = Site.parse(found[1]), found['answer']
    action = _ANSWERS.index(answer) if answer in _ANSWERS else int(answer)
    return {site: Pin(action, *counts)} if action < site.actions else {}


@dataclasses.dataclass(frozen=True)
class Edits:
    """The lines that the user wrote, comments included, and a comment for each pin they removed."""

    lines: tuple[str, ...] = ()

    @classmethod
    def between(cls, originals: Sequence[str], edited: str) -> 'Edits':
        """The lines that `edited` adds to all the originals, and the pins that it removes."""
        ours = [set(_lines(each.partition(_EDITED)[0])) for each in originals]
        lines, known = _lines(edited), {'', _EDITED}.union(*ours)
        sites = {site for line in lines for site in _parse(line)}
        removed = {site for line in set.intersection(*ours) for site in _parse(line)} - sites
        start = lines.index(_EDITED) if _EDITED in lines else len(lines)
        added = [line for line in lines[:start] if line not in known]
        added += sorted({f'{_REMOVED}{site}' for site in removed}.difference(lines))
        return cls((*filter(None, lines[start + 1 :]), *added))

    @functools.cached_property
    def pins(self) -> dict[Site, Pin]:
        return {site: pin for line in self.lines for site, pin in _parse(line).items()}

    @functools.cached_property
    def _sites(self) -> set[str]:
        """The edited sites, as text, since a comment may hold anything."""
        removed = (line.removeprefix(_REMOVED) for line in self.lines if line.startswith(_REMOVED))
        return {*map(str, self.pins), *removed}

    def holds(self, site: Site) -> bool:
        """Whether the user has made this decision, or has handed it back to the network."""
        return bool(self.lines) and not self._sites.isdisjoint(map(str, (site, site.every_call)))


def _line(site: Site, pin: Pin) -> str:
    answer = _ANSWERS[pin.action] if pin.action < len(_ANSWERS) else pin.action
    return f'{site}: {answer} {pin.size}' + f' {pin.calls}' * bool(pin.calls)


def text(pins: Mapping[Site, Pin], edits: Edits) -> str:
    lines = [_line(site, pins[site]) for site in sorted(pins.keys() - edits.pins.keys(), key=str)]
    lines += [_EDITED, *edits.lines] if edits.lines else []
    return _HEAD + ''.join(f'{line}\n' for line in lines)


def _fault(site: Site) -> str | None:
    """Why no build can ever meet this site, or None if one can."""
    if site.number.startswith('0'):
        return f'has the number {site.number}, and calls and runs count from 1'
    if site.is_call or site.subject in (known := passes(site.verb)):
        return None
    if site.verb is Verb.ADD and site.subject in DELETED_EXTRAS:
        return None  # `upgrades` drops it.
    close = difflib.get_close_matches(site.subject, known, 1)
    return f'names no pass of `{site.verb.value}`' + f' (is {"".join(close)} meant?)' * bool(close)


def read(folder: Path) -> tuple[dict[Site, Pin], Edits]:
    path, pins, places = folder / FILE, dict[Site, Pin](), dict[Site, int]()
    lines = _lines(storage.read_text(path, MAX_BYTES) if path.exists() else '')
    for number, line in enumerate(lines, 1):
        if not line or line.startswith('#'):
            continue
        if not (found := _parse(line)):
            raise InputError(f'line {number} of {path} is not a pin; fix it or delete it')
        ((site, pin),) = found.items()
        is_contrary = pins.get(site, pin).action != pin.action
        if fault := f'contradicts line {places[site]}' if is_contrary else _fault(site):
            raise InputError(f'line {number} of {path} {fault}; fix it or delete it')
        pins[site], places[site] = pin, number
    own = lines[lines.index(_EDITED) + 1 :] if _EDITED in lines else []
    return pins, Edits(tuple(filter(None, own)))
