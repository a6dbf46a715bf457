"""Fits a policy of the plugin to a run's samples anew, for programs that the run never saw.

A network learns its few large callees by heart, and then loses kilobytes on others. So several are
fitted from different starts, under noise and L2, and one learns their mean.
"""

import dataclasses

import numpy as np

from compiler_opt.agents import cloning, networks
from compiler_opt.agents.settings import Cloning
from compiler_opt.policy.network import Policy, probabilities
from compiler_opt.policy.samples import Samples
from compiler_opt.problems.base import Array, Input
from compiler_opt.system import seeds

_HIDDEN_LAYERS = (64, 64)  # The default, so that a run can start from it.
_MEMBERS, _DRAWS = 5, 400_000
_FITTING = Cloning(steps=4000, batch_size=512, learning_rate=3e-3)
_DISTILLING = dataclasses.replace(_FITTING, steps=20_000)
_NOISE, _L2 = 0.45, 0.003  # The noise is in standard deviations, on inputs that are not flags.
_CAUTION = 1.6  # A comparison that LLVM's choice wins weighs this much more.
_PASS_WEIGHT = 2.0  # Skips move fewer bytes than calls, and would get too little of the network.
_LARGEST_WEIGHT = 40  # In units of the mean.


def _flag(policy: Policy, inputs: Array, name: str) -> Array:
    encoder = policy.encoder
    column = encoder.inputs.index(Input({name: 1}))
    return np.asarray(inputs[:, 0, column] * encoder.scale[column] + encoder.mean[column] > 0.4)


def refit(policy: Policy, samples: Samples) -> Policy:
    """`policy` gives the features and their encoding."""
    samples, random = samples.as_pairwise(), seeds.generator(0, 'refit')
    llvm_won = samples.actions == _flag(policy, samples.inputs, 'llvm_choice')
    weights = samples.advantages.astype(float) * np.where(llvm_won, _CAUTION, 1)
    weights *= np.where(_flag(policy, samples.inputs, 'is_pass'), _PASS_WEIGHT, 1)
    weights = np.minimum(weights, _LARGEST_WEIGHT * weights.mean())
    counts = np.array([len(np.unique(each)) > 2 for each in samples.inputs[:, 0].T], np.float32)

    def drawn(chances: Array | None, noise: float) -> Samples:
        some = samples[random.choice(len(samples), _DRAWS, p=chances)]
        blur = random.standard_normal(some.inputs.shape, np.float32) * (noise * counts)
        return dataclasses.replace(some, inputs=some.inputs + blur)

    def fitted(some: Samples, targets: Array, settings: Cloning, l2: float) -> Policy:
        sizes = [len(counts), *_HIDDEN_LAYERS, 2]
        start = dataclasses.replace(policy, weights=networks.initial_weights(sizes, random))
        examples = (some.inputs, some.masks, targets.astype(np.float32))
        return cloning.fit(start, examples, settings, random, l2)

    draws = (drawn(weights / weights.sum(), _NOISE) for _ in range(_MEMBERS))
    members = [fitted(each, np.eye(2)[each.actions], _FITTING, _L2) for each in draws]
    near = drawn(None, _NOISE / 2)
    mean = np.mean([each.logits(near.inputs, near.masks) for each in members], axis=0)
    return fitted(near, probabilities(mean), _DISTILLING, 0)
