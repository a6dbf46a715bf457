"""Finds the policy that `tune` starts or resumes from: the smallest that passes every test."""

import dataclasses
import math
from collections.abc import Sequence

from compiler_opt.errors import CompileError
from compiler_opt.llvm.sites import Site
from compiler_opt.policy.network import Policy
from compiler_opt.reward.enforcement import Unrepairable, leaving
from compiler_opt.search.acceptance import Acceptance, Fault

_MOST_CULPRITS = 8  # Each costs a bisection. With more, the policy is given up.


def best_of(policy: Policy, acceptance: Acceptance, title: str) -> Policy:
    """Tries the policy, its network alone, and LLVM's own choices. Each keeps the user's edits."""
    environment, name = acceptance.environment, acceptance.name
    builds = environment.builds
    best = environment.enforcer.informed(policy.echo().edited(policy.edits))
    least: tuple[float, ...] = builds.baselines[name].program.rank
    if policy.edits.pins:
        least = (math.inf,) if acceptance.fault(best) else builds.under(name, best).program.rank
    fresh = dataclasses.replace(policy.constraints, unsteered=frozenset(), not_outlined=frozenset())
    network = dataclasses.replace(policy, pins=policy.edits.pins, constraints=fresh, options=())
    found = _admitted(network, acceptance, f"{title}'s network" if policy.pins else title)
    candidates = [found]
    if policy.pins != network.pins or policy.options or policy.constraints.unsteered:
        candidates.append(_admitted(policy, acceptance, title, network_passes=bool(found)))
    for each in filter(None, candidates):
        if (size := builds.under(name, each).program.rank) < least:
            best, least = each, size
    return best


def _admitted(
    policy: Policy, acceptance: Acceptance, title: str, network_passes: bool = False
) -> Policy | None:
    """The policy without the parts that fail a test. None if those cannot be found."""
    environment = acceptance.environment
    for _ in range(_MOST_CULPRITS):
        try:
            policy = environment.enforcer.enforce(policy)
        except CompileError as error:
            fault: Fault | None = Fault(f'it does not build, as {error}', None)
        except Unrepairable as why:
            fault = Fault(str(why), acceptance.breaks_constraint)
        else:
            fault = acceptance.fault(policy)
        if not fault:
            return policy
        if network_passes and policy.pins != policy.edits.pins:
            policy, part = _without_a_pin(policy, acceptance, fault)
        elif not fault.test and (repaired := _without_a_function(policy, acceptance, fault)):
            policy, part = repaired
        else:
            break
        environment.terminal.warn(f'{title} is used without {part}, with which {fault.message}')
    assert fault is not None
    environment.terminal.warn(f'{title} is not used, and must not be shipped: {fault.message}')
    return None


def _without_a_pin(policy: Policy, acceptance: Acceptance, fault: Fault) -> tuple[Policy, str]:
    def with_only(sites: Sequence[Site]) -> Policy:
        chosen = {site: policy.pins[site] for site in sites}
        return dataclasses.replace(policy, pins=chosen | policy.edits.pins)

    sites = sorted(policy.pins.keys() - policy.edits.pins.keys(), key=str)
    site = sites.pop(acceptance.culprit(sites, with_only, fault))
    return with_only(sites), f'the pin `{site}`'


def _without_a_function(
    policy: Policy, acceptance: Acceptance, fault: Fault
) -> tuple[Policy, str] | None:
    """Finds one in which the network's choices do not compile, and leaves it to LLVM."""
    every = acceptance.environment.enforcer.deciding_functions(acceptance.name, policy)
    if not (names := sorted(every - policy.constraints.unsteered)):
        return None
    at = acceptance.culprit(names, lambda some: leaving(policy, {*names} - {*some}), fault)
    return leaving(policy, {names[at]}), f'its choices in {names[at]}'
