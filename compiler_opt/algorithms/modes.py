"""Measures every decision about a mode of the code generator. See plugin/modes.h.

A mode is chosen after all inlining, and changes its own function alone. So one compile tries it
on all of a module's functions, and no sample is left to chance, as it is in `probing`.
"""

import numpy as np

from compiler_opt.policy.network import Policy
from compiler_opt.policy.pins import Pin
from compiler_opt.policy.samples import Samples
from compiler_opt.rollout.compiler import Compiler

LEARNED = ('minsize', 'jump_tables')


def sweep(compiler: Compiler, policy: Policy) -> Samples | None:
    """For each decision: the answer that the policy does not give, and the bytes that it saves."""
    greedy = compiler.run(policy)
    advisor, before, found = greedy.advisor, greedy.costs, []
    if advisor.layout is None:
        return None
    decisions, others = advisor.layout.parse(advisor.records), 1 - np.array(advisor.actions)
    for mode in LEARNED:
        if not len(asked := np.flatnonzero(decisions[f'pass_{mode}'][:, 0])):
            continue
        sites = [advisor.contexts[index] for index in asked]
        pins = dict(zip(sites, map(Pin, others[asked].tolist()), strict=True))
        after = compiler.run(policy.pinned(pins)).costs
        functions = (site.partition(' ')[0] for site in sites)
        units = (before.aliases.get(function, function) for function in functions)
        gains = np.array([before.units.get(u, 0) - after.units.get(u, 0) for u in units], 'f')
        inputs = policy.encoder.encode(advisor.layout, decisions[asked])
        masks = np.ones((len(asked), 2), bool)
        found.append(Samples(inputs, masks, others[asked], 1 - others[asked], gains))
    return Samples.join(found) if found else None
