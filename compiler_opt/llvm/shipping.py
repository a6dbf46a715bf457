"""Which of an object's code a real link keeps: what `--gc-sections` drops, and what ICF folds."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence, Set
from pathlib import Path

from compiler_opt.llvm import elf, references, sizes


def _roots(graph: references.Graph, kept: Set[str], needed: Set[str]) -> frozenset[str]:
    """The kept symbols that other modules need, plus enough symbols to reach all the kept code."""
    roots = set(kept & needed)
    used = {symbol.section for symbol in graph.used_by(graph.kept_sections(kept))}
    unused = {symbol.name for symbol in graph.symbols if symbol.section not in used}
    for likely in (unused, {each.name for each in graph.symbols if not each.is_local}, kept):
        roots |= (kept & likely) - graph.kept_symbols(roots)
    return frozenset(roots)


@dataclasses.dataclass(frozen=True)
class Shipping:
    """What the link does to one module."""

    roots: frozenset[str] | None  # What is kept from outside it. None if nothing is collected.
    copies: Mapping[str, int]  # For each unit that is folded: how many share its bytes.
    sole: bool = False  # It is an LTO back end, so no other module holds its COMDATs.

    def apply(self, object_file: bytes, costs: sizes.Costs) -> sizes.Costs:
        """Without the units that the link drops, and with a share of those that it folds."""
        kept, local = set(costs.units), costs.local
        if self.roots is not None:
            names = map(sizes.plain_name, references.graph(object_file).kept_symbols(self.roots))
            kept &= {costs.aliases.get(name, name) for name in names} | {sizes.REST}
            # Any function that is not held from outside goes away with its last call.
            local = frozenset(kept - set(map(sizes.plain_name, self.roots)))
        # To the inliner, an exported function that goes away looks like one that stays. So it
        # counts as a COMDAT with one holder, whose removal is discounted.
        shared = dict.fromkeys(sorted(local - costs.local - {sizes.REST}), 0) | costs.shared
        return sizes.Costs(
            {unit: costs.units[unit] / self.copies.get(unit, 1) for unit in sorted(kept)},
            {unit: uses for unit, uses in shared.items() if unit in kept and not self.sole},
            {name: unit for name, unit in costs.aliases.items() if unit in kept},
            local,
        )


def of_objects(
    objects: Sequence[Path], program: bytes, collects: bool, sole: bool = False
) -> list[Shipping]:
    """From the objects of a link, and the program that it made."""
    addresses = sizes.Program.read(program).addresses
    needed = {'main', *(symbol.name for symbol in elf.Elf(program).symbols(elf.SHT_DYNSYM))}
    kept, units = [], []
    for content in (path.read_bytes() for path in objects):
        graph = references.graph(content)
        own = (each.name for each in graph.symbols if each.section)
        kept.append({name for name in own if sizes.plain_name(name) in addresses})
        needed |= {s.name for s in graph.used_by(graph.kept_sections(kept[-1])) if not s.section}
        units.append(unit_addresses(sizes.object_costs(content), addresses))
    copies = folds({unit: at for each in units for unit, at in each.items()})
    return [
        Shipping(
            _roots(references.graph(path.read_bytes()), own, needed) if collects else None,
            {unit: copies[unit] for unit in placed if copies[unit] > 1},
            sole,
        )
        for path, own, placed in zip(objects, kept, units, strict=True)
    ]


def unit_addresses(costs: sizes.Costs, addresses: Mapping[str, int]) -> dict[str, int]:
    """Where a program has each of an object's units that it kept."""
    names = {unit: unit for unit in costs.units} | costs.aliases
    return {unit: addresses[name] for name, unit in names.items() if name in addresses}


def folds(addresses: Mapping[str, int]) -> dict[str, int]:
    """For each unit, the number of units that share its address."""
    counts = collections.Counter(addresses.values())
    return {unit: counts[at] for unit, at in addresses.items()}
