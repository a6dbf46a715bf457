"""What a policy's decisions depend on, and where they are not LLVM's."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from compiler_opt.policy.network import Policy
from compiler_opt.problems.base import Array

_SHUFFLES = 3  # Repeats of each permutation test, which are averaged.
_TELLING_FEATURES = 5  # As many columns as fit the page.


def importance(policy: Policy, decisions: Mapping[str, Array]) -> list[tuple[str, float]]:
    """For each feature, the percent of decisions that change when it is shuffled. Most first."""
    features, masks = decisions['features'], decisions['masks']

    def choices(table: Array) -> Array:
        return np.asarray(policy.logits(policy.encoder.encode_table(table), masks).argmax(axis=1))

    random, before, shares = np.random.default_rng(0), choices(features), []
    for column, name in enumerate(policy.encoder.features):
        changed = []
        for _ in range(_SHUFFLES):
            shuffled = features.copy()
            shuffled[..., column] = features[random.permutation(len(features)), :, column]
            changed.append(np.mean(choices(shuffled) != before))
        shares.append((name, 100 * float(np.mean(changed))))
    return sorted(shares, key=lambda each: -each[1])


@dataclasses.dataclass(frozen=True)
class Group:
    """Decisions that share the same pair of LLVM's action and the policy's action."""

    title: str
    count: int
    medians: dict[str, float]  # Of the important features that differ between the groups.


def agreement(policy: Policy, decisions: Mapping[str, Array], ranking: list[str]) -> list[Group]:
    ours, theirs = decisions['actions'], decisions['llvm_actions']
    members = {'Both choose the same': ours == theirs, 'They differ': ours != theirs}
    if policy.problem.parent == 'inlining':
        members = {
            'Only the policy inlines': ours > theirs,
            'Only LLVM inlines': ours < theirs,
            'Both inline': ours + theirs == 2,
            'Neither inlines': ours + theirs == 0,
        }
    # A decision of the plugin has one row, however many actions a pin can give it.
    rows = np.minimum(ours // policy.problem.actions_per_row, decisions['features'].shape[1] - 1)
    chosen = decisions['features'][np.arange(len(ours)), rows]
    members = {title: which for title, which in members.items() if which.any()}
    medians = {title: np.median(chosen[which], axis=0) for title, which in members.items()}
    columns = {name: policy.encoder.features.index(name) for name in ranking}
    # A feature whose median is the same in every group says nothing of the disagreement.
    telling = [n for n, at in columns.items() if len({each[at] for each in medians.values()}) > 1]
    return [
        Group(
            title,
            int(which.sum()),
            {n: float(medians[title][columns[n]]) for n in telling[:_TELLING_FEATURES]},
        )
        for title, which in members.items()
    ]
