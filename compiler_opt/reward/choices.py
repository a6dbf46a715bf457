"""The plugin's decisions in one compile or link, reduced to what probing and the search need."""

import array
import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from compiler_opt.llvm.sites import Site
from compiler_opt.policy.advisor import Advisor
from compiler_opt.policy.critics import Critics
from compiler_opt.policy.network import Policy
from compiler_opt.problems.base import Array
from compiler_opt.problems.size import FOR_PINS

_MOST_MET = 6000  # Encoded decisions that one compile or link sends back. It bounds the memory.


class Choices(NamedTuple):
    """The first eight fields are columns, with one item for each decision."""

    sites: list[Site]
    actions: list[int]
    pinned: list[int]
    sizes: list[int]  # The instructions of each one's function, for a pin.
    uncertainties: Sequence[float]  # The probability of the other action. Empty in a trial.
    callees: Sequence[tuple[int, int]] = ()  # Each callee's size and calls. Empty in a trial.
    values: Sequence[float] = ()  # With critics: an upper bound on the bytes that a flip gains.
    overruled: Sequence[int] = ()  # 1 where a pin changed the action.
    features: Mapping[Site, Array] = {}  # In a trial: the network's features at each pinned site.
    met: Array | None = None  # Outside a trial: a sample of the encoded decisions.

    @classmethod
    def of(
        cls, advisor: Advisor, policy: Policy, trial: bool, critics: Critics | None = None
    ) -> 'Choices':
        if not (policy.problem.names_sites and advisor.layout and advisor.actions):
            return cls([], [], [], [], [])
        layout, decisions = advisor.layout, advisor.layout.parse(advisor.records)
        idle, pinned = np.array(advisor.idle, bool), np.array(advisor.pinned, bool)
        # A trial needs only the calls. Otherwise, a pass that changed nothing is left out.
        wanted = decisions['is_pass'][:, 0] == 0 if trial else pinned | ~idle
        is_wanted, rows = wanted.tolist(), decisions[wanted]
        actions, pins, overruled = (
            list(itertools.compress(each, is_wanted))
            for each in (advisor.actions, advisor.pinned, advisor.overruled)
        )
        contexts = itertools.compress(advisor.contexts, is_wanted)
        sites, sizes = list(map(Site.parse, contexts)), rows['caller_first_size'][:, 0].tolist()
        found = cls(sites, actions, pins, sizes, [], overruled=overruled)
        if trial:
            table = layout.table(decisions[pinned], policy.encoder.features).astype(np.float32)
            tried = map(Site.parse, itertools.compress(advisor.contexts, advisor.pinned))
            return found._replace(features=dict(zip(tried, table, strict=True)))
        if not sites:
            return found
        inputs = policy.encoder.encode(layout, rows)
        logits = policy.logits(inputs, layout.masks(rows))
        is_asked = policy.problem.is_asked(rows, policy.encoder.features)
        met = inputs[is_asked & ~idle[wanted], 0]
        odds = (logits[:, 1] - logits[:, 0]) * (2 * np.array(actions) - 1)
        if critics:
            overrules = advisor.llvm_actions()[wanted] != actions
            values = (critics.flip_values(inputs[:, 0], overrules) * is_asked).round(2)
            found = found._replace(values=array.array('d', values.tolist()))
        # A large program has a million decisions, so equal values are stored once.
        shared: dict[tuple[int, int], tuple[int, int]] = {}
        pairs = zip(*(rows[name][:, 0].tolist() for name in FOR_PINS), strict=True)
        return found._replace(
            uncertainties=array.array('d', (0.5 - np.tanh(odds / 2) / 2).round(3).tolist()),
            callees=[shared.setdefault(each, each) for each in pairs],
            met=met[:: 1 + len(met) // _MOST_MET].astype(np.float16),
        )
