"""Predicts what the linker keeps: one copy of each COMDAT, for as long as any module holds it."""

import collections
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from compiler_opt.corpus.corpus import Module
from compiler_opt.llvm.sizes import Costs


class Change(NamedTuple):
    """One unit's cost in two compiles of a module; 0 where it is absent."""

    unit: str
    before: float
    after: float
    uses: int | None  # None unless it is a COMDAT.

    @classmethod
    def between(cls, before: Costs, after: Costs, units: Iterable[str]) -> list['Change']:
        return [
            cls(unit, old, new, before.shared.get(unit, after.shared.get(unit)))
            for unit in units
            if (old := before.units.get(unit, 0)) != (new := after.units.get(unit, 0))
        ]


class LinkModel:
    """Knows which modules hold each COMDAT under LLVM's heuristic, and how often they use it.

    A COMDAT's bytes are split among its holders. The bytes saved by its removal go to the holders
    that use it most: a policy that rids them of it will have rid the others too.
    """

    def __init__(self, baselines: Mapping[Module, Costs]) -> None:
        self._holders: dict[tuple[str, str], dict[Module, int]] = collections.defaultdict(dict)
        for module, costs in baselines.items():
            for unit, uses in costs.shared.items():
                self._holders[module.root, unit][module] = uses

    def _others(self, module: Module, unit: str) -> list[int]:
        holders = self._holders.get((module.root, unit), {})
        return [uses for holder, uses in holders.items() if holder != module]

    def _copy_share(self, module: Module, unit: str) -> float:
        return 1 / (1 + len(self._others(module, unit)))

    def _removal_share(self, module: Module, unit: str, uses: int) -> float:
        others = self._others(module, unit)
        return 0.0 if uses < max(others, default=0) else 1 / (1 + others.count(uses))

    def gain(self, module: Module, changes: Collection[Change], discount: float = 0) -> float:
        """What these changes to one module are worth in the linked program.

        `discount` is the share of a COMDAT's removal that is not counted.
        """
        resized = [c for c in changes if c.before and c.after]
        shares = [self._copy_share(module, c.unit) if c.uses is not None else 1.0 for c in resized]
        gain = sum(s * (c.before - c.after) for s, c in zip(shares, resized, strict=True))
        for change in changes:
            if not (change.before and change.after):
                if change.uses is None:
                    share = 1.0
                elif (module.root, change.unit) in self._holders:
                    share = (1 - discount) * self._removal_share(module, change.unit, change.uses)
                else:
                    # LLVM inlines it everywhere, so it is about as widespread as its callers.
                    share = (1 - discount) * max(shares, default=1.0)
                gain += share * (change.before - change.after)
        return gain

    def size(self, module: Module, baseline: Costs) -> float:
        """The module's share of the linked baseline."""
        return sum(
            cost * (self._copy_share(module, unit) if unit in baseline.shared else 1)
            for unit, cost in baseline.units.items()
        )

    def savings(
        self, pairs: Mapping[Module, tuple[Costs, Costs]]
    ) -> dict[Module, dict[str, float]]:
        """The linked saving in each unit of some modules, from their costs before and after.

        Given every module, it adds up to the real link's saving, but for padding.
        """
        held: dict[tuple[str, str], list[Module]] = collections.defaultdict(list)
        for module, (_, after) in pairs.items():
            for unit in after.shared:
                held[module.root, unit].append(module)
        savings = {}
        for module, (before, after) in pairs.items():
            saved = {}
            for change in Change.between(before, after, before.units | after.units):
                unit = change.unit
                keepers = held.get((module.root, unit), [])
                if change.uses is None:
                    saved[unit] = change.before - change.after
                elif not keepers:
                    saved[unit] = change.before * self._removal_share(module, unit, change.uses)
                elif change.before:
                    kept = change.after or pairs[keepers[0]][1].units[unit]
                    saved[unit] = (change.before - kept) * self._copy_share(module, unit)
                elif (module.root, unit) not in self._holders:
                    saved[unit] = -change.after / len(keepers)
            savings[module] = saved
        return savings
