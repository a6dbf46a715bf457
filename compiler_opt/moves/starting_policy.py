"""Finds the policy that a run starts or resumes from: the smallest that passes every test."""

import dataclasses
from collections.abc import Sequence

from compiler_opt.errors import CompileError
from compiler_opt.llvm.sites import Site
from compiler_opt.moves.acceptance import FAILS, Acceptance
from compiler_opt.policy.network import Policy
from compiler_opt.reward import source_choice
from compiler_opt.reward.enforcement import Unrepairable, leaving
from compiler_opt.system import bisection

_MOST_SIFTS = 12  # Builds that look for the pins of a warmstart that still pay.


def best_of(policy: Policy, acceptance: Acceptance, title: str) -> Policy:
    """Tries the policy, its network alone, and LLVM's own choices. Each keeps the user's edits."""
    best = acceptance.enforcer.informed(policy.echo().edited(policy.edits))
    least, link = (
        acceptance.builds.baselines[acceptance.name].rank,
        acceptance.builds.corpora[acceptance.name].link,
    )
    if link and link.own:  # Plain clang may differ from the build's own compiler, and fail a test.
        best = _enforced(
            source_choice.with_sources(best, policy.constraints.clang_sources), acceptance
        )[0]
        if acceptance.fault(best):
            best = source_choice.passing(best, lambda each: not acceptance.fault(each))
        policy = source_choice.with_sources(policy, best.constraints.clang_sources)
    if policy.edits.pins or (link and (link.own or link.built_by)):
        least = FAILS if acceptance.fault(best) else acceptance.rank(best)
    fresh = dataclasses.replace(policy.constraints, unsteered=frozenset(), not_outlined=frozenset())
    network = dataclasses.replace(policy, pins=policy.edits.pins, constraints=fresh, options=())
    found = _admitted(network, acceptance, f"{title}'s network" if policy.pins else title)
    candidates = [found]
    if policy.pins != network.pins or policy.options or policy.constraints.unsteered:
        whole = _admitted(policy, acceptance, title, network_passes=bool(found))
        if found and whole and whole.pins and acceptance.rank(whole) > acceptance.rank(found):
            whole = _paying_pins(whole, acceptance)
        candidates.append(whole)
    for each in filter(None, candidates):
        if (rank := acceptance.rank(each)) < least:
            best, least = each, rank
    return best


def _with_only(policy: Policy, sites: Sequence[Site]) -> Policy:
    return dataclasses.replace(policy, pins={s: policy.pins[s] for s in sites} | policy.edits.pins)


def _own_sites(policy: Policy) -> list[Site]:
    return sorted(policy.pins.keys() - policy.edits.pins.keys(), key=str)


def _paying_pins(policy: Policy, acceptance: Acceptance) -> Policy | None:
    """The pins that still save bytes, on changed code where all of them together do not."""
    shrinks = bisection.improving(lambda some: acceptance.rank(_with_only(policy, some)))
    policy = _with_only(policy, bisection.sift(_own_sites(policy), shrinks, _MOST_SIFTS)[0])
    return None if acceptance.fault(policy) else policy


def _enforced(policy: Policy, acceptance: Acceptance) -> tuple[Policy, str | None]:
    try:
        policy = acceptance.enforcer.enforce(policy)
    except (CompileError, Unrepairable):
        policy = acceptance.enforcer.informed(policy)
    return policy, acceptance.fault(policy)


def _admitted(
    policy: Policy, acceptance: Acceptance, title: str, network_passes: bool = False
) -> Policy | None:
    """The policy without the parts that fail a test. None if those cannot be found."""
    whole, fault = _enforced(policy, acceptance)
    if not fault:
        return whole
    parts: list[str] = []
    if network_passes and (sites := _own_sites(whole)):
        kept, culprits = acceptance.sift(sites, lambda some: _with_only(whole, some))
        policy, parts = _with_only(whole, kept), [f'the pin `{site}`' for site in culprits]
    elif not acceptance.builds.attempt(acceptance.name, whole):
        names = acceptance.enforcer.deciding_functions(acceptance.name, whole)

        def builds(some: Sequence[str]) -> bool:
            return bool(acceptance.builds.attempt(acceptance.name, leaving(whole, names - {*some})))

        steered, failing = bisection.sift(sorted(names), builds)
        policy, parts = leaving(whole, names - {*steered}), [f'its choices in {n}' for n in failing]
    if parts and not (repaired := _enforced(policy, acceptance))[1]:
        for part in parts:
            acceptance.terminal.warn(f'{title} is used without {part}, with which {fault}')
        return repaired[0]
    acceptance.terminal.warn(f'{title} is not used, and must not be shipped: {fault}')
    return None
