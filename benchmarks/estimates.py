"""Allocation problems whose compiles also give the score of their spill code, to compare with."""

import dataclasses

from compiler_opt.llvm.sizes import Costs
from compiler_opt.problems.base import Problem
from compiler_opt.problems.regalloc import Eviction, Priority


@dataclasses.dataclass(frozen=True)
class BothCosts(Costs):
    """The cost of each function, and the score of its reloads, spills and copies."""

    spill_code: dict[str, float] = dataclasses.field(default_factory=dict)


class _Both(Problem):
    def costs(self, object_file: bytes, remarks: bytes) -> Costs:
        ours, spill_code = (
            Eviction().costs(object_file, each).units
            for each in (remarks, remarks.replace(b'InstructionMix', b''))
        )
        return BothCosts(ours, spill_code=spill_code)


class _Eviction(_Both, Eviction):
    pass


class _Priority(_Both, Priority):
    pass


PROBLEMS: dict[str, Problem] = {each.name: each for each in (_Eviction(), _Priority())}


def of(costs: Costs) -> tuple[dict[str, float], dict[str, float]]:
    assert isinstance(costs, BothCosts)
    return costs.units, costs.spill_code
