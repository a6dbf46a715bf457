"""Tries many changes to one program in one build, and reads each off the functions it touches."""

import collections
import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from compiler_opt.algorithms.footprint import Footprint, local_names
from compiler_opt.llvm import sizes
from compiler_opt.policy.network import Policy
from compiler_opt.policy.pins import Edits, Pin
from compiler_opt.problems import call_graph, size
from compiler_opt.problems.base import Array, Probe, Trace
from compiler_opt.reward.builds import Build, Choices

_MOST_STEADIED, _LARGEST_GROUP = 20, 40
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
    copies: tuple[str, ...] = ()  # A callee that it inlines, which no other move may change.


class Reading(NamedTuple):
    """What a trial shows of one move."""

    gain: float | None  # In bytes. None if it ran together with another move.
    region: set[str]  # The functions that it touched.


def with_moves(policy: Policy, moves: Sequence[Move]) -> Policy:
    return policy.pinned({site: pin for move in moves for site, pin in move.pins.items()})


@dataclasses.dataclass
class Outline:
    """A program's decisions by function, and the bytes that each function takes in it."""

    calls: dict[str, dict[str, Site]]
    passes: dict[str, dict[str, Skip]]
    footprint: Footprint
    noise: float = 0  # The bytes by which a function may change through moves in others.
    may_grow_stack: bool = False
    edits: Edits = Edits()  # No move changes a decision that the user has made.
    # By a move's sites: the functions whose decisions the network was seen to change in its wake.
    wakes: dict[tuple[str, ...], frozenset[str]] = dataclasses.field(default_factory=dict)
    features: dict[str, Array] = dataclasses.field(default_factory=dict)  # As in `Choices`.
    split: set[str] = dataclasses.field(default_factory=set)  # Calls that modules decide both ways.

    @classmethod
    def of(
        cls,
        build: Build,
        policy: Policy,
        before: 'Outline | None' = None,
        may_grow_stack: bool = False,
    ) -> 'Outline':
        """A trial is given the outline from before it, so that both name functions alike."""
        local = before.footprint.local if before else local_names(build)
        footprint = Footprint.of(build, policy.problem, local)
        outline = cls(collections.defaultdict(dict), collections.defaultdict(dict), footprint)
        outline.may_grow_stack, outline.edits = may_grow_stack, policy.edits
        outline.noise = before.noise if before else _OUTLINER_NOISE * build.program.is_outlined
        for module, choices in build.choices(policy, trial=bool(before)):
            outline._note(module, choices)
        return outline

    def _note(self, module: str, choices: Choices) -> None:
        self.features |= choices.features
        doubts = choices.doubts or [_UNKNOWN_DOUBT] * len(choices.sites)
        rows = zip(choices.actions, choices.sizes, doubts, strict=True)
        for name, (action, first_size, doubt) in zip(choices.sites, rows, strict=True):
            function, _, phase, verb, subject = name.split(' ', 4)
            function = self.footprint.qualified(function, module)
            if verb == 'skip':
                kind = f'{"run" if action else "skip"} {subject} {phase}'
                exposure = (doubt + _LEAST_SKIP_DOUBT) ** 0.5 * first_size / _TYPICAL_SIZE
                if (promise := size.promise(subject, self.may_grow_stack)) and not self.edits.holds(
                    name
                ):
                    pin = Pin(1 - action, first_size)
                    self.passes[function][name] = Skip(name, kind, pin, exposure * promise)
            else:
                callee = self.footprint.qualified(subject.partition(' ')[0], module)
                if (seen := self.calls[function].get(name)) and seen.action != action:
                    self.split.add(name)
                self.calls[function][name] = Site(callee, action, first_size, doubt)

    def steadying_pins(self) -> dict[str, Pin]:
        """For the kept calls to each callee that has few. They change nothing by themselves.

        Without them, a move that inlines one call sways the network to inline the others, in
        functions where other moves are being tried.
        """
        copies = call_graph.copies_in(self.trace())
        by_callee: dict[str, dict[str, Pin]] = collections.defaultdict(dict)
        for function in filter(copies, self.calls):
            for name, site in self.calls[function].items():
                if not site.action and name not in self.split:
                    by_callee[site.subject][name] = Pin(0, site.size)
        few = (each for each in by_callee.values() if len(each) <= _MOST_STEADIED)
        return {name: pin for each in few for name, pin in each.items()}

    def trace(self) -> Trace:
        found = [(f, site) for f, sites in self.calls.items() for site in sites.values()]
        return Trace(
            [(function, site.subject) for function, site in found],
            [site.action for _, site in found],
            sizes.Costs(self.footprint.units, aliases=self.footprint.aliases),
        )

    def moves(self, best: Callable[[Sequence[Skip], int], Skip]) -> Iterator[Move]:
        """A build has room for one of a function's skips, and `best` picks that."""
        copies, by_callee = call_graph.copies_in(self.trace()), collections.defaultdict(list)
        units = self.footprint.units
        bytes_of = units | {name: units[unit] for name, unit in self.footprint.aliases.items()}

        @functools.cache
        def stamp_of(region: frozenset[str]) -> int:
            return round(math.fsum(filter(None, map(bytes_of.get, region))))

        for function, skips in self.passes.items():
            if skips and (region := copies(function)):
                name, kind, pin, exposure = best(list(skips.values()), stamp := stamp_of(region))
                yield Move(kind, {name: pin}, ((function, name),), region, exposure, stamp)
        for function, sites in self.calls.items():
            for name, site in sites.items() if copies(function) else ():
                if not self.edits.holds(name):
                    phase = name.split(' ', 3)[2]
                    by_callee[site.subject, site.action, phase].append((function, name, site))
        for (callee, action, phase), calls in by_callee.items():
            verb = 'keep' if action else 'inline'
            # The callee goes with the last call that is kept, and comes with the first.
            comes = bool(action) and callee not in copies(callee)
            groups = [calls] * (len(calls) <= _LARGEST_GROUP)
            groups += [[each] for each in calls if calls[1:] and not comes]
            for group in groups:
                region, *others = [copies(function) for function, _, _ in group]
                if comes or (group is calls and not action):
                    others.append(frozenset([callee]))
                region = region.union(*others) if others else region
                yield Move(
                    f'{verb} {"all" if group is calls else "one"} {phase}',
                    {name: Pin(1 - action, site.size) for _, name, site in group},
                    tuple((function, callee) for function, _, _ in group),
                    region,
                    math.sqrt(sum(site.doubt + _LEAST_DOUBT for _, _, site in group)),
                    stamp_of(region),
                    () if action else (callee,),
                )

    def room(self, move: Move) -> frozenset[str]:
        """What no other move of the same build may touch."""
        return move.region.union(self.wakes.get(tuple(move.pins), ()))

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
        aliases = self.footprint.aliases | after.footprint.aliases
        regions = call_graph.reach(before, after.trace(), probes)
        changes = list(self.footprint.changes(after.footprint, regions))
        claims = collections.Counter(unit for units, _ in changes for unit in units)
        readings = []
        for move, region, (units, gain) in zip(moves, regions, changes, strict=True):
            shared = {unit for unit in units if claims[unit] > 1}
            if shared - {aliases.get(f, f) for f in self.room(move)}:
                self.wakes[tuple(move.pins)] = frozenset(region | units)
            readings.append(Reading(None if shared else gain, region | units))
        return readings

    def adopt(self, after: 'Outline', move: Move, region: set[str]) -> None:
        """Takes these functions from a trial, which predicts the build that keeps the move."""
        for function in sorted(region):
            known = self.calls.pop(function, {})
            for name, site in after.calls.get(function, {}).items():
                self.calls[function][name] = site._replace(doubt=known.get(name, site).doubt)
        self.footprint.adopt(after.footprint, region)
        self.passes[move.calls[0][0]].pop(move.calls[0][1], None)
