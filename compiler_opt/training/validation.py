"""When a policy is validated, on what, and how sure the result is."""

import dataclasses
import functools
import heapq
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import gin
import numpy as np

from compiler_opt import seeds
from compiler_opt.errors import Error
from compiler_opt.llvm.corpus import Module
from compiler_opt.policy.network import Policy
from compiler_opt.problems.base import Array
from compiler_opt.progress import Point, Progress
from compiler_opt.rollout import evaluation
from compiler_opt.settings import (
    Count,
    Flag,
    Positive,
    Settings,
    Share,
    When,
    by_name,
    non_negative,
    text,
)
from compiler_opt.training.history import Row, score_of, standard_error
from compiler_opt.training.workshop import Workshop

SMALLEST_CORPUS_TO_SPLIT = 16
_UNITS = ('iterations', 'steps', 'epochs', 'decisions')
_TRAINING_COMPILES_PER_VALIDATION_COMPILE = 7
_FEWEST_COMPILES_TO_OUTGROW = 1000
_RESAMPLES = 1000
_KEPT_FUNCTIONS = 15
_KEPT_ROWS = 4000  # Of decisions, for the report.


@gin.configurable
@dataclasses.dataclass(frozen=True)
class Validation(Settings):
    # With none of these four, validation takes about an eighth of the compiles.
    every_iterations: Count | None = None
    every_steps: Count | None = None
    every_epochs: Positive | None = None
    every_decisions: Count | None = None
    first: Flag = True  # Before any training.
    start_after: When = Point(0)
    best_after: When = Point(0)
    prefer_later: Flag = True  # See `is_new_best`.
    held_out_share: Share = 0.15
    max_held_out: Count = 32
    # By name. These take the place of the held-out split.
    corpora: Annotated[Mapping[str, str], by_name(text)] | None = None
    # By name; those not named weigh 1. With none, the reward is over all their bytes.
    weights: Annotated[Mapping[str, float], by_name(non_negative)] | None = None

    def check(self) -> None:
        self.at_most_one(*(f'every_{unit}' for unit in _UNITS))

    def period(self, modules: int, compiles_per_iteration: int) -> Point:
        for unit in _UNITS:
            if amount := getattr(self, f'every_{unit}'):
                return Point(amount, unit)
        ratio = _TRAINING_COMPILES_PER_VALIDATION_COMPILE
        return Point(max(1, ratio * modules // compiles_per_iteration))

    def is_due(self, period: Point, before: Progress | None, now: Progress) -> bool:
        if not self.start_after.reached(now):
            return False
        return self.first if before is None else period.passed_again(before, now)

    def is_new_best(self, score: float, now: Progress, best: Row | None, held_out: bool) -> bool:
        """The higher reward wins, unless the lower has twice the data and the gap is noise.

        Policies trained on little data vary widely. One of them is often lucky on a few held-out
        modules, and does worse on other programs than a later one.
        """
        if best is None or (record := score_of(best)) is None or score > record:
            return True
        since = now.compiles - best['compiles']
        if not (self.prefer_later and held_out and best['iteration']):
            return False
        outgrown = since >= max(best['compiles'], _FEWEST_COMPILES_TO_OUTGROW)
        return bool(outgrown and record - score < standard_error(best))


@dataclasses.dataclass(frozen=True)
class Evidence:
    """What a validation saw. That of the best policy is kept for `report`."""

    modules: list[tuple[str, float, float]]  # Name, linked cost under LLVM, linked saving.
    functions: list[tuple[str, str, float]]  # Name, module, saving: the best and the worst.
    decisions: dict[str, Array]  # A sample: see `evaluation.Judged`.


def validate(
    workshop: Workshop,
    sets: Mapping[str, Sequence[Module]],
    weights: Mapping[str, float] | None,
    policy: Policy,
) -> tuple[Row, Evidence]:
    """Compiles each set greedily. A module that fails is left out of both sides."""
    modules = [module for each in sets.values() for module in each]
    task = functools.partial(
        evaluation.judge,
        policy=policy,
        with_default=workshop.sends_default,
        kept_rows=_KEPT_ROWS // len(modules),
    )
    judged = {r.module: r.value for r in workshop.run(modules, task) if r.value is not None}
    if 2 * len(judged) < len(modules):
        raise Error(f'most validation modules fail under the policy, as {workshop.last_failure}')
    savings = workshop.link.savings(
        {module: (workshop.baselines[module], each.costs) for module, each in judged.items()}
    )
    totals = {
        module: (workshop.link.size(module, workshop.baselines[module]), sum(saved.values()))
        for module, saved in savings.items()
    }
    tables = {
        name: np.array(rows, float)
        for name, members in sets.items()
        if (rows := [totals[module] for module in members if module in totals])
    }
    random = np.random.default_rng(0)
    resampled = {
        name: table[random.integers(len(table), size=(_RESAMPLES, len(table)))]
        for name, table in tables.items()
    }
    low, high = np.percentile(_reward(resampled, weights), [2.5, 97.5])
    decisions = sum(each.decisions for each in judged.values())
    row: dict[str, Any] = {
        'validation_reward': float(_reward(tables, weights)),
        'validation_low': float(low),
        'validation_high': float(high),
        'validation_by_corpus': {n: float(_reward({n: t}, None)) for n, t in tables.items()},
        'validation_modules': len(judged),
        'validation_decisions': decisions,
        'validation_differences': sum(each.differences for each in judged.values()),
    }
    functions = [
        (unit, workshop.label(module), saved)
        for module, units in savings.items()
        for unit, saved in units.items()
        if unit and saved
    ]
    extremes = {
        *heapq.nlargest(_KEPT_FUNCTIONS, functions, key=lambda each: each[2]),
        *heapq.nsmallest(_KEPT_FUNCTIONS, functions, key=lambda each: each[2]),
    }
    samples = [each.sample for each in judged.values() if each.sample]
    return row, Evidence(
        [(workshop.label(module), *total) for module, total in totals.items()],
        sorted(extremes, key=lambda each: (-each[2], each)),
        {key: np.concatenate([s[key] for s in samples]) for key in (samples[0] if samples else ())},
    )


def _reward(tables: Mapping[str, Array], weights: Mapping[str, float] | None) -> Array:
    """Percent saved, from [..., modules, (cost, saving)] tables: of totals, never a mean."""
    sums = np.array([table.sum(axis=-2) for table in tables.values()])
    if not weights:
        sums = sums.sum(axis=0, keepdims=True)
    percents = 100 * sums[..., 1] / np.maximum(sums[..., 0], 1e-9)
    shares = [weights.get(name, 1.0) for name in tables] if weights else [1.0]
    return np.asarray(np.dot(shares, percents) / (sum(shares) or 1))


def held_out(
    settings: Validation, corpora: Mapping[str, Sequence[Module]]
) -> dict[str, list[Module]]:
    """Picks by a hash of the names, so that the split is the same for every seed and machine."""
    total = sum(map(len, corpora.values()))
    share = min(settings.held_out_share, settings.max_held_out / total)
    ranked = [
        ((rank + 0.5) / len(modules), name, module)
        for name, modules in corpora.items()
        for rank, module in enumerate(sorted(modules, key=lambda m: seeds.stable_hash(m.name)))
    ]
    count = min(max(round(share * total), 1), total - 1)
    chosen: dict[str, list[Module]] = {}
    for _, name, module in heapq.nsmallest(count, ranked, key=lambda each: each[0]):
        chosen.setdefault(name, []).append(module)
    return chosen
