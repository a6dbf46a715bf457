"""The bytes that each function takes in a linked program, and what it makes the linker add."""

import collections
import dataclasses
from collections.abc import Iterator, Mapping, Sequence, Set

from compiler_opt.llvm import references, shipping, sizes
from compiler_opt.llvm.sites import GLOBAL
from compiler_opt.problems.objectives import LinkedSize
from compiler_opt.reward.parts import Build


def local_names(build: Build) -> frozenset[str]:
    """The static functions. Under LTO there are none, as code leaves its own module."""
    names: set[str] = set()
    for part in () if build.lto_parts else build.parts.values():
        sites = part.choices.sites if part.choices else ()
        names |= part.judged.costs.local | {site.function for site in sites if site.file != GLOBAL}
    return frozenset(names)


@dataclasses.dataclass
class Footprint:
    """One build's bytes, by unit: a function, or a COMDAT group."""

    units: dict[str, float] = dataclasses.field(default_factory=dict)
    aliases: dict[str, str] = dataclasses.field(default_factory=dict)
    local: frozenset[str] = frozenset()  # Names that each module has for itself, as C's `static`.
    uses: dict[str, set[str]] = dataclasses.field(default_factory=dict)  # What a unit refers to.
    imports: dict[str, int] = dataclasses.field(default_factory=dict)  # With each one's bytes.
    # By symbol: the name that sites use, where that differs. See plugin/lasting_names.h.
    lasting: dict[str, str] = dataclasses.field(default_factory=dict)
    folded: set[str] = dataclasses.field(default_factory=set)  # Units that share their code.

    @classmethod
    def of(cls, build: Build, local: frozenset[str]) -> 'Footprint':
        parts, linked, program = build.parts.items(), build.linked, build.program
        is_size = isinstance(build.objective, LinkedSize)  # Another cost is of the objects alone.
        dynamic = sizes.dynamic_bytes(linked.program) if is_size else {}
        imports = {name: size for name, size in dynamic.items() if name not in program.addresses}
        lasting = {n.other: n.function for n in build.at_link.notes if n.kind == 'symbol'}
        found = cls(local=local, imports=imports, lasting=lasting)
        objects = [(module.name, part.judged.costs, part.references) for module, part in parts]
        objects += [('', part.judged.costs, part.references) for part in build.lto_parts]
        found._weigh([(module, costs) for module, costs, _ in objects], program, dynamic, is_size)
        for module, _, uses in objects:
            found._note_uses(module, uses, program)
        return found

    def qualified(self, function: str, module: str) -> str:
        function = self.lasting.get(function, function)
        return f'{function} {module}' if function in self.local else function

    def unit_of(self, function: str) -> str:
        return self.aliases.get(function, function)

    def ships_alone(self, function: str) -> bool:
        """Whether the program holds the function, and the linker has folded no other into it."""
        return (unit := self.unit_of(function)) in self.units and unit not in self.folded

    def _weigh(
        self,
        objects: Sequence[tuple[str, sizes.Costs]],
        program: sizes.Program,
        dynamic: Mapping[str, int],
        is_size: bool,
    ) -> None:
        """Fills `units`. Of a COMDAT, the linker keeps the first copy."""
        addresses: dict[str, int] = {}
        kept = []
        for module, costs in objects:
            for name, unit in costs.aliases.items():
                self.aliases[self.qualified(name, module)] = self.qualified(unit, module)
            for unit, at in shipping.unit_addresses(costs, program.addresses).items():
                if unit in costs.units and not (unit in costs.shared and unit in addresses):
                    kept.append((module, unit, costs.units[unit]))
                    addresses[unit] = at
        copies = shipping.folds(addresses)
        for module, unit, cost in kept:
            name = self.qualified(unit, module)
            share = (cost + is_size * program.index_bytes) / copies[unit] + dynamic.get(unit, 0)
            self.units[name] = self.units.get(name, 0) + share
            self.folded.update([name] * (copies[unit] > 1))
        self.aliases = {name: unit for name, unit in self.aliases.items() if unit in self.units}

    def _note_uses(self, module: str, uses: Mapping[str, Set[str]], program: sizes.Program) -> None:
        self.uses.setdefault(sizes.REST, set()).update(uses.get(sizes.REST, ()))
        for name in filter(program.addresses.__contains__, uses):
            if (user := self.unit_of(self.qualified(name, module))) not in self.uses:
                self.uses[user] = {self.unit_of(self.qualified(n, module)) for n in uses[name]}

    def changes(
        self, after: 'Footprint', regions: Sequence[Set[str]]
    ) -> Iterator[tuple[set[str], float]]:
        """For each set of functions: its units that changed, and the bytes that it alone saves."""
        aliases, old, new = self.aliases | after.aliases, self.units, after.units
        touched = [{aliases.get(function, function) for function in each} for each in regions]
        # These units appeared or vanished through calls that the policy was not asked about.
        unclaimed = (old.keys() ^ new.keys()).difference(*touched)
        importers = self._importers(self.uses.keys())
        for units in touched:
            units |= self._reached(units, unclaimed) | after._reached(units, unclaimed)
            changed = {unit for unit in units if old.get(unit, 0) != new.get(unit, 0)}
            saving = sum(old.get(unit, 0) - new.get(unit, 0) for unit in sorted(changed))
            had, has = self._importers(units), after._importers(units)
            gone = (name for name in had.keys() - has.keys() if had[name] == importers[name])
            saving += sum(self.imports[name] for name in gone)
            yield changed, saving - sum(after.imports[n] for n in has.keys() - importers.keys())

    def _reached(self, units: Set[str], among: Set[str]) -> set[str]:
        """These units, and those of `among` that they refer to through any others of `among`."""
        return references.reachable(units, lambda unit: among & self.uses.get(unit, set()))

    def _importers(self, units: Set[str]) -> collections.Counter[str]:
        used = (name for unit in units for name in self.uses.get(unit, ()))
        return collections.Counter(filter(self.imports.__contains__, used))

    def adopt(self, after: 'Footprint', region: Set[str]) -> None:
        for function in sorted(region):
            self.uses[function] = after.uses.get(function, set())
            if function in after.units:
                self.units[function] = after.units[function]
            else:
                self.units.pop(function, None)
        self.aliases = {a: u for a, u in (self.aliases | after.aliases).items() if u in self.units}
        self.imports |= after.imports
