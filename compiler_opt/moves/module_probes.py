"""Measures single decisions: compile greedily, then again with a few far-apart ones changed.

Changes that share no function can be read off one compile separately, so a compile yields dozens
of nearly exact answers to "what if this call had gone the other way?".
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from compiler_opt.errors import CompileError
from compiler_opt.execution import flips, routes
from compiler_opt.execution.compiler import Compiler, Episode
from compiler_opt.moves import engine
from compiler_opt.policy.network import Decider, Policy, probabilities
from compiler_opt.policy.samples import Samples
from compiler_opt.problems.base import Array, Probe, Trace
from compiler_opt.reward.link import Change

# A decision's uncertainty is the policy's probability of any other action. Both are set by hand.
_LEAST_UNCERTAINTY = 0.01  # It is added, so that even a sure decision is probed now and then.
_SURE = 0.35  # Below this, a probe's compile may reuse the greedy answer.


@dataclasses.dataclass(frozen=True)
class Alternatives:
    """What one module's probes measured."""

    samples: Samples  # Their advantages are still to be worked out, from `changes`.
    changes: list[list[Change]]
    decisions: int
    failures: list[str]
    met: Array  # The encoded decisions that could have been probed.


class _Greedy(NamedTuple):
    """The compile that probes start from."""

    trace: Trace
    flipper: flips.Flipper


class _Plan(NamedTuple):
    """One compile of probes, and the actions that they force."""

    chosen: Sequence[Probe]
    forced: flips.Forced


class _Trial(NamedTuple):
    """What one compile of probes showed."""

    found: list[tuple[int, list[Change]]]
    decisions: int
    failure: str | None = None


def explore(
    compiler: Compiler,
    policy: Policy,
    greedy: Episode,
    rounds: int,
    random: np.random.Generator,
    skip_weight: float = 1.0,
) -> Alternatives | None:
    """Makes up to `rounds` compiles around `greedy`. Returns None if that made no decision."""
    layout, records, trace = greedy.advisor.layout, greedy.advisor.records, greedy.trace
    if layout is None or not records:
        return None
    decisions = layout.parse(records)
    inputs, masks = policy.encoder.encode(layout, decisions), layout.masks(decisions)
    actions = np.array(trace.actions)
    uncertainty, alternatives = _alternatives(policy.logits(inputs, masks), masks, actions, random)
    uncertainty *= policy.problem.is_asked(decisions, policy.encoder.features)
    if policy.problem.names_sites:
        uncertainty *= np.where(decisions['is_pass'][:, 0], skip_weight, 1)
        uncertainty[np.flatnonzero(greedy.advisor.idle)] = 0
    queue = [probe for probe in policy.problem.probes(trace) if uncertainty[probe.decisions[0]]]
    priorities = np.array([uncertainty[p.decisions[0]] * p.weight / len(p.region) for p in queue])
    queue = [queue[index] for index in np.argsort(random.exponential(size=len(queue)) / priorities)]

    plans: list[_Plan] = []
    while queue and len(plans) < rounds:
        chosen, queue = engine.pack(queue, lambda probe: probe.region)
        forced = {
            i: int(alternatives[probe.decisions[0]]) for probe in chosen for i in probe.decisions
        }
        plans.append(_Plan(chosen, forced))
    is_sure = (uncertainty < _SURE).tolist()
    flipper = routes.of(policy.problem).flipper(policy, greedy.advisor, is_sure)
    trials = [_try(compiler, _Greedy(trace, flipper), plan) for plan in plans]
    found = [each for trial in trials for each in trial.found]
    count = len(actions) + sum(trial.decisions for trial in trials)
    failures = [trial.failure for trial in trials if trial.failure]
    which = np.array([index for index, _ in found], int)
    advantages = np.zeros(len(found), np.float32)
    samples = Samples(inputs[which], masks[which], alternatives[which], actions[which], advantages)
    changes = [each for _, each in found]
    return Alternatives(samples, changes, count, failures, inputs[uncertainty > 0])


def _try(compiler: Compiler, before: _Greedy, plan: _Plan) -> _Trial:
    decider = before.flipper.decider(plan.forced)
    try:
        episode = compiler.run(decider, edges=True)
    except CompileError as error:
        return _Trial([], 0, str(error))
    return _read_off(compiler, before, plan, decider, episode)


def _alternatives(
    logits: Array, masks: Array, actions: Array, random: np.random.Generator
) -> tuple[Array, Array]:
    """For each decision: the chance of not taking its action, and one of the others."""
    others = masks & (np.arange(masks.shape[1]) != actions[:, None])
    chances = probabilities(logits.astype(float)) + _LEAST_UNCERTAINTY / masks.sum(
        axis=1, keepdims=True
    )
    chances *= others
    return chances.sum(axis=1), (chances / random.exponential(size=chances.shape)).argmax(axis=1)


def _read_off(
    compiler: Compiler, greedy: _Greedy, plan: _Plan, decider: Decider, episode: Episode
) -> _Trial:
    """The changes that each probe made.

    Probes that interfered or hit the wrong decision are dropped.
    """
    before, after = greedy.trace, episode.trace
    matches = greedy.flipper.matches(plan.forced, decider, episode.advisor)
    mismatched = {
        after.edges[new][0] for old, new in matches.items() if after.edges[new] != before.edges[old]
    }
    tried = [probe for probe in plan.chosen if not matches.keys().isdisjoint(probe.decisions)]
    regions = compiler.problem.reach(before, after, tried)
    aliases = before.costs.aliases | after.costs.aliases
    changes = [
        Change.between(before.costs, after.costs, sorted({aliases.get(f, f) for f in region}))
        for region in regions
    ]
    conflicts = engine.contested([[change.unit for change in each] for each in changes])
    found = [
        (first, each)
        for probe, region, each, conflict in zip(tried, regions, changes, conflicts, strict=True)
        if (first := probe.decisions[0]) in matches
        and after.edges[matches[first]] == before.edges[first]
        and mismatched.isdisjoint(region)
        and not conflict
    ]
    return _Trial(found, len(after.edges))
