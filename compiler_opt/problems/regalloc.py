"""The greedy register allocator's two choices: what to evict, and what to allocate first."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from compiler_opt.llvm import remarks as llvm_remarks
from compiler_opt.llvm.channel import Header
from compiler_opt.llvm.sizes import Costs
from compiler_opt.problems.base import LAST_ROW, RULE_RATIO, RULE_ROW, Array, Input, Problem

# These track LLVM's own allocation score. They estimate run time; they do not measure it.
_WEIGHTS = {
    'TotalReloadsCost': 4.0,
    'TotalFoldedReloadsCost': 4.0,
    'TotalSpillsCost': 1.0,
    'TotalFoldedSpillsCost': 1.0,
    'TotalCopiesCost': 0.2,
}
_INSTRUCTIONS = dict.fromkeys(('TotalReloadsCost', 'TotalSpillsCost', 'TotalCopiesCost'), 1.0)
_MOST_JUMPS = 8
_STAGE_SPLIT = 2
_OVER_ANY_SHARE = 2.0
_LEAST_SHARE = 1e-7


def _spill_code(remarks: bytes, weights: Mapping[str, float]) -> dict[str, float]:
    """Each function's cost for a call, times its number of calls where a profile gives that."""
    return {
        function: totals.get('Hotness', 1.0)
        * sum(weight * totals.get(name, 0.0) for name, weight in weights.items())
        for function, totals in llvm_remarks.allocation_totals(remarks)
    }


def _spill_weights(features: Any, ops: Any) -> Any:
    weight = features['use_def_density']
    return ops.where(ops.equal(weight, weight), weight, _OVER_ANY_SHARE)


class _Allocation(Problem):
    """A problem whose cost is an estimate of run time, from LLVM's remarks."""

    levels = ('-O2', '-O3')
    remark_pass = 'regalloc'
    profile_remark_pass = 'regalloc|asm-printer'
    measures_size = False
    in_code_generator = True

    def costs(self, object_file: bytes, remarks: bytes) -> Costs:
        """With a profile, executed instructions. Else LLVM's score of one call's spill code."""
        if not (executed := llvm_remarks.executed(remarks)):
            return Costs(_spill_code(remarks, _WEIGHTS))
        # LLVM copies an interpreter's dispatch into each of its cases, and its block counts are
        # then far off. Those that the allocator saw still hold, so only its instructions count.
        added = _spill_code(remarks, _INSTRUCTIONS)
        return Costs(
            {
                function: instructions if jumps <= _MOST_JUMPS else added.get(function, 0.0)
                for function, (instructions, jumps) in executed.items()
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
        return int(self.rule_rows(features, np))

    def rule_rows(self, features: Any, ops: Any) -> Any:
        """LLVM's choice. Of the ranges lighter than the newcomer, it evicts one that holds a hint,
        or else the lightest of those that break the fewest cascades and hints.

        Weights come as shares of the largest. An unspillable range has NaN, and makes the others 0,
        so LLVM's choice is then unknown. The rule evicts only if it must.
        """
        legal, weight = features['mask'] > 0, _spill_weights(features, ops)
        rows = np.arange(weight.shape[-1], dtype=np.float32)
        last = rows == rows[-1]
        left = legal & ~last & ((weight < weight[..., -1:]) | ~legal[..., -1:])
        hints = ops.where(features['is_hint'] > 0, rows / len(rows), _OVER_ANY_SHARE)
        for key in (hints, features['nr_urgent'], features['nr_broken_hints'], weight):
            left &= key <= ops.min(ops.where(left, key, _OVER_ANY_SHARE), axis=-1, keepdims=True)
        return ops.argmax(left | last, axis=-1)

    def rule_ratios(self, features: Any, ops: Any) -> Any:
        """Of spill weights. Where that is near 1, LLVM's choice was a close one."""
        weight = ops.minimum(_spill_weights(features, ops), _OVER_ANY_SHARE)
        weight = ops.maximum(weight, 0.0) + _LEAST_SHARE
        chosen = ops.equal(self.rule_rows(features, ops)[..., None], np.arange(weight.shape[-1]))
        theirs = ops.min(ops.where(chosen, weight, 2 * _OVER_ANY_SHARE), axis=-1, keepdims=True)
        return ops.maximum(weight / theirs, theirs / weight)

    def inputs(self, header: Header) -> list[Input]:
        """A share of the largest is scaled up, so that it is compressed to its logarithm.

        A linear score then compares two candidates by their ratios, whatever the largest was. The
        others are scaled down, or noise on a rare flag would outweigh any ratio.
        """
        scales = dict.fromkeys((*header.names, LAST_ROW, RULE_ROW), 0.3)
        del scales['mask']
        shares = [name for name in scales if name.endswith(('_by_max', '_size', '_uses'))]
        scales |= dict.fromkeys(shares, 1e4)
        scales |= {'use_def_density': 1 / _LEAST_SHARE, RULE_RATIO: 10.0}
        return [Input({name: scale}) for name, scale in scales.items()]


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
