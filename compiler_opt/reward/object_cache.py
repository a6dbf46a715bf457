"""Keeps each module's latest objects, so that a trial compiles only the modules that it changes."""

import collections
import itertools
from collections.abc import Hashable, Iterable, Mapping
from pathlib import Path
from typing import Generic, TypeVar

from compiler_opt.corpus.corpus import Module
from compiler_opt.llvm.image import base_name
from compiler_opt.llvm.plugin import Note
from compiler_opt.llvm.sites import ANY, Phase, Site
from compiler_opt.policy.pins import Pin
from compiler_opt.system import process

T = TypeVar('T')
_KEPT = 6  # Objects of each module: a wave of trials, their starting point, and a full build.


class ObjectCache(Generic[T]):
    """Objects on disk, each with what was measured of it, by module and key."""

    def __init__(self) -> None:
        self._scratch, self._names = process.LastingScratch(), itertools.count()
        self._entries: dict[Module, dict[Hashable, tuple[Path, T]]] = collections.defaultdict(dict)

    def get(self, module: Module, key: Hashable) -> tuple[Path, T] | None:
        entries = self._entries[module]
        if key in entries:
            entries[key] = entries.pop(key)  # It is now the most recently used.
        return entries.get(key)

    def put(self, module: Module, key: Hashable, object_file: bytes, measured: T) -> None:
        path = self._scratch.path / f'{next(self._names)}.o'
        path.write_bytes(object_file)
        self._entries[module][key] = path, measured

    def trim(self, modules: Iterable[Module]) -> None:
        for entries in map(self._entries.__getitem__, modules):
            for key in list(entries)[:-_KEPT]:
                entries.pop(key)[0].unlink()


class PinIndex:
    """Knows which modules define each function, and so which pins can apply in each."""

    def __init__(self) -> None:
        self._modules: dict[str, set[Module]] = collections.defaultdict(set)
        self._known: dict[Module, str] = {}  # With each one's signature.

    def learn(self, module: Module, notes: Iterable[Note]) -> None:
        for note in notes if module not in self._known else ():
            if note.kind == 'defines':
                self._modules[base_name(note.function)].add(module)
                self._known.setdefault(module, '')
            elif note.kind == 'source':
                self._known[module] = f'{note.function} {note.other}'

    def scope(self, module: Module, sources: frozenset[str]) -> frozenset[str]:
        """What a module's job needs of `Constraints.sources`, which grows with the program."""
        return frozenset([Phase.COMPILE.value]) if self._known.get(module) in sources else sources

    def split(
        self, pins: Mapping[Site, Pin], modules: Iterable[Module]
    ) -> dict[Module, dict[Site, Pin]]:
        """Each module's pins. A module whose functions are not known yet gets all the pins."""
        early = {site: pin for site, pin in pins.items() if site.phase is Phase.COMPILE}
        found = {module: {} if module in self._known else early for module in modules}
        for site, pin in early.items():
            name = base_name(site.subject if site.function == ANY else site.function)
            # A function that no module defines was made by a pass, and may be in any.
            for module in self._modules.get(name) or self._known:
                if module in found:
                    found[module][site] = pin
        return found
