"""Chooses each source's compiler, for firmware that keeps its own link.

A policy lists the sources that clang builds. With none, the image is the user's own, so a valid
choice always exists and the best is never larger. The search itself keeps every possible source
with clang, since one that loses at first may win once it is tuned.
"""

import collections
import dataclasses
from collections.abc import Callable, Iterable

from compiler_opt.llvm.image import base_name
from compiler_opt.policy.network import Policy
from compiler_opt.reward.builds import Builds
from compiler_opt.reward.parts import Build
from compiler_opt.system import bisection, interrupts

# The most sources that are returned to GCC one by one. Each costs a link, which is slow under LTO.
_MOST_TRIED, _MOST_TRIED_WITH_LTO = 48, 6


def with_sources(policy: Policy, names: Iterable[str] | None) -> Policy:
    chosen = None if names is None else frozenset(names)
    return policy.constrained(dataclasses.replace(policy.constraints, clang_sources=chosen))


def passing(policy: Policy, passes: Callable[[Policy], bool]) -> Policy:
    """For a policy that fails a test, a copy that keeps as many sources with clang as pass."""
    names = sorted(policy.constraints.clang_sources or ())
    kept, _ = bisection.sift(names, lambda some: passes(with_sources(policy, some)))
    return with_sources(policy, kept)


def _estimated_losses(own: Build, build: Build) -> dict[str, int]:
    """By source that clang built: the bytes by which its functions have grown."""
    growth = collections.Counter[str]()
    for name, was, now in own.program.changes(build.program):
        growth[base_name(name)] += now - was
    defined = {
        module.source_name: {
            base_name(note.function) for note in part.notes if note.kind == 'defines'
        }
        for module, part in build.parts.items()
    }
    return {name: sum(growth[each] for each in functions) for name, functions in defined.items()}


def smallest(policy: Policy, builds: Builds, name: str, passes: Callable[[Policy], bool]) -> Policy:
    """Gives back to the build's own compiler the sources that it makes smaller."""
    if not (names := policy.constraints.clang_sources):
        return policy
    build, own, link = builds.under(name, policy), builds.baselines[name], builds.corpora[name].link
    losses, best, least = _estimated_losses(own, build), policy, build.rank
    ranked = sorted(names, key=lambda each: (-losses.get(each, 0), each))
    losers = {each for each in names if losses.get(each, 0) > 0}
    is_slow = bool(link and (link.is_lto or (link.own and link.own.plugin)))
    singles = ranked[: _MOST_TRIED_WITH_LTO if is_slow else _MOST_TRIED]
    for toggled in (losers, *({each} for each in singles)):
        interrupts.check()
        other = with_sources(policy, (best.constraints.clang_sources or frozenset()) ^ toggled)
        if (made := builds.attempt(name, other)) and made.rank < least and passes(other):
            best, least = other, made.rank
    return best if least < own.rank else with_sources(policy, ())
