"""Measures single decisions: compile greedily, then again with a few far-apart ones changed.

Changes that share no function can be read off one compile separately, so a compile yields dozens
of nearly exact answers to "what if this call had gone the other way?".
"""

import bisect
import collections
import contextlib
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from compiler_opt.errors import CompileError
from compiler_opt.policy.layout import Layout
from compiler_opt.policy.network import Choose, Decider, Policy, probabilities
from compiler_opt.policy.pins import Pin
from compiler_opt.policy.samples import Samples
from compiler_opt.problems.base import Array, Probe, Trace
from compiler_opt.reward.link import Change
from compiler_opt.rollout.compiler import Compiler, Episode

_FURTHEST_MATCH = 100  # Decisions.
_LEAST_UNCERTAINTY = 0.01  # So that even a sure decision is checked now and then.
_SURE = 0.35  # An uncertainty.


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

    policy: Policy
    trace: Trace
    records: Sequence[bytes]  # By which the channel's decisions are recognised.
    names: Sequence[str]  # By which the plugin's are.
    sure: Sequence[bool] = ()

    @classmethod
    def of(cls, policy: Policy, episode: Episode, uncertainty: Array) -> '_Greedy':
        if policy.problem.uses_plugin:
            return cls(policy, episode.trace, (), episode.advisor.contexts)
        return cls(
            policy, episode.trace, episode.advisor.records, (), (uncertainty < _SURE).tolist()
        )


class _Plan(NamedTuple):
    """One compile of probes, and the actions that they force."""

    chosen: Sequence[Probe]
    forced: Mapping[int, int]


class _Trial(NamedTuple):
    """What one compile of probes showed."""

    found: list[tuple[int, list[Change]]]
    decisions: int
    failure: str | None = None


class _Deviation:
    """The greedy policy, but for chosen decisions of an earlier compile.

    Clang does not say who is asking, so each decision is matched to the nearest one of the earlier
    compile that looks the same. The remarks show afterwards whether the match was right. A sure
    answer is given again, unless more than the module's size has changed: that spares the network.
    """

    def __init__(self, before: _Greedy, forced: Mapping[int, int]) -> None:
        self._before = before
        self._forced = forced
        self.fired: dict[int, int] = {}  # Index in the earlier compile: index in this one.

    def chooser(self, layout: Layout) -> Choose:
        policy, trace, records, _, sure = self._before
        greedy, names = policy.chooser(layout), layout.header.names
        landmarks = _bits(layout, policy.problem.landmarks(layout.header))
        own = _bits(layout, [name for name in names if name not in policy.problem.module_wide])
        numbers = [int.from_bytes(record, 'little') for record in records]
        unmatched = collections.defaultdict(list)
        for index, number in enumerate(numbers):
            unmatched[number & landmarks].append(index)
        expected, asked = 0, -1

        def choose(record: bytes) -> int:
            nonlocal expected, asked
            asked, number = asked + 1, int.from_bytes(record, 'little')
            if alike := unmatched.get(number & landmarks):
                at = bisect.bisect_left(alike, expected)
                if at == len(alike) or (at and expected - alike[at - 1] < alike[at] - expected):
                    at -= 1
                if len(alike) == 1 or abs(alike[at] - expected) <= _FURTHEST_MATCH:
                    match = alike.pop(at)
                    expected = match + 1
                    if match in self._forced:
                        self.fired[match] = asked
                        return self._forced[match]
                    if sure[match] and not (number ^ numbers[match]) & own:
                        return trace.actions[match]
            return greedy(record)

        return choose


def _bits(layout: Layout, names: Sequence[str]) -> int:
    """A mask for these features in a record that is read as one number."""
    mask = b''.join(bytes([255 * (f.name in names)]) * f.size for f in layout.header.features)
    return int.from_bytes(mask, 'little')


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
    if policy.problem.uses_plugin:
        uncertainty *= np.where(decisions['is_pass'][:, 0], skip_weight, 1)
        uncertainty[np.flatnonzero(greedy.advisor.idle)] = 0
    queue = [probe for probe in policy.problem.probes(trace) if uncertainty[probe.decisions[0]]]
    priorities = np.array([uncertainty[p.decisions[0]] * p.weight / len(p.region) for p in queue])
    queue = [queue[index] for index in np.argsort(random.exponential(size=len(queue)) / priorities)]

    plans: list[_Plan] = []
    while queue and len(plans) < rounds:
        chosen, queue = _disjoint(queue)
        forced = {
            i: int(alternatives[probe.decisions[0]]) for probe in chosen for i in probe.decisions
        }
        plans.append(_Plan(chosen, forced))
    trials = _try_all(compiler, _Greedy.of(policy, greedy, uncertainty), plans)
    found = [each for trial in trials for each in trial.found]
    count = len(actions) + sum(trial.decisions for trial in trials)
    failures = [trial.failure for trial in trials if trial.failure]
    which = np.array([index for index, _ in found], int)
    advantages = np.zeros(len(found), np.float32)
    samples = Samples(inputs[which], masks[which], alternatives[which], actions[which], advantages)
    changes = [each for _, each in found]
    return Alternatives(samples, changes, count, failures, inputs[uncertainty > 0])


def _try_all(compiler: Compiler, before: _Greedy, plans: Sequence[_Plan]) -> list[_Trial]:
    if plans[1:] and compiler.runs_in_turn:
        with contextlib.suppress(CompileError):  # One by one, only the plan at fault is lost.
            deciders = [_decider(before, plan) for plan in plans]
            each = zip(plans, deciders, compiler.run_in_turn(deciders), strict=True)
            return [_trial(compiler, before, *tried) for tried in each]
    return compiler.each([functools.partial(_try, before=before, plan=plan) for plan in plans])


def _try(compiler: Compiler, before: _Greedy, plan: _Plan) -> _Trial:
    decider = _decider(before, plan)
    try:
        episode = compiler.run(decider, sites=True)
    except CompileError as error:
        return _Trial([], 0, str(error))
    return _trial(compiler, before, plan, decider, episode)


def _decider(before: _Greedy, plan: _Plan) -> Decider:
    if not before.policy.problem.uses_plugin:
        return _Deviation(before, plan.forced)
    return before.policy.pinned({before.names[i]: Pin(action) for i, action in plan.forced.items()})


def _trial(
    compiler: Compiler, before: _Greedy, plan: _Plan, decider: Decider, episode: Episode
) -> _Trial:
    if isinstance(decider, _Deviation):
        fired = decider.fired
    else:
        names, where = before.names, {n: i for i, n in enumerate(episode.advisor.contexts)}
        fired = {index: where[names[index]] for index in plan.forced if names[index] in where}
    return _read_off(compiler, before.trace, episode.trace, plan.chosen, fired)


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


def _disjoint(queue: Sequence[Probe]) -> tuple[list[Probe], list[Probe]]:
    """Takes each probe that shares no function with one taken before it. Returns the rest too."""
    taken: set[str] = set()
    chosen, rest = [], []
    for probe in queue:
        if taken.isdisjoint(probe.region):
            taken |= probe.region
            chosen.append(probe)
        else:
            rest.append(probe)
    return chosen, rest


def _read_off(
    compiler: Compiler,
    before: Trace,
    after: Trace,
    chosen: Sequence[Probe],
    fired: Mapping[int, int],
) -> _Trial:
    """The changes that each probe made, leaving out those whose results ran together."""
    strays = {
        after.sites[new][0] for old, new in fired.items() if after.sites[new] != before.sites[old]
    }
    tried = [probe for probe in chosen if not fired.keys().isdisjoint(probe.decisions)]
    regions = compiler.problem.reach(before, after, tried)
    aliases = before.costs.aliases | after.costs.aliases
    changes = [
        Change.between(before.costs, after.costs, sorted({aliases.get(f, f) for f in region}))
        for region in regions
    ]
    claims = collections.Counter(change.unit for each in changes for change in each)
    found = [
        (first, each)
        for probe, region, each in zip(tried, regions, changes, strict=True)
        if (first := probe.decisions[0]) in fired
        and after.sites[fired[first]] == before.sites[first]
        and strays.isdisjoint(region)
        and all(claims[change.unit] == 1 for change in each)
    ]
    return _Trial(found, len(after.sites))
