"""Chooses the moves of each trial, as a greedy bandit whose arms are the kinds of move.

A move's weight holds the critics' upper confidence bound (UCB) on its gain. Its priority is that
weight, times the mean gain per unit of weight of its kind, discounted for each earlier try.
Passes that will likely change nothing share a move, as in group testing.

The constants were set by hand, on the programs that docs/benchmarks.md names under Tuning.
"""

import collections
import functools
import math
from collections.abc import Sequence

import numpy as np

from compiler_opt.llvm.sites import Phase, Site
from compiler_opt.moves.program_moves import (
    ALL_CALLS,
    ONE_CALL,
    Kind,
    Move,
    PassFlip,
    ProgramMap,
    pass_move,
)
from compiler_opt.run_dir.search_state import SearchState
from compiler_opt.system import storage

# Prior: 4 pseudo-trials that each saved 5 bytes per unit of move weight.
_PRIOR_WEIGHT, _PRIOR_GAIN = 4.0, 5.0
# Factors on that gain for inlining. A callee goes away with its last call, which gains the most.
_INLINING_PRIORS = {ALL_CALLS: 6.0, ONE_CALL: 0.5}

# Each try adds to a move's penalty, and each unit of penalty multiplies its priority by this.
_DISCOUNT = 0.1
_UNMEASURED, _KEPT, _NO_CHANGE, _FORBIDDEN = 0.5, 1.0, 1.5, 100.0  # The penalties.
# A move with this penalty only fills spare room in a trial. Otherwise it would block the moves of
# many functions.
_EXHAUSTED, _FILLER = 3.0, 1e-6
_SMALL_LOSS = 4  # A move that lost at most this many bytes may gain once its function has changed.
# Prior: a pass changes the size of one function in this many instructions that it is flipped in.
_INSTRUCTIONS_PER_CHANGE = 150
# Passes share a move while they are expected to make this many changes. At ln 2, half of such
# moves change nothing, which clears them all. That is the best rate for group testing.
_CHANGES_PER_GROUP = math.log(2)
_LARGEST_GROUP = 6
_STILL_GAINS = 0.7  # The share of a measured gain that is expected once its function has changed.
# The link's share of an LTO build's time. A trial of the link's decisions needs no compile.
_LINK_SHARE = 0.55
_JITTER = 0.5  # Random spread of priorities, so that one build tries many kinds of move.


@functools.lru_cache(1 << 18)
def _identity(*sites: Site | int) -> tuple[str, float]:
    """A move's key in the state, and its jitter."""
    key = storage.digest_of(ascii(tuple(map(str, sites))).encode())[:12]
    return key, 1 + _JITTER * int(key[:4], 16) / 0xFFFF


def _of_flip(flip: PassFlip) -> tuple[str, float]:
    """Each action above 1 of a decision is a move of its own."""
    action = flip.pin.action
    return _identity(flip.site, action) if action > 1 else _identity(flip.site)


def _add(table: dict[str, float], key: str, amount: float) -> None:
    table[key] = table.get(key, 0) + amount


class Bandit:
    """Chooses moves, and keeps all its statistics in `state`.

    With `random`, the moves only train the critics. The bandit then samples them in proportion to
    their priorities, and takes only those whose gain belongs to one decision.
    """

    def __init__(self, state: SearchState, random: np.random.Generator | None = None) -> None:
        self.state, self._random = state, random
        self._rate = functools.cache(self._gain_per_weight)

    def _gain_per_weight(self, kind: Kind) -> float:
        prior = _PRIOR_GAIN * (
            _INLINING_PRIORS[kind.subject] if kind.is_call and kind.action else 1
        )
        saved = self.state.saved_bytes.get(str(kind), 0) + _PRIOR_WEIGHT * prior
        return saved / (self.state.tried_weight.get(str(kind), 0) + _PRIOR_WEIGHT)

    def _expected(
        self, kind: Kind, weight: float, region_bytes: int, identity: tuple[str, float]
    ) -> float:
        key, jitter = identity
        if self._random:
            return (
                self._rate(kind) * weight / self._random.exponential() * (kind.subject != ONE_CALL)
            )
        expected, penalty = self._rate(kind) * weight * jitter, self.state.penalties.get(key, 0)
        if penalty >= _FORBIDDEN:
            return 0.0
        if known := self.state.known_gains.get(key):
            return _STILL_GAINS * known
        if not penalty:
            return expected
        if self.state.region_bytes.get(key) == region_bytes:
            return 0.0
        return float(expected * _DISCOUNT**penalty * (_FILLER if penalty >= _EXHAUSTED else 1))

    def _expected_changes(self, flip: PassFlip) -> float:
        state, kind = self.state, str(flip.kind)
        instructions = state.tried_instructions.get(kind, 0) + _INSTRUCTIONS_PER_CHANGE
        return flip.pin.size * (state.changes.get(kind, 0) + 1) / instructions

    def _group(self, queue: Sequence[tuple[float, PassFlip]]) -> list[tuple[float, PassFlip]]:
        """The function's best flip, with others that can be judged in the same build.

        Flips that are known to gain go together, and so do new ones that will likely do nothing.
        """
        state, group = self.state, [queue[0]]
        first = _of_flip(queue[0][1])[0]
        changes = self._expected_changes(queue[0][1])
        for each in () if self._random else queue[1 : 4 * _LARGEST_GROUP]:
            flip, key = each[1], _of_flip(each[1])[0]
            if len(group) == _LARGEST_GROUP or any(flip.site == other.site for _, other in group):
                continue
            if first in state.known_gains:
                group += [each] * (key in state.known_gains)
            elif first not in state.penalties and key not in state.penalties:
                more = changes + self._expected_changes(flip)
                if more <= _CHANGES_PER_GROUP:
                    group, changes = [*group, each], more
        return group

    def sweeps(self, program: ProgramMap, count: int) -> list[list[Move]]:
        """Trials that each flip one pass in every function, for the most promising passes."""
        by_kind: dict[Kind, list[Move]] = collections.defaultdict(list)
        for function, (region, size) in program.pass_regions().items():
            for flip in (each for each in program.passes[function].values() if each.pin.action < 2):
                by_kind[flip.kind].append(pass_move(function, [flip], region, size))
        ranked = sorted(by_kind.values(), key=lambda moves: -sum(move.weight for move in moves))
        return [
            program.independent(sorted(moves, key=lambda m: -m.weight)) for moves in ranked[:count]
        ]

    def choose(self, program: ProgramMap, count: int = 1) -> list[list[Move]]:
        """Up to `count` trials. Each has the most promising moves that are left and independent."""
        self._rate.cache_clear()
        calls = [
            (self._expected(m.kind, m.weight, m.region_bytes, _identity(*m.pins)), m)
            for m in program.call_moves()
        ]
        regions, queues = program.pass_regions(), collections.defaultdict(list)
        for function, (_, size) in regions.items():
            for flip in program.passes[function].values():
                if expected := self._expected(flip.kind, flip.weight, size, _of_flip(flip)):
                    queues[function, flip.site.phase].append((expected, flip))
        for queue in queues.values():
            queue.sort(key=lambda each: -each[0])
        trials = []
        for _ in range(count):
            ranked = [each for each in calls if each[0]]
            for (function, _), queue in queues.items():
                if queue:
                    gains, flips = zip(*self._group(queue), strict=True)
                    ranked.append((sum(gains), pass_move(function, flips, *regions[function])))
            if not (chosen := _best_trial(program, ranked, not self._random)):
                break
            trials.append(chosen)
            taken = {site for move in chosen if not move.flips for site in move.pins}
            calls = [each for each in calls if taken.isdisjoint(each[1].pins)]
            for move in (each for each in chosen if each.flips):
                queue = queues[move.edges[0][0], move.kind.phase]
                queue[:] = [each for each in queue if each[1] not in move.flips]
        return trials

    def note(self, move: Move, gain: float | None, noise: float = 0) -> None:
        """Records a trial's result. A kept move has a penalty too, so it is not undone at once."""
        state, parts = self.state, _parts(move)
        is_unclear = gain is None or 0 < gain < 1 + noise
        for key, kind, weight, size in parts:
            state.known_gains.pop(key, None)
            if gain is not None and size:
                _add(state.changes, kind, bool(gain) / len(parts))
                _add(state.tried_instructions, kind, size)
            if gain is None or is_unclear or (gain < 0 and len(parts) > 1):
                _add(state.penalties, key, _UNMEASURED)
                continue
            if gain < 0:
                penalty = min(_UNMEASURED + math.log10(1 - gain / _SMALL_LOSS), _NO_CHANGE)
            else:
                penalty = _KEPT if gain else _NO_CHANGE
            _add(state.penalties, key, penalty)
            state.region_bytes[key] = move.region_bytes - round(max(gain, 0))
            _add(state.saved_bytes, kind, max(gain, 0) / len(parts))
            _add(state.tried_weight, kind, weight)

    def postpone(self, move: Move, gain: float) -> None:
        """Defers a move that gained, in a function where another trial's move gained more."""
        self.note(move, gain)
        for key, *_ in (parts := _parts(move)):
            self.state.known_gains[key] = gain / len(parts)

    def forbid(self, move: Move) -> None:
        """Forbids a move. If it is a group of passes, each pass may still be tried alone."""
        for key, *_ in (parts := _parts(move)):
            _add(self.state.penalties, key, _UNMEASURED if parts[1:] else _FORBIDDEN)
            self.state.known_gains.pop(key, None)
            self.state.region_bytes.pop(key, None)


def _parts(move: Move) -> list[tuple[str, str, float, int]]:
    """The key, kind, weight and function's size of each pass of a move, or else of the move."""
    flips = [(_of_flip(f)[0], str(f.kind), f.weight, f.pin.size) for f in move.flips]
    return flips or [(_identity(*move.pins)[0], str(move.kind), move.weight, 0)]


def _best_trial(
    program: ProgramMap, candidates: list[tuple[float, Move]], prefers_link: bool
) -> list[Move]:
    """Packs the best moves, or only those of the link if that gains more for its time."""
    candidates.sort(key=lambda each: -each[0] / len(each[1].region))
    expected = {id(move): gain for gain, move in candidates}
    every = program.independent(move for _, move in candidates)
    late = program.independent(move for _, move in candidates if move.kind.phase is Phase.LINK)
    gains = [sum(expected[id(move)] for move in moves) for moves in (every, late)]
    return late if prefers_link and gains[1] > _LINK_SHARE * gains[0] else every
