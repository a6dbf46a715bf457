"""The workers' tasks that measure one module, plainly or under a greedy policy."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from compiler_opt.execution.compiler import Compiler, Episode
from compiler_opt.llvm import sizes
from compiler_opt.policy.network import Policy
from compiler_opt.problems.base import Array

KEPT_ROWS = 4000  # The decisions that a validation keeps for the report.


def baseline(compiler: Compiler) -> sizes.Costs:
    return compiler.plain().costs


@dataclasses.dataclass(frozen=True)
class Judged:
    """One module's cost and decisions under a greedy policy."""

    costs: sizes.Costs
    decisions: int
    differences: int
    sample: dict[str, Array]  # features, masks, actions and llvm_actions of some decisions.


def judge(compiler: Compiler, policy: Policy, with_default: bool, kept_rows: int) -> Judged:
    """One greedy compile, for validation."""
    return judged(compiler.run(policy, with_default=with_default), policy, kept_rows)


def judged(episode: Episode, policy: Policy, kept_rows: int) -> Judged:
    advisor, layout = episode.advisor, episode.advisor.layout
    if layout is None or not advisor.actions:
        return Judged(episode.costs, 0, 0, {})
    actions, llvm_actions = np.array(advisor.actions), advisor.llvm_actions()
    kept = np.random.default_rng(0).permutation(len(actions))[: max(1, kept_rows // layout.rows)]
    decisions = layout.parse(advisor.records)[kept]
    sample = {
        'features': layout.table(decisions, policy.encoder.features).astype(np.float32),
        'masks': layout.masks(decisions),
        'actions': actions[kept],
        'llvm_actions': llvm_actions[kept],
    }
    return Judged(episode.costs, len(actions), advisor.differences(), sample)


def percent_saved(pair: Sequence[float] | Array) -> float:
    return 100 * float(pair[0] - pair[1]) / float(pair[0]) if pair[0] else 0.0
