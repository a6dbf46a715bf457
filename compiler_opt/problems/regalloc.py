"""The greedy register allocator's two choices: what to evict, and what to allocate first."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from compiler_opt.llvm.channel import Header
from compiler_opt.problems.base import (
    LAST_ROW,
    RULE_RATIO,
    Array,
    ChannelProblem,
    Input,
    Trends,
)
from compiler_opt.problems.objectives import AllocationCost

RULE_ROW = 'is_rule_row'
_STAGE_SPLIT = 2  # The first in which a live range comes back to the queue.
# What a priority policy reads, and the typical value that stands in for it in the first round.
_REQUEUED = {'requeued_size': ('li_size', 400), 'requeued_weight': ('weight', 0.007)}
_OVER_ANY_SHARE = 2.0  # Weights come as shares of the largest, so none is above 1.
_LEAST_SHARE = 1e-7  # About the precision of a float32 share.


def _spill_weights(features: Any, ops: Any) -> Any:
    weight = features['use_def_density']
    return ops.where(ops.equal(weight, weight), weight, _OVER_ANY_SHARE)


class _Allocation(ChannelProblem):
    """A problem whose cost is an estimate of run time, from LLVM's remarks."""

    default_objective = AllocationCost()
    remark_pass = 'regalloc'
    in_code_generator = True


class Eviction(_Allocation):
    """Each row is a register to clear; the last stands for the live range that wants one."""

    name = 'regalloc_eviction'
    decision = 'index_to_evict'
    mask_feature = 'mask'
    derived = (RULE_ROW, RULE_RATIO)

    def options(self, channel: str, with_default: bool) -> list[str]:
        return [
            '-regalloc-enable-advisor=release',
            f'-regalloc-evict-interactive-channel-base={channel}',
        ]

    def rule(self, features: Mapping[str, Array]) -> int:
        return int(self.rule_rows(features, np))

    def derive(self, name: str, features: Any, ops: Any) -> Any:
        return (self.is_rule_row if name == RULE_ROW else self.rule_ratios)(features, ops)

    def is_rule_row(self, features: Any, ops: Any) -> Any:
        rows = np.arange(features['mask'].shape[-1])
        return ops.equal(self.rule_rows(features, ops)[..., None], rows)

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
        """Each row's spill weight against the chosen row's. Near 1, the choice was close."""
        weight = ops.minimum(_spill_weights(features, ops), _OVER_ANY_SHARE)
        weight = ops.maximum(weight, 0.0) + _LEAST_SHARE
        chosen = self.is_rule_row(features, ops)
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
    has_ordered_actions = True
    derived = tuple(_REQUEUED)

    def options(self, channel: str, with_default: bool) -> list[str]:
        return [
            '-regalloc-enable-priority-advisor=release',
            f'-regalloc-priority-interactive-channel-base={channel}',
        ]

    def rule(self, features: Mapping[str, Array]) -> int:
        """Ranges that wait to be split go after the others."""
        return 2 if features['stage'][0] == _STAGE_SPLIT else 5

    def derive(self, name: str, features: Any, ops: Any) -> Any:
        sent, typical = _REQUEUED[name]
        return ops.where(features['stage'] >= _STAGE_SPLIT, features[sent], typical)

    def inputs(self, header: Header) -> list[Input]:
        """All ranges of the first round look alike, so they keep their order by size.

        That is near LLVM's order. No other was found to do better, and any other changes most
        functions at random, which hides what the later rounds teach.
        """
        stages = (Input({'stage': 1}, stage - 1, stage) for stage in (2, 3, 4))
        return [*stages, Input({'requeued_size': 1}), Input({'requeued_weight': 1e5}, 0, 1e7)]

    def trends(self) -> Trends:
        """For each later round: all of its ranges alike, by size, and by weight."""
        axes = np.arange(6.0), np.geomspace(16, 30_000, 9), np.geomspace(1e-5, 100, 13)
        stage, size, weight = (each.ravel() for each in np.meshgrid(*axes))
        features = {'stage': stage, 'li_size': size, 'weight': weight}
        features |= {name: self.derive(name, features, np) for name in self.derived}
        slopes = (np.log(features[sent] / typical) / 2 for sent, typical in _REQUEUED.values())
        shapes = [1, *(2 * np.tanh(each / 2) for each in slopes)]
        rounds = (stage == _STAGE_SPLIT, stage == _STAGE_SPLIT + 1, stage > _STAGE_SPLIT + 1)
        return Trends(features, np.stack([each * s for each in rounds for s in shapes], axis=1))

    def is_asked(self, decisions: Array, features: Sequence[str]) -> Array:
        """A network that reads `li_size` itself can tell the first round's ranges apart."""
        return np.asarray((decisions['stage'][:, 0] >= _STAGE_SPLIT) | ('li_size' in features))
