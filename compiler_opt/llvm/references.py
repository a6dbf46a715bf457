"""The reference graph of an object file: which symbols each section's relocations name.

Garbage collection, the use counts of COMDATs, the sharing of outlined code and the cost of dynamic
imports are all read from this one graph.
"""

import collections
import functools
from collections.abc import Callable, Iterable, Set

from compiler_opt.llvm import elf


def reachable(starts: Iterable[str], neighbours: Callable[[str], Iterable[str] | None]) -> set[str]:
    """The starts, and all that any path leads to from them."""
    seen = set(starts)
    waiting = list(seen)
    while waiting:
        for neighbour in neighbours(waiting.pop()) or ():
            if neighbour not in seen:
                seen.add(neighbour)
                waiting.append(neighbour)
    return seen


class Graph:
    """One object's references."""

    def __init__(self, object_file: bytes) -> None:
        file = elf.read(object_file)
        self.symbols = file.symbols()
        # For each loaded section, by its index: the symbol of each of its relocations.
        self.uses: dict[int, list[elf.Symbol]] = collections.defaultdict(list)
        for section in file.sections:
            if section.type in elf.RELOCATIONS and file.sections[section.info].stored_bytes:
                self.uses[section.info] += (self.symbols[r[1]] for r in file.relocations(section))

    def used_by(self, sections: Iterable[int]) -> list[elf.Symbol]:
        return [symbol for index in sections for symbol in self.uses.get(index, ())]

    def kept_sections(self, roots: Set[str]) -> set[int]:
        """The sections that `--gc-sections` keeps for these symbols."""
        kept, latest = {0}, {each.section for each in self.symbols if each.name in roots}
        while latest := latest - kept:
            kept |= latest
            latest = {symbol.section for symbol in self.used_by(latest)}
        return kept - {0}

    def kept_symbols(self, roots: Set[str]) -> set[str]:
        sections = self.kept_sections(roots)
        return {symbol.name for symbol in self.symbols if symbol.section in sections}


@functools.lru_cache(1)
def graph(object_file: bytes) -> Graph:
    """It is cached, since several steps read each compile's object in turn."""
    return Graph(object_file)
