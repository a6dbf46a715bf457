"""Explains a function's decisions: who chose what, what a flip costs, and which features count."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from compiler_opt.llvm import symbols
from compiler_opt.llvm.sites import Site
from compiler_opt.policy.network import Policy, probabilities
from compiler_opt.policy.pins import Pin
from compiler_opt.problems.base import Array
from compiler_opt.reward.builds import Builds
from compiler_opt.reward.parts import Build, Detail

_LISTED_FEATURES = 3
_BUILDS_AT_ONCE = 8


class Weighed(NamedTuple):
    """A feature, and the log-odds that it adds to the policy's action over a typical value."""

    name: str
    value: float
    log_odds: float


@dataclasses.dataclass(frozen=True)
class Decision:
    """One decision of the function. docs/runs.md describes the fields."""

    site: str
    llvm_action: int
    action: int
    # The network's probability of the action, or None if it is not asked.
    probability: float | None
    pinned: bool
    flip_cost: float | None  # The bytes that the program grows by if this decision alone changes.
    features: list[Weighed]


def functions(build: Build) -> set[str]:
    """The names of the functions in which the policy makes a decision."""
    return {site.function for _, each in build.choices() for site in each.sites}


def _weighed(policy: Policy, row: Array, action: int) -> tuple[float, list[Weighed]]:
    """The action's probability, and the features whose removal changes it most (occlusion)."""
    encoder, names = policy.encoder, policy.encoder.features
    # An encoded input of 0 is the training mean, or with quantiles the least value.
    kept = np.vstack([np.ones(len(encoder.inputs)), encoder.matrix(names) == 0])
    inputs = (encoder.encode_table(row) * kept).astype(np.float32)
    logits = policy.logits(inputs, np.ones((len(inputs), 2), bool))
    odds = logits[:, action] - logits[:, 1 - action]
    effects = odds[0] - odds[1:]
    ranked = np.argsort(-np.abs(effects), kind='stable')[:_LISTED_FEATURES]
    weighed = [Weighed(names[at], float(row[at]), round(float(effects[at]), 3)) for at in ranked]
    return float(probabilities(logits[0])[action]), [each for each in weighed if each.log_odds]


def _flip_costs(
    builds: Builds, name: str, held: Policy, sites: Sequence[Site], before: Build
) -> Iterator[float | None]:
    for first in range(0, len(sites), _BUILDS_AT_ONCE):
        some = sites[first : first + _BUILDS_AT_ONCE]
        flipped = [held.pinned({site: Pin(int(not held.pins[site].action))}) for site in some]
        for build in builds.build_all(builds.corpora[name], flipped, Detail.TRIAL):
            yield build.rank.fine - before.rank.fine if isinstance(build, Build) else None


def explain(
    builds: Builds, name: str, policy: Policy, glob: str, most_flips: int
) -> list[Decision]:
    """The decisions of the functions that match, in their order. Each flip is one real build.

    The function's other decisions are held fixed meanwhile. Past `most_flips`, those that overrule
    LLVM and those that the network is least sure of are measured.
    """
    build = builds.under(name, policy)
    chosen = {each for each in functions(build) if symbols.matches(each, glob)}
    met = {
        site: (action, bool(is_pinned))
        for _, each in build.choices()
        for site, action, is_pinned in zip(each.sites, each.actions, each.pinned, strict=True)
        if site.function in chosen
    }
    # A trial reports the features at its pins.
    held = policy.pinned({site: Pin(action) for site, (action, _) in met.items()})
    trial = builds.build(builds.corpora[name], held, Detail.TRIAL)
    rows = {site: row[0] for _, each in trial.choices() for site, row in each.features.items()}
    column, found = policy.encoder.features.index(str(policy.problem.default_feature)), {}
    for site, (action, is_pinned) in met.items():
        if site in rows:
            is_asked = policy.has_input_for(site) and action < 2
            chance, weighed = _weighed(policy, rows[site], action) if is_asked else (None, [])
            found[site] = Decision(
                str(site), int(rows[site][column]), action, chance, is_pinned, None, weighed
            )
    ranked = sorted(
        found, key=lambda s: (found[s].action == found[s].llvm_action, found[s].probability or 1)
    )
    tried = ranked[:most_flips]
    costs = dict(zip(tried, _flip_costs(builds, name, held, tried, trial), strict=True))
    return [dataclasses.replace(each, flip_cost=costs.get(site)) for site, each in found.items()]
