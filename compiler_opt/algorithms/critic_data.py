"""The critics' settings, the probes that a run keeps, and the batches that they learn from."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from compiler_opt.algorithms.base import CriticBatches
from compiler_opt.policy import critics as ensembles
from compiler_opt.policy.critics import Critics
from compiler_opt.problems.base import Array
from compiler_opt.progress import Schedule
from compiler_opt.settings import (
    Count,
    NonNegative,
    Positive,
    Scheduled,
    Settings,
    Share,
    configurable,
)
from compiler_opt.system import interrupts, seeds

# A gain is divided by its predicted stake, so that 5-byte skips and 500-byte calls can share a
# network. A weight that depends on the state alone leaves the best action unchanged. The ratio is
# capped, and a power of the stake is put back, so that large decisions still get more attention.
_LARGEST_RATIO, _STAKE_POWER = 20, 0.3
_STEPS_PER_CALL = 50  # Enough to hide the cost of a call from Python.
_BATCH_SIZE = 256  # The critics' batch, which is as large as the actor's default.


@dataclasses.dataclass(frozen=True, eq=False)
class Probes:
    """Measured decisions."""

    inputs: Array  # [probes, inputs], in half precision.
    gains: Array  # The bytes that overruling LLVM saved.
    sources: Array  # Identifies each probe's corpus, or its module if there is only one corpus.

    def __len__(self) -> int:
        return len(self.gains)

    def __getitem__(self, which: Array | slice) -> 'Probes':
        return Probes(*(array[which] for array in vars(self).values()))

    @classmethod
    def join(cls, parts: Sequence['Probes']) -> 'Probes':
        return cls(*map(np.concatenate, zip(*(vars(p).values() for p in parts), strict=True)))

    def arrays(self) -> dict[str, Array]:
        return {f'probes.{name}': array for name, array in vars(self).items()}

    @classmethod
    def among(cls, arrays: Mapping[str, Array]) -> 'Probes | None':
        names = [f'probes.{field.name}' for field in dataclasses.fields(cls)]
        return cls(*map(arrays.__getitem__, names)) if names[0] in arrays else None


def weights_of(gains: Array, stakes: Array) -> Array:
    return np.asarray(np.minimum(np.abs(gains) / stakes, _LARGEST_RATIO) * stakes**_STAKE_POWER)


def error(critics: Critics, probes: Probes) -> float:
    """The cross-entropy of the critics' mean, where each probe counts by its weight."""
    outputs = critics.outputs(probes.inputs)
    losses = np.logaddexp(0, -np.sign(probes.gains) * outputs[:, 1:].mean(axis=1))
    return float(np.average(losses, weights=weights_of(probes.gains, ensembles.stakes(outputs))))


@configurable
class Critic(Settings):
    """The ensemble of critics, and how it is fitted."""

    count: Count = 5  # `count` and `width` apply if the starting policy has no critics.
    width: Count = 64
    steps: Count = 500  # In an iteration.
    learning_rate: Positive = 3e-3  # It falls to 0 over those steps.
    weight_decay: NonNegative = 0.03
    input_noise: NonNegative = 0.05  # In standard deviations, on the inputs that are not flags.
    # The number of standard deviations that is subtracted from the critics' mean.
    pessimism: Scheduled = Schedule.parse(0.25)
    prior_probes: NonNegative = 200  # What was known at the start counts as this many probes.
    least_prior_share: Share = 0.05  # At least this share of each batch comes from the prior.

    def check(self) -> None:
        self.at_most(count=32, width=1024)

    def batches(
        self,
        critics: Critics,
        probes: Probes,
        met: Array,
        prior: Callable[[Array], Array],
        seed: int,
        random: np.random.Generator,
    ) -> Iterator[CriticBatches]:
        """Yields batches that mix probes with visited states, which the prior labels."""
        share = self.prior_probes / (self.prior_probes + len(probes))
        from_prior = min(round(_BATCH_SIZE * max(share, self.least_prior_share)), _BATCH_SIZE - 1)
        # Half of a probe's weight goes into its chance to be drawn, which lowers the variance.
        roots = np.sqrt(weights_of(probes.gains, ensembles.stakes(critics.outputs(probes.inputs))))
        chances = roots.astype(float) / roots.sum(dtype=float)
        shares = np.column_stack([1 / roots, roots[:, None] * _bootstrap(probes, critics, seed)])
        shares /= chances @ shares
        targets = np.column_stack(
            [np.log(np.abs(probes.gains)), *[probes.gains > 0] * critics.count]
        )
        noise = self.input_noise * is_not_flag(met) * random.standard_normal((4096, met.shape[1]))
        noise = noise.astype(np.float32)
        for first in range(0, self.steps, _STEPS_PER_CALL):
            interrupts.check()
            drawn = random.choice(
                len(probes), (_STEPS_PER_CALL, _BATCH_SIZE - from_prior), p=chances
            )
            states = met[random.integers(len(met), size=_STEPS_PER_CALL * from_prior)]
            known = prior(states).reshape(_STEPS_PER_CALL, from_prior, 1 + critics.count)
            known[..., 1:] = 0.5 + np.tanh(known[..., 1:] / 2) / 2
            states = states.reshape(_STEPS_PER_CALL, from_prior, met.shape[1])
            inputs = np.concatenate([probes.inputs[drawn], states], axis=1, dtype=np.float32)
            inputs += noise[random.integers(len(noise), size=inputs.shape[:2])]
            done = np.arange(first, first + _STEPS_PER_CALL)
            yield CriticBatches(
                inputs,
                np.concatenate([targets[drawn], np.nan_to_num(known)], axis=1),
                np.concatenate([shares[drawn], ~np.isnan(known)], axis=1),
                # Adam's first steps are large whatever the gradient, so the rate has a warm-up.
                self.learning_rate * np.minimum((done + 1) / 20, 1 - done / self.steps).clip(0),
            )


def _bootstrap(probes: Probes, critics: Critics, seed: int) -> Array:
    """Each critic gives each source a random weight, so the critics differ where the sources do."""
    sources, which = np.unique(probes.sources, return_inverse=True)
    draws = (seeds.generator(seed, 'bootstrap', int(each)) for each in sources)
    return np.array([each.exponential(size=critics.count) for each in draws])[which]


def is_not_flag(inputs: Array) -> Array:
    some = inputs[:: 1 + len(inputs) // 4096].astype(np.float32)
    return np.asarray(((some != some.min(axis=0)) & (some != some.max(axis=0))).any(axis=0))
