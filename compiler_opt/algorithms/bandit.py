"""Orders the moves of `search` by what their kind has gained, and by how they fared before."""

import functools
import math
from collections.abc import MutableMapping, Sequence

from compiler_opt.algorithms.search import Move, Outline, Skip
from compiler_opt.system import storage

# Each kind of move starts as if this much exposure had gained this many bytes for each unit.
_PRIOR_EXPOSURE, _PRIOR_GAIN = 4.0, 5.0
# A callee goes away with its last call. That is where the large gains were, in C and in C++.
_PRIOR_FACTORS = {'inline all': 6.0, 'inline one': 0.5}
_AGAIN = 0.1  # On a move's priority, for each unit of its penalty.
_UNREAD, _KEPT, _NO_CHANGE, _FORBIDDEN = 0.5, 1.0, 1.5, 100.0  # Penalties.
# From this penalty on, a move only fills room. Else it would crowd out those of many functions.
_SPENT, _FILLER = 3.0, 1e-6
_SMALL_LOSS = 4  # Bytes. Such a move may well pay once its function has changed.
_JITTER = 0.5  # On priorities, so that one build tries many kinds of move, and learns of each.


@functools.lru_cache(1 << 18)
def _identity(*sites: str) -> tuple[str, float]:
    """A move's key in the memory, and its jitter."""
    key = storage.digest_of(ascii(sites).encode())[:12]
    return key, 1 + _JITTER * int(key[:4], 16) / 0xFFFF


class Bandit:
    """All that it knows is in `memory`, which is saved with each checkpoint."""

    def __init__(self, memory: MutableMapping[str, float]) -> None:
        self.memory = memory
        self._rate = functools.cache(self._gain_per_exposure)

    def _gain_per_exposure(self, kind: str) -> float:
        prior = _PRIOR_GAIN * _PRIOR_FACTORS.get(kind.rpartition(' ')[0], 1)
        gained = self.memory.get(f'gained {kind}', 0) + _PRIOR_EXPOSURE * prior
        return gained / (self.memory.get(f'exposed {kind}', 0) + _PRIOR_EXPOSURE)

    def _expected(self, kind: str, exposure: float, stamp: int, *sites: str) -> float:
        key, jitter = _identity(*sites)
        expected = self._rate(kind) * exposure * jitter
        if not (penalty := self.memory.get(key)):
            return expected
        if penalty >= _FORBIDDEN or self.memory.get(f'{key} at') == stamp:
            return 0.0
        return float(expected * _AGAIN**penalty * (_FILLER if penalty >= _SPENT else 1))

    def _best_skip(self, skips: Sequence[Skip], stamp: int) -> Skip:
        return max(skips, key=lambda s: self._expected(s.kind, s.exposure, stamp, s.name))

    def choose(self, outline: Outline) -> list[Move]:
        """The most promising moves that share no function."""
        self._rate.cache_clear()
        ranked = [
            (self._expected(m.kind, m.exposure, m.stamp, *m.pins) / len(m.region), m)
            for m in outline.moves(self._best_skip)
        ]
        ranked.sort(key=lambda each: -each[0])
        return outline.independent(move for worth, move in ranked if worth)

    def note(self, move: Move, gain: float | None, noise: float = 0) -> None:
        """A move that was kept has a penalty too, so that it is not undone at once."""
        key, _ = _identity(*move.pins)
        if gain is None or 0 < gain < 1 + noise:
            self._add(key, _UNREAD)
            return
        if gain < 0:
            self._add(key, min(_UNREAD + math.log10(1 - gain / _SMALL_LOSS), _NO_CHANGE))
        else:
            self._add(key, _KEPT if gain else _NO_CHANGE)
        self.memory[f'{key} at'] = move.stamp - round(max(gain, 0))
        self._add(f'gained {move.kind}', max(gain, 0))
        self._add(f'exposed {move.kind}', move.exposure)

    def forbid(self, move: Move) -> None:
        self._add(_identity(*move.pins)[0], _FORBIDDEN)

    def _add(self, key: str, amount: float) -> None:
        self.memory[key] = self.memory.get(key, 0) + amount
