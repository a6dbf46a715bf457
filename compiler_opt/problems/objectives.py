"""What a run minimises. Credit, validation, keeping and every label ask the run's `Objective`."""

import abc
from collections.abc import Iterable
from typing import NamedTuple

from compiler_opt.llvm import block_map, shipping, sizes
from compiler_opt.llvm.remarks import HOTNESS
from compiler_opt.problems import allocation_cost


class Reports(NamedTuple):
    """What a compile must write for `Objective.costs`."""

    remark_passes: str
    flags: tuple[str, ...]  # For cc1. They change no code.


class Rank(NamedTuple):
    """A program's cost. Ranks order builds, lowest first."""

    cost: float
    # A finer cost, which breaks ties and measures gains. For size, it leaves out padding.
    fine: float


class Objective(abc.ABC):
    """Override `costs`, and bind it with `Trainer.objective = @Mine()`. Workers import it."""

    unit = 'cost'  # As in "3.1% of cost saved".
    levels: tuple[str, ...] = ('-Oz', '-Os')  # The levels that it is meant for, the best first.
    is_linked = True  # Only the code that a link keeps counts, so programs are built whole.
    version = 1  # A run keeps the version that it began with, so that its rewards compare.

    @abc.abstractmethod
    def costs(self, object_file: bytes, remarks: bytes) -> sizes.Costs:
        """The cost of each function of one object. A gain of under 1 is not kept."""

    def reports(self, has_profile: bool, clang_major: int) -> Reports | None:
        """The remarks that `costs` needs, if it needs any."""
        return None

    def of_program(self, program: sizes.Program, objects: Iterable[sizes.Costs]) -> Rank:
        """Adds up the functions that the link kept, each once, and all that is in no function."""
        kept: dict[object, float] = {}
        for number, costs in enumerate(objects):
            kept[number, sizes.REST] = costs.units.get(sizes.REST, 0)
            for unit, at in shipping.unit_addresses(costs, program.addresses).items():
                kept.setdefault(
                    (number, unit) if unit in costs.local else at, costs.units.get(unit, 0)
                )
        return Rank(total := sum(kept.values()), total)


class LinkedSize(Objective):
    """The bytes of the linked program."""

    unit = 'linked bytes'

    def __init__(self, shares_outlined: bool = True) -> None:
        self._shares_outlined = shares_outlined  # Among the functions that call it.

    def costs(self, object_file: bytes, remarks: bytes) -> sizes.Costs:
        found = sizes.object_costs(object_file)
        return sizes.without_outlined(object_file, found) if self._shares_outlined else found

    def of_program(self, program: sizes.Program, objects: Iterable[sizes.Costs]) -> Rank:
        return Rank(program.stored, program.content)


class AllocationCost(Objective):
    """An estimate of run time, from LLVM's remarks."""

    unit = 'estimated allocation cost'
    levels = ('-O2', '-O3')
    is_linked = False
    version = 2

    def reports(self, has_profile: bool, clang_major: int) -> Reports:
        if self.version == 1 or not (has_profile or clang_major >= block_map.OLDEST_CLANG):
            return Reports('regalloc', HOTNESS)
        return Reports('regalloc|asm-printer', HOTNESS if has_profile else block_map.FLAGS)

    def costs(self, object_file: bytes, remarks: bytes) -> sizes.Costs:
        return sizes.Costs(allocation_cost.estimate(object_file, remarks))
