"""The plugin's decisions in one compile or link, reduced to what probing and the search need."""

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
    uncertainties: list[float]  # The network's probability of the other action. Empty in a trial.
    callees: Sequence[tuple[int, int]] = ()  # Each callee's size and calls. Empty in a trial.
    values: Sequence[float] = ()  # With critics: an upper bound on the bytes that a flip gains.
    overruled: Sequence[int] = ()  # 1 where the action would be another without its pin.
    features: Mapping[Site, Array] = {}  # In a trial: the network's features at each pinned site.
    met: Array | None = None  # Outside a trial: a sample of the encoded decisions.

    @classmethod
    def of(
        cls, advisor: Advisor, policy: Policy, trial: bool, critics: Critics | None = None
    ) -> 'Choices':
        if not (policy.problem.names_sites and advisor.layout and advisor.actions):
            return cls([], [], [], [], [])
        layout, uncertainties, callees, features, met = advisor.layout, [], [], {}, None
        values: list[float] = []
        decisions, sites = layout.parse(advisor.records), list(map(Site.parse, advisor.contexts))
        if trial:
            pinned = np.flatnonzero(advisor.pinned)
            table = layout.table(decisions[pinned], policy.encoder.features).astype(np.float32)
            features = {sites[at]: row for at, row in zip(pinned, table, strict=True)}
        else:
            inputs = policy.encoder.encode(layout, decisions)
            logits = policy.logits(inputs, layout.masks(decisions))
            is_asked = policy.problem.is_asked(decisions, policy.encoder.features)
            met = inputs[is_asked & ~np.array(advisor.idle, bool), 0]
            met = met[:: 1 + len(met) // _MOST_MET].astype(np.float16)
            odds = (logits[:, 1] - logits[:, 0]) * (2 * np.array(advisor.actions) - 1)
            uncertainties = (0.5 - np.tanh(odds / 2) / 2).round(3).tolist()
            if critics:
                overrules = advisor.llvm_actions() != advisor.actions
                values = (critics.flip_values(inputs[:, 0], overrules) * is_asked).round(2).tolist()
            callees = list(zip(*(decisions[name][:, 0].tolist() for name in FOR_PINS), strict=True))
        first_sizes = decisions['caller_first_size'][:, 0].tolist()
        columns = (
            sites,
            advisor.actions,
            advisor.pinned,
            first_sizes,
            uncertainties,
            callees,
            values,
            advisor.overruled,
        )
        # A trial needs only the calls. Otherwise, a pass that changed nothing is left out.
        unwanted = decisions['is_pass'][:, 0] if trial else np.array(advisor.idle) > advisor.pinned
        wanted = (unwanted == 0).tolist()
        return cls._make(
            [*(list(itertools.compress(each, wanted)) for each in columns), features, met]
        )
