"""Tries many changes to one program in one build, and reads each off the functions it touches."""

import collections
import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from compiler_opt.llvm import shipping, sizes
from compiler_opt.policy.network import Policy
from compiler_opt.policy.pins import Pin
from compiler_opt.problems import call_graph, size
from compiler_opt.problems.base import Array, Probe, Trace
from compiler_opt.reward.builds import Build, Choices

_FEW_CALLS, _LARGEST_GROUP = 5, 40
_UNKNOWN_DOUBT, _LEAST_DOUBT, _LEAST_SKIP_DOUBT = 0.2, 0.02, 0.2
_OUTLINER_NOISE = 3
_TYPICAL_SIZE = 100  # Instructions.


class Site(NamedTuple):
    """A call's decision as a build made it."""

    subject: str  # The callee.
    action: int
    size: int  # Of its function, for a pin.
    doubt: float


class Skip(NamedTuple):
    """A pass's decision, as the move that would change it."""

    name: str
    kind: str
    pin: Pin
    exposure: float


class Move(NamedTuple):
    """Decisions that are changed together."""

    kind: str  # 'skip PASS N', 'run PASS N', or one of four for calls; then the phase.
    pins: dict[str, Pin]
    calls: tuple[tuple[str, str], ...]  # Each decision's function and subject.
    region: frozenset[str]
    exposure: float  # How much there may be to gain, against other moves of its kind.
    stamp: int  # Its region's bytes. While they are the same, so would its result be.
    # A callee that it inlines or keeps. No move may change one that it copies, and none may touch
    # one that it holds: with few calls left, a change to one sways the network at the others.
    copies: tuple[str, ...] = ()
    holds: tuple[str, ...] = ()


class Reading(NamedTuple):
    """What a trial shows of one move."""

    gain: float | None  # In bytes. None if it ran together with another move.
    region: set[str]  # The functions that it touched.


def with_moves(policy: Policy, moves: Sequence[Move]) -> Policy:
    return policy.pinned({site: pin for move in moves for site, pin in move.pins.items()})


def _local_names(build: Build) -> frozenset[str]:
    """None under LTO, where a function's code is not in its own module's object."""
    names: set[str] = set()
    for part in () if build.linked.lto_objects else build.parts.values():
        sites = (site.split(' ', 2) for site in (part.choices.sites if part.choices else ()))
        names |= part.judged.costs.local | {function for function, file, _ in sites if file != '-'}
    return frozenset(names)


@dataclasses.dataclass
class Outline:
    """A program's decisions by function, and the bytes that each function takes in it."""

    calls: dict[str, dict[str, Site]]
    passes: dict[str, dict[str, Skip]]
    units: dict[str, float]
    aliases: dict[str, str]
    local: frozenset[str]  # Names that each module has for itself, as of C's `static` functions.
    noise: float = 0  # The bytes by which a function may change through moves in others.
    # By a move's sites: the functions whose decisions the network was seen to change in its wake.
    wakes: dict[tuple[str, ...], frozenset[str]] = dataclasses.field(default_factory=dict)
    features: dict[str, Array] = dataclasses.field(default_factory=dict)  # As in `Choices`.

    @classmethod
    def of(cls, build: Build, policy: Policy, before: 'Outline | None' = None) -> 'Outline':
        """A trial is given the outline from before it, so that both name functions alike."""
        local = before.local if before else _local_names(build)
        outline = cls(collections.defaultdict(dict), collections.defaultdict(dict), {}, {}, local)
        outline.noise = before.noise if before else _OUTLINER_NOISE * build.program.is_outlined
        for module, choices in build.choices(policy, trial=bool(before)):
            outline._note(module, choices)
        costs = [(module.name, part.judged.costs) for module, part in build.parts.items()]
        costs += [('', policy.problem.costs(each, b'')) for each in build.linked.lto_objects]
        outline._weigh(costs, build.program)
        return outline

    def _qualified(self, function: str, module: str) -> str:
        return f'{function} {module}' if function in self.local else function

    def _note(self, module: str, choices: Choices) -> None:
        self.features |= choices.features
        doubts = choices.doubts or [_UNKNOWN_DOUBT] * len(choices.sites)
        rows = zip(choices.actions, choices.sizes, doubts, strict=True)
        for name, (action, first_size, doubt) in zip(choices.sites, rows, strict=True):
            function, _, phase, verb, subject = name.split(' ', 4)
            function = self._qualified(function, module)
            if verb == 'skip':
                kind = f'{"run" if action else "skip"} {subject} {phase}'
                exposure = (doubt + _LEAST_SKIP_DOUBT) ** 0.5 * first_size / _TYPICAL_SIZE
                exposure *= size.promise(subject)
                pin = Pin(1 - action, first_size)
                self.passes[function][name] = Skip(name, kind, pin, exposure)
            else:
                callee = self._qualified(subject.partition(' ')[0], module)
                self.calls[function][name] = Site(callee, action, first_size, doubt)

    def _weigh(self, objects: Sequence[tuple[str, sizes.Costs]], program: sizes.Program) -> None:
        """The linker keeps the first copy of a COMDAT."""
        addresses: dict[str, int] = {}
        kept = []
        for module, costs in objects:
            for name, unit in costs.aliases.items():
                self.aliases[self._qualified(name, module)] = self._qualified(unit, module)
            for unit, at in shipping.unit_addresses(costs, program.addresses).items():
                if unit in costs.units and not (unit in costs.shared and unit in addresses):
                    kept.append((module, unit, costs.units[unit]))
                    addresses[unit] = at
        copies = shipping.folds(addresses)
        for module, unit, cost in kept:
            name = self._qualified(unit, module)
            self.units[name] = self.units.get(name, 0) + cost / copies[unit]
        self.aliases = {name: unit for name, unit in self.aliases.items() if unit in self.units}

    def trace(self) -> Trace:
        found = [(f, site) for f, sites in self.calls.items() for site in sites.values()]
        return Trace(
            [(function, site.subject) for function, site in found],
            [site.action for _, site in found],
            sizes.Costs(self.units, aliases=self.aliases),
        )

    def moves(self, best: Callable[[Sequence[Skip], int], Skip]) -> Iterator[Move]:
        """A build has room for one of a function's skips, and `best` picks that."""
        copies, by_callee = call_graph.copies_in(self.trace()), collections.defaultdict(list)
        bytes_of = self.units | {name: self.units[unit] for name, unit in self.aliases.items()}

        @functools.cache
        def stamp_of(region: frozenset[str]) -> int:
            return round(math.fsum(filter(None, map(bytes_of.get, region))))

        for function, skips in self.passes.items():
            if skips and (region := copies(function)):
                name, kind, pin, exposure = best(list(skips.values()), stamp := stamp_of(region))
                yield Move(kind, {name: pin}, ((function, name),), region, exposure, stamp)
        for function, sites in self.calls.items():
            for name, site in sites.items() if copies(function) else ():
                phase = name.split(' ', 3)[2]
                by_callee[site.subject, site.action, phase].append((function, name, site))
        for (callee, action, phase), calls in by_callee.items():
            verb = 'keep' if action else 'inline'
            groups = [calls] * (len(calls) <= _LARGEST_GROUP) + [[c] for c in calls if calls[1:]]
            for group in groups:
                # The callee goes with the last call that is kept, and comes with the first.
                decides = not copies(callee) >= {callee} if action else group is calls
                region, *others = [copies(function) for function, _, _ in group]
                if others or decides:
                    region = region.union([callee] * decides, *others)
                yield Move(
                    f'{verb} {"all" if group is calls else "one"} {phase}',
                    {name: Pin(1 - action, site.size) for _, name, site in group},
                    tuple((function, callee) for function, _, _ in group),
                    region,
                    math.sqrt(sum(site.doubt + _LEAST_DOUBT for _, _, site in group)),
                    stamp_of(region),
                    () if action else (callee,),
                    (callee,) * (len(calls) <= _FEW_CALLS),
                )

    def room(self, move: Move) -> frozenset[str]:
        """What no other move of the same build may touch."""
        return move.region.union(self.wakes.get(tuple(move.pins), ()), move.holds)

    def independent(self, moves: Iterable[Move]) -> list[Move]:
        """Takes each move that has room beside those taken before it."""
        taken, copied, chosen = set[str](), set[str](), []
        for move in moves:
            if not (taken.isdisjoint(move.region) and taken.isdisjoint(move.copies)):
                continue
            if taken.isdisjoint(room := self.room(move)) and copied.isdisjoint(room):
                taken |= room
                copied.update(move.copies)
                chosen.append(move)
        return chosen

    def read(self, after: 'Outline', moves: Sequence[Move]) -> list[Reading]:
        """Also notes the wake of a move that ran into another, so that it gets more room."""
        before, probes = self.trace(), []
        for move in moves:  # As calls that are not inlined, they add no edge.
            first = len(before.sites)
            before.sites.extend(move.calls)
            before.actions.extend([0] * len(move.calls))
            probes.append(Probe(tuple(range(first, len(before.sites))), move.region))
        aliases, old, new = self.aliases | after.aliases, self.units, after.units
        regions = call_graph.reach(before, after.trace(), probes)
        changed = [
            {unit for f in region if old.get(unit := aliases.get(f, f), 0) != new.get(unit, 0)}
            for region in regions
        ]
        claims = collections.Counter(unit for units in changed for unit in units)
        readings = []
        for move, region, units in zip(moves, regions, changed, strict=True):
            shared = {unit for unit in units if claims[unit] > 1}
            if shared - {aliases.get(f, f) for f in self.room(move)}:
                self.wakes[tuple(move.pins)] = frozenset(region | units)
            gain = sum(old.get(unit, 0) - new.get(unit, 0) for unit in sorted(units))
            readings.append(Reading(None if shared else gain, region | units))
        return readings

    def adopt(self, after: 'Outline', move: Move, region: set[str]) -> None:
        """Takes these functions from a trial, which predicts the build that keeps the move."""
        for function in sorted(region):
            known = self.calls.pop(function, {})
            for name, site in after.calls.get(function, {}).items():
                self.calls[function][name] = site._replace(doubt=known.get(name, site).doubt)
            if function in after.units:
                self.units[function] = after.units[function]
            else:
                self.units.pop(function, None)
        self.aliases = {a: u for a, u in (self.aliases | after.aliases).items() if u in self.units}
        self.passes[move.calls[0][0]].pop(move.calls[0][1], None)
