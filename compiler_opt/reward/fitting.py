"""Fits a saved policy to one program's link, with no search, for `evaluate` and `bundle`."""

import dataclasses

from compiler_opt.errors import CompileError
from compiler_opt.policy.network import Policy
from compiler_opt.reward import source_choice
from compiler_opt.reward.builds import Builds
from compiler_opt.reward.enforcement import Enforcer, Unrepairable
from compiler_opt.system import terminal


def as_it_ships(policy: Policy, name: str, builds: Builds, enforcer: Enforcer) -> Policy:
    """A build on bare metal applies only a fitted policy. Any other policy is returned as it is."""
    corpus = builds.corpora[name]
    if policy.is_fitted and corpus.own and policy.constraints.clang_sources is None:
        return source_choice.with_sources(policy, ())  # It was fitted to a link by lld.
    if policy.is_fitted or not (
        corpus.needs_fitting and corpus.link and policy.problem.names_sites
    ):
        return policy
    return _repaired(policy, name, builds, enforcer)


def fitted(policy: Policy, name: str, builds: Builds, enforcer: Enforcer) -> Policy:
    """A policy that obeys the constraints. It gives the bytes of `as_it_ships` if those obey."""
    if builds.corpora[name].own and not policy.constraints.clang_sources:
        policy = policy.reopened()
    policy = as_it_ships(policy, name, builds, enforcer)
    build = builds.attempt(name, policy)
    given, wanted = policy.constraints, enforcer.informed(policy, [name]).constraints
    is_outdated = given.is_checked and not given.protected >= wanted.protected
    if not build or is_outdated or enforcer.violations(name, policy, build):
        return _repaired(policy, name, builds, enforcer)
    return policy.constrained(dataclasses.replace(given, sources=given.sources or wanted.sources))


def _repaired(policy: Policy, name: str, builds: Builds, enforcer: Enforcer) -> Policy:
    try:
        policy = enforcer.enforce(policy.reopened(), [name])
        policy = source_choice.smallest(policy, builds, name, lambda p: enforcer.obeys(p, [name]))
    except (Unrepairable, CompileError) as why:
        terminal.complain(
            'warning',
            f'the policy cannot be fitted to {name} ({why}), so all of it is left to LLVM; '
            'run `compiler-opt tune` on this corpus',
        )
        policy = enforcer.informed(policy.echo(), [name])
    return dataclasses.replace(policy, is_fitted=True)
