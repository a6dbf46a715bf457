"""Decisions with the credit that they earned: what the learner is fed."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from compiler_opt.problems.base import Array

NO_ALTERNATIVE = -1


@dataclasses.dataclass(frozen=True, eq=False)
class Samples:
    """Encoded decisions, each with an action and what that action earned."""

    inputs: Array  # [samples, rows, inputs]
    masks: Array  # [samples, actions]
    actions: Array
    alternatives: Array  # The one action that it was compared with, or NO_ALTERNATIVE.
    advantages: Array

    def __len__(self) -> int:
        return len(self.actions)

    def __getitem__(self, which: Array | slice) -> 'Samples':
        return Samples(**{name: array[which] for name, array in vars(self).items()})

    @classmethod
    def join(cls, parts: Sequence['Samples']) -> 'Samples':
        return cls(**{n: np.concatenate([getattr(p, n) for p in parts]) for n in vars(parts[0])})

    def with_advantages(self, advantages: Array | Sequence[float]) -> 'Samples':
        return dataclasses.replace(self, advantages=np.asarray(advantages, np.float32))

    def as_pairwise(self) -> 'Samples':
        """Restates each comparison as its winner, credited with its margin, among those two alone.

        With the loser as the baseline, the best log-odds are finite: the log of bytes won over
        bytes lost. So the policy stays unsure, and keeps exploring, just where results are mixed.
        """
        compared = self.alternatives != NO_ALTERNATIVE
        lost = compared & (self.advantages < 0)
        every = np.arange(self.masks.shape[1])
        pair = (every == self.actions[:, None]) | (every == self.alternatives[:, None])
        return Samples(
            self.inputs,
            np.where(compared[:, None], pair, self.masks),
            np.where(lost, self.alternatives, self.actions),
            np.where(lost, self.actions, self.alternatives),
            np.where(lost, -self.advantages, self.advantages),
        )


@dataclasses.dataclass(frozen=True, eq=False)
class Batch:
    """Samples for one gradient, with the logits that they had when the iteration began."""

    samples: Samples
    old_logits: Array
