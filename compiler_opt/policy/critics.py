"""An ensemble of critics, in NumPy, and `critics.npz`, which holds it beside a policy.

Each critic predicts the log-odds that overruling LLVM at a decision makes the program smaller,
where each outcome counts by its bytes. So the log-odds are above 0 just where the expected gain
is. One more network of the same shape predicts the stake: the bytes that the decision moves.
"""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from compiler_opt.errors import InputError
from compiler_opt.policy import files
from compiler_opt.problems.base import Array

FILE = 'critics.npz'
PREFIX = 'critics.'  # It begins their arrays' names in a checkpoint.
_LAYERS = 3  # Two hidden layers and the output. `agents.critics` has the same.
_ROWS_AT_ONCE = 8192  # It bounds the memory of a forward pass.
_LARGEST_STAKE = 2000  # Bytes. It bounds the network far from its data.


@dataclasses.dataclass(frozen=True, eq=False)
class Critics:
    """Each layer's kernels [networks, in, out], then its biases. The first predicts log stakes."""

    weights: tuple[Array, ...]

    @classmethod
    def initial(cls, count: int, width: int, inputs: int, random: np.random.Generator) -> 'Critics':
        """The first layer starts small, so that an input that never varies has little effect."""
        weights = []
        for before, after, scale in ((inputs, width, 0.3), (width, width, 1.4), (width, 1, 1.0)):
            kernels = random.normal(0, scale * before**-0.5, (count + 1, before, after))
            weights += [kernels.astype(np.float32), np.zeros((count + 1, 1, after), np.float32)]
        return cls(tuple(weights))

    @property
    def count(self) -> int:
        return len(self.weights[0]) - 1

    def outputs(self, inputs: Array) -> Array:
        """[decisions, 1 + critics]: the log of the stake, then each critic's log-odds."""
        parts = [np.zeros((0, 1 + self.count), np.float32)]
        for first in range(0, len(inputs), _ROWS_AT_ONCE):
            values = inputs[first : first + _ROWS_AT_ONCE].astype(np.float32)
            for layer in range(_LAYERS):
                values = values @ self.weights[2 * layer] + self.weights[2 * layer + 1]
                values = np.maximum(values, 0) if layer + 1 < _LAYERS else values
            parts.append(values[..., 0].T)
        return np.concatenate(parts)

    def flip_values(self, inputs: Array, overrules: Array) -> Array:
        """The bytes that flipping each decision may gain: its stake, times an optimistic chance.

        The chance is from the critics' mean plus their standard deviation. That is UCB exploration
        with an ensemble (Chen et al., 2017).
        """
        outputs = self.outputs(inputs)
        odds = outputs[:, 1:] * np.where(overrules, -1, 1)[:, None]
        bound = odds.mean(axis=1) + odds.std(axis=1)
        return np.asarray(stakes(outputs) * (0.5 + np.tanh(bound / 2) / 2))

    def arrays(self, prefix: str = PREFIX) -> dict[str, Array]:
        return {f'{prefix}{index}': each for index, each in enumerate(self.weights)}

    @classmethod
    def among(cls, arrays: Mapping[str, Array], prefix: str = PREFIX) -> 'Critics | None':
        if f'{prefix}0' not in arrays:
            return None
        return cls(tuple(arrays[f'{prefix}{index}'] for index in range(2 * _LAYERS)))


def stakes(outputs: Array) -> Array:
    return np.asarray(np.exp(outputs[:, 0].clip(0, np.log(_LARGEST_STAKE))))


def load(folder: Path, inputs: int) -> Critics | None:
    """Loads the critics beside a policy that has this many inputs. None if there are none."""
    if not (path := folder / FILE).exists():
        return None
    try:
        found = Critics.among(files.read_arrays(path, files.MAX_POLICY_BYTES))
        if found and found.count and np.isfinite(found.outputs(np.ones((1, inputs)))).all():
            return found
    except (KeyError, ValueError, TypeError, IndexError):
        pass
    raise InputError(f'{path} is damaged, or is of another policy; copy it again, or delete it')
