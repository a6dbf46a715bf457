"""Converts between the pins that the search builds with and the pins that are saved.

The search pins one call at a time. After an edit to the code, only some of a callee's pins might
apply, which would inline the callee without removing it. So one pin is saved for all its calls.
A skip's gain depends on the function's other skips, so those are pinned too.
"""

import collections
import dataclasses
from collections.abc import Iterator, Sequence

from compiler_opt.llvm.sites import Site, Verb
from compiler_opt.policy.network import Policy
from compiler_opt.policy.pins import Pin
from compiler_opt.reward.choices import Choices
from compiler_opt.reward.parts import Build

# Other skips are pinned in functions of over this many instructions, where the network gives the
# other action at least this chance. Pinning all of them takes several times the lines.
_LARGE_FUNCTION, _LEAST_UNCERTAINTY = 200, 0.2


def by_site(policy: Policy, build: Build) -> Policy:
    """Replaces each pin for all calls to a callee by a pin for each of the build's calls."""
    pins = {site: pin for site, pin in policy.pins.items() if site != site.every_call}
    for each in _choices(build):
        for site, action, size in zip(each.sites, each.actions, each.sizes, strict=True):
            if site.every_call in policy.pins:
                pins.setdefault(site, Pin(action, size))
    return dataclasses.replace(policy, pins=pins)


def repeating(policy: Policy, build: Build) -> Policy:
    """Pins every decision of the build, so that the policy's network need not be the build's."""
    seen: dict[Site, dict[int, Pin]] = collections.defaultdict(dict)
    for each in _choices(build):
        for site, action, size in zip(each.sites, each.actions, each.sizes, strict=True):
            seen[site][action] = Pin(action, size)
    # The copies of a function in several modules may have gone different ways.
    pins = {site: pin for site, ways in seen.items() for pin in ways.values() if len(ways) == 1}
    return policy.pinned(pins).edited(policy.edits)


def fewer(policy: Policy, build: Build) -> Iterator[Policy]:
    """Policies that should give the same build. The first has pins that should outlast an edit.

    Only the pins that overrule the network are needed.
    """
    choices = _choices(build)
    needed = {
        site: policy.pins.get(site) or Pin(action, size)
        for each in choices
        for site, action, size, overruled in zip(
            each.sites, each.actions, each.sizes, each.overruled, strict=True
        )
        if overruled
    }
    for pins in (by_callee(with_other_skips(needed, choices), choices), needed):
        yield dataclasses.replace(policy, pins=pins).edited(policy.edits)


def with_other_skips(pins: dict[Site, Pin], choices: Sequence[Choices]) -> dict[Site, Pin]:
    """In a large function with a pinned skip, also pins the passes that an edit might flip."""
    skips = collections.defaultdict(list)
    for each in choices:
        for site, action, size, doubt in zip(
            each.sites, each.actions, each.sizes, each.uncertainties, strict=True
        ):
            if size > _LARGE_FUNCTION and site.verb is Verb.SKIP:
                skips[site.function, site.file, site.phase].append((site, Pin(action, size), doubt))
    others: dict[Site, Pin] = {}
    for seen in skips.values():
        sites = {site for site, *_ in seen}
        if len(sites) == len(seen) and not pins.keys().isdisjoint(sites):
            others |= {site: pin for site, pin, doubt in seen if doubt >= _LEAST_UNCERTAINTY}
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
