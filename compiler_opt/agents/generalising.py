"""Fits a policy of the plugin to several runs' samples anew, for programs that none of them saw.

One network fitted to all samples carries a trend from one kind of decision into another: it learns
that large callees are better kept, and then keeps a static function's only call. So each kind has
teachers of its own, and a part of the network that learns their mean and serves that kind alone.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from compiler_opt.agents import cloning, networks
from compiler_opt.agents.settings import Cloning
from compiler_opt.policy.encoder import SMALLEST_SCALE
from compiler_opt.policy.network import Policy, probabilities
from compiler_opt.policy.samples import Samples
from compiler_opt.problems.base import Array, Input
from compiler_opt.system import seeds


class Kind(NamedTuple):
    """The decisions that have these flags, and how their part of the network is fitted."""

    flags: Mapping[str, int]
    width: int  # Of its part, in both hidden layers.
    teachers: int
    steps: int
    l2: float
    largest_gain: float  # The most that a win over LLVM weighs, in units of the mean.
    far_share: float  # Of examples that lie far from any sample, and say that LLVM is right there.
    margin: float  # The log-odds that it takes to overrule LLVM.


_SHARED = {'is_pass': 0, 'is_last_call': 0, 'llvm_choice': 0}
KINDS = (
    Kind({'is_pass': 1, 'llvm_choice': 0}, 44, 6, 5000, 5e-4, 20, 0, 0.25),
    Kind({'is_last_call': 1, 'llvm_choice': 0}, 7, 3, 1000, 6e-3, 8, 0.1, 0.2),
    Kind({**_SHARED, 'at_link': 0}, 10, 4, 1500, 8e-3, 8, 0.2, 1.0),
    # Keeping a call that LLVM inlines gains little, and now and then loses kilobytes.
    Kind({'is_pass': 0, 'llvm_choice': 1}, 3, 1, 1500, 6e-3, 8, 1 / 3, 2.0),
)
AT_LINK = Kind({**_SHARED, 'at_link': 1}, 8, 6, 1500, 6e-3, 8, 0.1, 0.25)
MODES = Kind({'is_mode': 1, 'llvm_choice': 0}, 11, 3, 2000, 1e-3, 24, 0, 0.25)
_LARGEST_LOSS = 24  # As `largest_gain`.
_NEAR, _FAR = 0.27, 1.5  # Noise, in standard deviations, on the inputs that are not flags.
_TEACHER_WIDTH = 64
_STUDENT_STEPS, _STUDENT_L2 = 4, 0.05  # Factors on a teacher's.
_SMALLEST_FUNCTION = 30
_BATCH, _RATE, _MOST_DRAWS = 512, 3e-3, 400_000


def _column(policy: Policy, inputs: Array, name: str) -> Array:
    encoder = policy.encoder
    at = encoder.inputs.index(Input({name: 1}))
    return np.asarray(np.sinh(inputs[:, at] * encoder.scale[at] + encoder.mean[at]).round())


def _standardised(policy: Policy, inputs: Array) -> tuple[Policy, Array]:
    plain = (inputs * policy.encoder.scale + policy.encoder.mean).round(4)
    mean, scale = plain.mean(axis=0), np.maximum(plain.std(axis=0), SMALLEST_SCALE)
    encoder = dataclasses.replace(policy.encoder, mean=mean, scale=scale)
    return dataclasses.replace(policy, encoder=encoder), ((plain - mean) / scale).astype(np.float32)


def _part(policy: Policy, samples: Samples, kind: Kind, random: np.random.Generator) -> Policy:
    """A network for the samples of one kind. It leaves one unit of its width for `_joined`."""
    llvm, spread = kind.flags['llvm_choice'], samples.inputs.std(axis=0)
    values = np.array([len(np.unique(each.round(2))) for each in samples.inputs.T])
    varies, counts = values > 1, values > 2
    largest = np.where(samples.actions == llvm, _LARGEST_LOSS, kind.largest_gain)
    weights = np.minimum(samples.advantages, largest * samples.advantages.mean())
    weights, draws = weights / weights.sum(), min(_MOST_DRAWS, kind.steps * _BATCH // 4)
    far, masks = np.arange(draws) < kind.far_share * draws, np.ones((draws, 2), bool)
    noise = np.where(far[:, None], _FAR * spread.clip(0, 1), _NEAR) * counts

    def drawn(chances: Array) -> tuple[Array, Array]:
        some = samples[random.choice(len(samples), draws, p=chances)]
        blur = random.standard_normal(some.inputs.shape, np.float32) * noise.astype(np.float32)
        return some.inputs + blur, np.eye(2)[np.where(far, llvm, some.actions)]

    def fitted(inputs: Array, targets: Array, width: int, steps: int, l2: float) -> Policy:
        start = networks.initial_weights([len(counts), width, width, 2], random)
        examples = (inputs[:, None] * varies, masks, targets.astype(np.float32))
        start[0][~varies] = 0  # What no sample shows is to sway nothing.
        settings = Cloning(steps=steps, batch_size=_BATCH, learning_rate=_RATE)
        untrained = dataclasses.replace(policy, weights=start)
        return cloning.fit(untrained, examples, settings, random, l2)

    lessons = (drawn(weights) for _ in range(kind.teachers))
    teachers = [fitted(*each, _TEACHER_WIDTH, kind.steps, kind.l2) for each in lessons]
    # Noise alone would not take it to a much larger callee, where many counts rise at once.
    inputs, _ = drawn((weights + 1 / len(weights)) / 2)
    one, other = (samples.inputs[random.integers(len(samples), size=draws // 2)] for _ in range(2))
    inputs[1::2] += (one - other) * counts * random.random((len(one), 1))
    logits = np.mean([each.logits(inputs, masks) for each in teachers], axis=0)
    logits[:, llvm] += kind.margin
    steps, l2 = _STUDENT_STEPS * kind.steps, _STUDENT_L2 * kind.l2
    return fitted(inputs, probabilities(logits), kind.width - 1, steps, l2)


def _joined(parts: Sequence[Policy], served: Sequence[Mapping[str, int]]) -> Policy:
    """Puts the parts side by side. A decision with other flags turns a part's first layer off."""
    encoder, width = parts[0].encoder, sum(len(part.weights[1]) + 1 for part in parts)
    shapes = [(len(encoder.inputs), width), width, (width, width), width, (width, 2), 2]
    joined = first, first_bias, second, second_bias, last, _ = [np.zeros(s) for s in shapes]
    when_off = [part.weights[3].clip(0) @ part.weights[4] for part in parts]
    end = 0
    for part, flags, idle in zip(parts, served, when_off, strict=True):
        start, end = end, end + len(part.weights[1]) + 1
        own, lamp = slice(start, end - 1), end - 1  # The lamp is 1 while its part is on.
        first[:, own], first_bias[own], second[own, own], second_bias[own], last[own], bias = (
            part.weights
        )
        first_bias[lamp] = second[lamp, lamp] = 1
        last[lamp] = bias + idle - sum(when_off)
        column, constant = encoder.gate(flags)
        first[:, start:end] += column[:, None]
        first_bias[start:end] += constant
    return dataclasses.replace(parts[0], weights=tuple(w.astype(np.float32) for w in joined))


def refit(policy: Policy, samples: Samples, kinds: Sequence[Kind] = KINDS) -> Policy:
    """`policy` gives the features, and the encoding of the samples."""
    samples, random = samples.as_pairwise(), seeds.generator(0, 'refit')
    policy, inputs = _standardised(policy, samples.inputs[:, 0])
    # A skip moves more bytes in a larger function, and so does its luck.
    size = np.maximum(_column(policy, inputs, 'caller_instructions'), _SMALLEST_FUNCTION)
    weights = samples.advantages / np.where(_column(policy, inputs, 'is_pass'), np.sqrt(size), 1)
    samples = dataclasses.replace(samples, inputs=inputs, advantages=weights)
    parts = []
    for kind in kinds:
        has = [_column(policy, inputs, name) == value for name, value in kind.flags.items()]
        parts.append(_part(policy, samples[np.all(has, axis=0)], kind, random))
    return _joined(parts, [kind.flags for kind in kinds])


def with_modes(policy: Policy, samples: Samples, kind: Kind = MODES) -> Policy:
    """A new part decides the code generator's modes, and `policy` all else, as it did."""
    samples = dataclasses.replace(samples.as_pairwise(), inputs=samples.inputs[:, 0])
    part = _part(policy, samples, kind, seeds.generator(0, 'modes'))
    return _joined([policy, part], [{'is_mode': 0}, {'is_mode': 1}])
