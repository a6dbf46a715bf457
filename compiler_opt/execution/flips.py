"""Repeats a greedy compile with chosen decisions flipped.

The plugin names each decision, so a flip is a pin. The channel does not say which call it asks
about, so a decision is recognised by its features.
"""

import bisect
import collections
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from compiler_opt.llvm.sites import Site
from compiler_opt.policy.advisor import Advisor
from compiler_opt.policy.layout import Layout
from compiler_opt.policy.network import Choose, Decider, Policy
from compiler_opt.policy.pins import Pin
from compiler_opt.problems.base import ChannelProblem

# Of decisions with equal features, one that is further than this from its expected place is taken
# for a new one. Chosen by hand.
_FURTHEST_MATCH = 100

Forced = Mapping[int, int]  # From a decision's index in the greedy compile to its new action.


class Flipper(Protocol):
    """Repeats a compile with flips. It is sent to workers, so it must be picklable."""

    def decider(self, forced: Forced) -> Decider: ...

    def matches(self, forced: Forced, decider: Decider, advisor: Advisor) -> dict[int, int]:
        """For each forced decision that came up again: its index in the new compile."""


class ByName(NamedTuple):
    """Flips the plugin's decisions."""

    policy: Policy
    contexts: Sequence[str]

    def decider(self, forced: Forced) -> Decider:
        return self.policy.pinned({Site.parse(self.contexts[i]): Pin(a) for i, a in forced.items()})

    def matches(self, forced: Forced, decider: Decider, advisor: Advisor) -> dict[int, int]:
        where = {context: index for index, context in enumerate(advisor.contexts)}
        return {i: where[self.contexts[i]] for i in forced if self.contexts[i] in where}


class ByFeatures(NamedTuple):
    """Flips the channel's decisions. The remarks show afterwards whether each match was right."""

    problem: ChannelProblem
    policy: Policy
    records: Sequence[bytes]
    actions: Sequence[int]
    is_sure: Sequence[bool]  # Sure decisions are repeated without running the network.

    def decider(self, forced: Forced) -> Decider:
        return _Matcher(self, forced)

    def matches(self, forced: Forced, decider: Decider, advisor: Advisor) -> dict[int, int]:
        assert isinstance(decider, _Matcher)
        return decider.matches


class _Matcher:
    """Matches each decision to the nearest one of the greedy compile that looks the same."""

    def __init__(self, greedy: ByFeatures, forced: Forced) -> None:
        self._greedy, self._forced = greedy, forced
        self.matches: dict[int, int] = {}

    def chooser(self, layout: Layout) -> Choose:
        problem, policy, records, actions, is_sure = self._greedy
        network, names = policy.chooser(layout), layout.header.names
        landmarks = _bits(layout, problem.landmarks(layout.header))
        local = _bits(layout, [name for name in names if name not in problem.module_wide])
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
                        self.matches[match] = asked
                        return self._forced[match]
                    if is_sure[match] and not (number ^ numbers[match]) & local:
                        return actions[match]
            return network(record)

        return choose


def _bits(layout: Layout, names: Sequence[str]) -> int:
    """A mask for these features in a record that is read as one number."""
    mask = b''.join(bytes([255 * (f.name in names)]) * f.size for f in layout.header.features)
    return int.from_bytes(mask, 'little')
