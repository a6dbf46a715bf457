"""The greedy register allocator's two choices: what to evict, and what to allocate first."""

from collections.abc import Mapping

import numpy as np

from compiler_opt.llvm import remarks as llvm_remarks
from compiler_opt.llvm.channel import Header
from compiler_opt.llvm.sizes import Costs
from compiler_opt.problems.base import LAST_ROW, Array, Input, Problem

# These track LLVM's own allocation score. They estimate run time; they do not measure it.
_WEIGHTS = {
    'TotalReloadsCost': 4.0,
    'TotalFoldedReloadsCost': 4.0,
    'TotalSpillsCost': 1.0,
    'TotalFoldedSpillsCost': 1.0,
    'TotalCopiesCost': 0.2,
}
_STAGE_SPLIT = 2
_EVICTION_MARGIN = 3


class _Allocation(Problem):
    """A problem whose cost is LLVM's estimate of spills, reloads and copies."""

    levels = ('-O2', '-O3')
    remark_pass = 'regalloc'
    measures_size = False

    def costs(self, object_file: bytes, remarks: bytes) -> Costs:
        """Cost per call, times the number of calls where a profile gives it."""
        return Costs(
            {
                function: totals.get('Hotness', 1.0)
                * sum(weight * totals.get(name, 0.0) for name, weight in _WEIGHTS.items())
                for function, totals in llvm_remarks.allocation_totals(remarks)
            }
        )


class Eviction(_Allocation):
    """Each row is a register to clear; the last stands for the live range that wants one."""

    name = 'regalloc_eviction'
    decision = 'index_to_evict'
    mask_feature = 'mask'

    def options(self, channel: str, with_default: bool) -> list[str]:
        return [
            '-regalloc-enable-advisor=release',
            f'-regalloc-evict-interactive-channel-base={channel}',
        ]

    def rule(self, features: Mapping[str, Array]) -> int:
        """Evicts the lightest range, but only for a newcomer that is several times as heavy.

        LLVM evicts for any heavier one. Near that edge a small error of a clone is ruinous.
        """
        weight = np.nan_to_num(features['use_def_density'], nan=1.0, posinf=1.0)
        weight[-1] /= _EVICTION_MARGIN
        return int(np.where(features['mask'] > 0, weight, np.inf).argmin())

    def inputs(self, header: Header) -> list[Input]:
        # Weights are shares of the largest. Scaled up, they are compressed to their logarithm.
        return [*super().inputs(header), Input({'use_def_density': 1e5}), Input({LAST_ROW: 1})]


class Priority(_Allocation):
    """The action is a class of priority. Within a class, longer live ranges go first."""

    name = 'regalloc_priority'
    decision = 'priority'
    actions_per_row = 8
    advice_step = 1 << 20
    tie_breaker = 'li_size'

    def options(self, channel: str, with_default: bool) -> list[str]:
        return [
            '-regalloc-enable-priority-advisor=release',
            f'-regalloc-priority-interactive-channel-base={channel}',
        ]

    def rule(self, features: Mapping[str, Array]) -> int:
        """Ranges that wait to be split go after the others."""
        return 2 if features['stage'][0] == _STAGE_SPLIT else 5
