"""Chooses the moves of each trial, as a greedy bandit whose arms are the kinds of move.

A move's priority is its weight, times the mean gain per unit of weight of its kind, discounted for
each earlier try. The constants were set by hand, on the programs that docs/benchmarks.md names
under Tuning.
"""

import functools
import math
from collections.abc import Sequence

from compiler_opt.llvm.sites import Site
from compiler_opt.probes.program_moves import ALL_CALLS, ONE_CALL, Kind, Move, PassFlip, ProgramMap
from compiler_opt.run_dir.search_state import SearchState
from compiler_opt.system import storage

# Prior: 4 pseudo-trials that each saved 5 bytes per unit of move weight.
_PRIOR_WEIGHT, _PRIOR_GAIN = 4.0, 5.0
# Factors on that gain for inlining. A callee goes away with its last call, which gains the most.
_INLINING_PRIORS = {ALL_CALLS: 6.0, ONE_CALL: 0.5}

# Each try adds to a move's penalty, and each unit of penalty multiplies its priority by this.
_DISCOUNT = 0.1
_UNMEASURED, _KEPT, _NO_CHANGE, _FORBIDDEN = 0.5, 1.0, 1.5, 100.0  # The penalties.
# From this penalty on, a move only fills spare room. Else it would block moves of many functions.
_EXHAUSTED, _FILLER = 3.0, 1e-6
_SMALL_LOSS = 4  # A move that lost this few bytes may well pay once its function has changed.
_JITTER = 0.5  # Random spread of priorities, so that one build tries many kinds of move.


@functools.lru_cache(1 << 18)
def _identity(*sites: Site) -> tuple[str, float]:
    """A move's key in the state, and its jitter."""
    key = storage.digest_of(ascii(tuple(map(str, sites))).encode())[:12]
    return key, 1 + _JITTER * int(key[:4], 16) / 0xFFFF


def _add(table: dict[str, float], key: str, amount: float) -> None:
    table[key] = table.get(key, 0) + amount


class Bandit:
    """All that it knows is in `state`."""

    def __init__(self, state: SearchState) -> None:
        self.state = state
        self._rate = functools.cache(self._gain_per_weight)

    def _gain_per_weight(self, kind: Kind) -> float:
        prior = _PRIOR_GAIN * (
            _INLINING_PRIORS[kind.subject] if kind.is_call and kind.action else 1
        )
        saved = self.state.saved_bytes.get(str(kind), 0) + _PRIOR_WEIGHT * prior
        return saved / (self.state.tried_weight.get(str(kind), 0) + _PRIOR_WEIGHT)

    def _expected(self, kind: Kind, weight: float, region_bytes: int, *sites: Site) -> float:
        key, jitter = _identity(*sites)
        expected = self._rate(kind) * weight * jitter
        if not (penalty := self.state.penalties.get(key)):
            return expected
        if penalty >= _FORBIDDEN or self.state.region_bytes.get(key) == region_bytes:
            return 0.0
        return float(expected * _DISCOUNT**penalty * (_FILLER if penalty >= _EXHAUSTED else 1))

    def _best_flip(self, flips: Sequence[PassFlip], region_bytes: int) -> PassFlip:
        return max(flips, key=lambda f: self._expected(f.kind, f.weight, region_bytes, f.site))

    def choose(self, program: ProgramMap) -> list[Move]:
        """The most promising moves that share no function."""
        self._rate.cache_clear()
        ranked = [
            (self._expected(m.kind, m.weight, m.region_bytes, *m.pins) / len(m.region), m)
            for m in program.moves(self._best_flip)
        ]
        ranked.sort(key=lambda each: -each[0])
        return program.independent(move for priority, move in ranked if priority)

    def note(self, move: Move, gain: float | None, noise: float = 0) -> None:
        """Records a trial's result. A kept move has a penalty too, so it is not undone at once."""
        state, (key, _) = self.state, _identity(*move.pins)
        if gain is None or 0 < gain < 1 + noise:
            _add(state.penalties, key, _UNMEASURED)
            return
        if gain < 0:
            penalty = min(_UNMEASURED + math.log10(1 - gain / _SMALL_LOSS), _NO_CHANGE)
        else:
            penalty = _KEPT if gain else _NO_CHANGE
        _add(state.penalties, key, penalty)
        state.region_bytes[key] = move.region_bytes - round(max(gain, 0))
        _add(state.saved_bytes, str(move.kind), max(gain, 0))
        _add(state.tried_weight, str(move.kind), move.weight)

    def forbid(self, move: Move) -> None:
        _add(self.state.penalties, _identity(*move.pins)[0], _FORBIDDEN)
