"""Converts between the pins that the search builds with and the pins that are saved.

The search pins one call at a time. After an edit to the code, only some of a callee's pins might
apply, which would inline the callee without removing it. So one pin is saved for all its calls.
A skip's gain depends on the function's other skips, so those are pinned too.
"""

import collections
import dataclasses
from collections.abc import Container, Sequence

from compiler_opt.llvm.sites import Site, Verb
from compiler_opt.policy.network import Policy
from compiler_opt.policy.pins import Pin
from compiler_opt.problems.size import pass_prior
from compiler_opt.reward.choices import Choices
from compiler_opt.reward.parts import Build

# Other skips are pinned in functions of over this many instructions, for passes with at least this
# prior. In the `pins` benchmark, pinning all of them kept little more, in several times the lines.
_LARGE_FUNCTION, _LEAST_PRIOR = 200, 0.12


def by_site(policy: Policy, build: Build) -> Policy:
    """Replaces each pin for all calls to a callee by a pin for each of the build's calls."""
    pins = {site: pin for site, pin in policy.pins.items() if site != site.every_call}
    for each in _choices(build):
        for site, action, size in zip(each.sites, each.actions, each.sizes, strict=True):
            if site.every_call in policy.pins:
                pins.setdefault(site, Pin(action, size))
    return dataclasses.replace(policy, pins=pins)


def lasting(policy: Policy, chosen: Container[Site], build: Build) -> Policy:
    """A policy that should give the same build, with pins that should outlast an edit.

    Pins that the build did not use are dropped, and so are stabilising pins that change nothing.
    """
    choices = _choices(build)
    needed = {
        site: policy.pins[site]
        for each in choices
        for site, pinned, overruled in zip(each.sites, each.pinned, each.overruled, strict=True)
        if pinned and (site in chosen or overruled)
    }
    return dataclasses.replace(policy, pins=by_callee(with_other_skips(needed, choices), choices))


def with_other_skips(pins: dict[Site, Pin], choices: Sequence[Choices]) -> dict[Site, Pin]:
    """In a large function with a pinned skip, also pins the passes that matter, as they went."""
    skips = collections.defaultdict(list)
    for each in choices:
        for site, action, size in zip(each.sites, each.actions, each.sizes, strict=True):
            if size > _LARGE_FUNCTION and site.verb is Verb.SKIP:
                skips[site.function, site.file, site.phase].append((site, Pin(action, size)))
    others: dict[Site, Pin] = {}
    for seen in skips.values():
        sites = {site for site, _ in seen}
        # The copies of a function in several modules may have gone different ways.
        if len(sites) == len(seen) and not pins.keys().isdisjoint(sites):
            others |= {site: pin for site, pin in seen if pass_prior(site) >= _LEAST_PRIOR}
    return others | pins


def by_callee(pins: dict[Site, Pin], choices: Sequence[Choices]) -> dict[Site, Pin]:
    """Where every call to a callee went the same way, one pin takes the place of theirs."""
    pinned, calls = {site.every_call for site in pins}, collections.defaultdict(list)
    for each in choices:
        for site, action, callee in zip(each.sites, each.actions, each.callees, strict=True):
            if (wildcard := site.every_call) and wildcard in pinned:
                calls[wildcard].append(Pin(action, *callee))
    shared = {}
    for wildcard, seen in calls.items():
        pin = max(seen, key=lambda each: each.calls)
        # Local functions of several files may share a name.
        if all(each.action == pin.action and pin.fits(each.size) for each in seen):
            shared[wildcard] = pin
    return shared | {site: pin for site, pin in pins.items() if site.every_call not in shared}


def _choices(build: Build) -> list[Choices]:
    return [each for _, each in build.choices()]
