"""Probes a whole program: lists the moves that can be tried, and measures each in a shared build.

A move flips one run of a pass, one call, or all the calls to one callee.

    before = ProgramMap.of(build, policy)
    moves = before.independent(before.call_moves())
    trial = with_moves(policy, moves)
    gains = before.read(ProgramMap.of(build_under(trial), trial, before), moves)
"""

import collections
import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from compiler_opt.llvm import sizes
from compiler_opt.llvm.sites import Phase, Site, Verb
from compiler_opt.moves import engine
from compiler_opt.moves.footprint import Footprint, local_names
from compiler_opt.policy.network import Policy
from compiler_opt.policy.pins import Edits, Pin
from compiler_opt.problems import call_graph, size
from compiler_opt.problems.base import Array, Probe, Trace
from compiler_opt.reward.choices import Choices
from compiler_opt.reward.parts import Build

# These were set by hand, on the programs that docs/benchmarks.md names under Tuning.
_MOST_STABILISED = 20  # A callee with more kept calls than this gets no stabilising pins.
_LARGEST_GROUP = 40  # A move flips at most this many calls.
_UNKNOWN_UNCERTAINTY = 0.2  # For a call that first appears in a trial, where no network is run.
_CALL_FLOOR, _PASS_FLOOR = 0.02, 0.2  # Added to an uncertainty, so that sure choices are tried too.
_OUTLINER_NOISE = 3  # The bytes that the machine outliner typically moves between functions.
_TYPICAL_SIZE = 400  # A pass's move has weight 1 in a function of this many instructions.

_WORDS = {Verb.INLINE: ('keep', 'inline'), Verb.SKIP: ('run', 'skip'), Verb.ADD: ('omit', 'add')}
# In bytes. A flip that the critics value at this has weight 1.
_TYPICAL_PASS_VALUE, _TYPICAL_CALL_VALUE = 10, 40
ALL_CALLS, ONE_CALL = 'all', 'one'


class Kind(NamedTuple):
    """A class of moves that are expected to gain alike."""

    verb: Verb
    action: int  # The one that the move sets.
    subject: str  # A pass and its run, `ALL_CALLS` or `ONE_CALL`.
    phase: Phase

    @property
    def word(self) -> str:
        return _WORDS[self.verb][bool(self.action)]

    @property
    def is_call(self) -> bool:
        return self.verb is Verb.INLINE

    @property
    def title(self) -> str:
        """What the report calls it, such as `skip gvn` or `inline calls`."""
        name = self.subject.partition(' ')[0].removeprefix('add_')
        return f'{self.word} {"calls" if self.is_call else name}'

    def __str__(self) -> str:
        return ' '.join([self.word, self.subject, self.phase])


class Call(NamedTuple):
    """An inlining decision, as a build made it."""

    callee: str
    action: int
    size: int  # The caller's instructions, for a pin.
    uncertainty: float  # The network's probability of the other action.
    value: float = 0  # The critics' upper bound on a flip's gain, if there are critics.


class PassFlip(NamedTuple):
    """The change of one run of a pass. It becomes a move if it is picked for its function."""

    site: Site
    kind: Kind
    pin: Pin
    weight: float


class Move(NamedTuple):
    """Decisions that are flipped together."""

    kind: Kind
    pins: dict[Site, Pin]
    edges: tuple[tuple[str, str], ...]  # Each decision's function and subject.
    region: frozenset[str]  # The functions whose bytes it should change.
    weight: float  # Its expected gain, relative to other moves of its kind.
    # While the region's size is unchanged, trying the move again would show nothing new.
    region_bytes: int
    copies: tuple[str, ...] = ()  # A callee that it inlines, which no other move may change.
    flips: tuple[PassFlip, ...] = ()  # For passes. Several of one function may go together.


class Reading(NamedTuple):
    """What a trial shows of one move."""

    gain: float | None  # In bytes. None if another move changed one of the same functions.
    region: set[str]  # The functions that it touched.


def pass_move(
    function: str, flips: Sequence[PassFlip], region: frozenset[str], region_bytes: int
) -> Move:
    pins, edge = {each.site: each.pin for each in flips}, (function, str(flips[0].site))
    weight = sum(each.weight for each in flips)
    return Move(flips[0].kind, pins, (edge,), region, weight, region_bytes, (), tuple(flips))


def _call_weight(calls: Sequence[Call]) -> float:
    weight = math.sqrt(sum(call.uncertainty + _CALL_FLOOR for call in calls))
    return _with_critics(weight, max(call.value for call in calls) / _TYPICAL_CALL_VALUE)


def _with_critics(weight: float, value: float) -> float:
    """The geometric mean of a prior weight and the critics' upper confidence bound, if any."""
    return math.sqrt(weight * value) if value else weight


def with_moves(policy: Policy, moves: Sequence[Move]) -> Policy:
    return policy.pinned({site: pin for move in moves for site, pin in move.pins.items()})


@dataclasses.dataclass
class ProgramMap:
    """A program's decisions by function, and the bytes that each function takes in it."""

    calls: dict[str, dict[Site, Call]]
    passes: dict[str, dict[tuple[Site, int], PassFlip]]  # By site and new action.
    footprint: Footprint
    noise: float = 0  # The bytes by which a function may change through moves in others.
    may_grow_stack: bool = False
    edits: Edits = Edits()  # No move changes a decision that the user has made.
    # For each move that conflicted with another, keyed by its sites: the functions that it touched.
    side_effects: dict[tuple[Site, ...], frozenset[str]] = dataclasses.field(default_factory=dict)
    features: dict[Site, Array] = dataclasses.field(default_factory=dict)  # As in `Choices`.
    # Sites that different modules decide differently.
    split: set[Site] = dataclasses.field(default_factory=set)

    @classmethod
    def of(
        cls,
        build: Build,
        policy: Policy,
        before: 'ProgramMap | None' = None,
        may_grow_stack: bool = False,
    ) -> 'ProgramMap':
        """Maps a build.

        For a trial, pass the map from before it, so that both use the same function names.
        """
        local = before.footprint.local if before else local_names(build)
        footprint = Footprint.of(build, local)
        found = cls(collections.defaultdict(dict), collections.defaultdict(dict), footprint)
        found.may_grow_stack, found.edits = may_grow_stack, policy.edits
        found.noise = before.noise if before else _OUTLINER_NOISE * build.program.is_outlined
        for module, choices in build.choices():
            found._add(module, choices)
        return found

    def _add(self, module: str, choices: Choices) -> None:
        self.features |= choices.features
        uncertainties = choices.uncertainties or [_UNKNOWN_UNCERTAINTY] * len(choices.sites)
        values = choices.values or [0.0] * len(choices.sites)
        rows = zip(
            choices.sites, choices.actions, choices.sizes, uncertainties, values, strict=True
        )
        for site, action, first_size, uncertainty, value in rows:
            function = self.footprint.qualified(site.function, module)
            if site.is_call:
                callee = self.footprint.qualified(site.subject, module)
                if (seen := self.calls[function].get(site)) and seen.action != action:
                    self.split.add(site)
                self.calls[function][site] = Call(callee, action, first_size, uncertainty, value)
            elif size.is_probed(site, self.may_grow_stack) and not self.edits.holds(site):
                weight = (uncertainty + _PASS_FLOOR) ** 0.5 * first_size / _TYPICAL_SIZE
                weight = _with_critics(weight, value / _TYPICAL_PASS_VALUE)
                for other in range(site.actions):
                    if other != action:
                        kind = Kind(site.verb, min(other, 1), site.run, site.phase)
                        flip = PassFlip(site, kind, Pin(other, first_size), weight)
                        self.passes[function][site, other] = flip

    def stabilising_pins(self) -> dict[Site, Pin]:
        """Pins that repeat the kept calls to each callee that has few. They change no code.

        Without them, a move that inlines one call makes the network inline the others too, in
        functions where other moves are being measured.
        """
        copies = call_graph.copies_in(self.trace())
        by_callee: dict[str, dict[Site, Pin]] = collections.defaultdict(dict)
        for function in filter(copies, self.calls):
            for site, call in self.calls[function].items():
                if not call.action and site not in self.split:
                    by_callee[call.callee][site] = Pin(0, call.size)
        few = (each for each in by_callee.values() if len(each) <= _MOST_STABILISED)
        return {site: pin for each in few for site, pin in each.items()}

    def trace(self) -> Trace:
        found = [(f, call) for f, calls in self.calls.items() for call in calls.values()]
        return Trace(
            [(function, call.callee) for function, call in found],
            [call.action for _, call in found],
            sizes.Costs(self.footprint.units, aliases=self.footprint.aliases),
        )

    def _region_sizes(self) -> Callable[[frozenset[str]], int]:
        units = self.footprint.units
        by_name = units | {name: units[unit] for name, unit in self.footprint.aliases.items()}
        return functools.cache(
            lambda region: round(math.fsum(filter(None, map(by_name.get, region))))
        )

    def pass_regions(self) -> dict[str, tuple[frozenset[str], int]]:
        """For each shipped function with a pass to flip: its copies, and their bytes."""
        copies, bytes_of = call_graph.copies_in(self.trace()), self._region_sizes()
        regions = ((function, copies(function)) for function, flips in self.passes.items() if flips)
        return {function: (region, bytes_of(region)) for function, region in regions if region}

    def call_moves(self) -> Iterator[Move]:
        copies, bytes_of = call_graph.copies_in(self.trace()), self._region_sizes()
        by_callee = collections.defaultdict(list)
        for function, calls in self.calls.items():
            for site, call in calls.items() if copies(function) else ():
                if not self.edits.holds(site):
                    by_callee[call.callee, call.action, site.phase].append((function, site, call))
        for (callee, action, phase), every in by_callee.items():
            # A callee that is inlined everywhere comes back with the first call that is kept.
            comes_back = bool(action) and callee not in copies(callee)
            groups = [every] * (len(every) <= _LARGEST_GROUP)
            groups += [[each] for each in every if every[1:] and not comes_back]
            for group in groups:
                region, *others = [copies(function) for function, _, _ in group]
                if comes_back or (group is every and not action):
                    others.append(frozenset([callee]))
                region = region.union(*others) if others else region
                yield Move(
                    Kind(Verb.INLINE, 1 - action, ALL_CALLS if group is every else ONE_CALL, phase),
                    {site: Pin(1 - action, call.size) for _, site, call in group},
                    tuple((function, callee) for function, _, _ in group),
                    region,
                    _call_weight([call for _, _, call in group]),
                    bytes_of(region),
                    () if action else (callee,),
                )

    def reserved(self, move: Move) -> frozenset[str]:
        """The functions that no other move of the same build may touch."""
        more = self.side_effects.get(tuple(move.pins))
        return move.region | more if more else move.region

    def independent(self, moves: Iterable[Move]) -> list[Move]:
        """Takes each move that conflicts with none before it."""
        return engine.pack(moves, self.reserved, lambda move: move.copies)[0]

    def read(self, after: 'ProgramMap', moves: Sequence[Move]) -> list[Reading]:
        """Measures each move. Two that changed the same function will not share a build again."""
        before, probes = self.trace(), []
        for move in moves:  # They are added as calls that are not inlined, so they copy no code.
            first = len(before.edges)
            before.edges.extend(move.edges)
            before.actions.extend([0] * len(move.edges))
            probes.append(Probe(tuple(range(first, len(before.edges))), move.region))
        aliases = self.footprint.aliases | after.footprint.aliases
        regions = call_graph.reach(before, after.trace(), probes)
        changes = list(self.footprint.changes(after.footprint, regions))
        conflicts = engine.contested([units for units, _ in changes])
        readings = []
        for move, region, (units, gain), shared in zip(
            moves, regions, changes, conflicts, strict=True
        ):
            if shared - {aliases.get(f, f) for f in self.reserved(move)}:
                self.side_effects[tuple(move.pins)] = frozenset(region | units)
            readings.append(Reading(None if shared else gain, region | units))
        return readings

    def adopt(self, after: 'ProgramMap', move: Move, region: set[str]) -> None:
        """Takes these functions from a trial, which predicts the build that keeps the move."""
        for function in sorted(region):
            known = self.calls.pop(function, {})
            for site, call in after.calls.get(function, {}).items():
                *_, uncertainty, value = known.get(site, call)
                self.calls[function][site] = call._replace(uncertainty=uncertainty, value=value)
        self.footprint.adopt(after.footprint, region)
        for flip in move.flips:
            self.passes[move.edges[0][0]].pop((flip.site, flip.pin.action), None)
