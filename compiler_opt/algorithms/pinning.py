"""Turns the pins that a search built with into those that are saved, and back.

A search pins one call at a time. But once the code has changed, some of a callee's pins would apply
without the rest, and inline it without removing it. So one pin is saved for all of its calls.
Likewise a skip paid only beside its function's other skips, so those are saved with it.
"""

import collections
import dataclasses
from collections.abc import Container, Sequence

from compiler_opt.policy.network import Policy
from compiler_opt.policy.pins import Pin, every_call
from compiler_opt.problems.size import promise
from compiler_opt.reward.builds import Build, Choices

_EVEN = 0.49  # Of a doubt, less what rounding may change.
# To pin every skip of every tuned function keeps little more, in several times the lines.
_LARGE_FUNCTION, _PROMISING = 200, 0.12  # Instructions; a `promise`.


def by_site(policy: Policy, build: Build) -> Policy:
    """With each of the build's calls pinned by itself, where a pin stood for all of them."""
    pins = {site: pin for site, pin in policy.pins.items() if site != every_call(site)}
    for each in _choices(policy, build):
        for site, action, size in zip(each.sites, each.actions, each.sizes, strict=True):
            if every_call(site) in policy.pins:
                pins.setdefault(site, Pin(action, size))
    return dataclasses.replace(policy, pins=pins)


def lasting(policy: Policy, chosen: Container[str], build: Build) -> Policy:
    """A policy that gives the same build, with pins that should outlast an edit.

    One that the build did not take goes. So does one that only steadied it, if the network agrees.
    """
    choices = _choices(policy, build)
    needed = {
        site: policy.pins[site]
        for each in choices
        for site, pinned, doubt in zip(each.sites, each.pinned, each.doubts, strict=True)
        if pinned and (site in chosen or doubt > _EVEN)
    }
    return dataclasses.replace(policy, pins=by_callee(with_other_skips(needed, choices), choices))


def with_other_skips(pins: dict[str, Pin], choices: Sequence[Choices]) -> dict[str, Pin]:
    """In a large function with a pinned skip, the passes that matter are pinned as they went."""
    skips = collections.defaultdict(list)
    for each in choices:
        for site, action, size in zip(each.sites, each.actions, each.sizes, strict=True):
            if size > _LARGE_FUNCTION and not every_call(site):
                *function, _, run = site.split(' ', 4)
                skips[tuple(function)].append((site, promise(run), Pin(action, size)))
    others: dict[str, Pin] = {}
    for seen in skips.values():
        sites = {site for site, _, _ in seen}
        # The copies of a function in several modules may have gone different ways.
        if len(sites) == len(seen) and not pins.keys().isdisjoint(sites):
            others |= {site: pin for site, worth, pin in seen if worth >= _PROMISING}
    return others | pins


def by_callee(pins: dict[str, Pin], choices: Sequence[Choices]) -> dict[str, Pin]:
    """Where every call to a callee went the same way, one pin takes the place of theirs."""
    pinned, calls = set(map(every_call, pins)), collections.defaultdict(list)
    for each in choices:
        for site, action, callee in zip(each.sites, each.actions, each.callees, strict=True):
            if (name := every_call(site)) and name in pinned:
                calls[name].append(Pin(action, *callee))
    shared = {}
    for name, seen in calls.items():
        pin = max(seen, key=lambda each: each.calls)
        # Local functions of several files may share a name.
        if all(each.action == pin.action and pin.fits(each.size) for each in seen):
            shared[name] = pin
    return shared | {site: pin for site, pin in pins.items() if every_call(site) not in shared}


def _choices(policy: Policy, build: Build) -> list[Choices]:
    return [each for _, each in build.choices(policy, trial=False)]
