"""Several policies learn from the same samples, and one network then learns their mean.

A policy is unsure where it has few samples, and there it can go badly wrong. Policies with
different starts go wrong in different places.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from compiler_opt.agents import cloning, factory
from compiler_opt.agents.settings import Cloning
from compiler_opt.algorithms.updates import LearningRate, Update
from compiler_opt.policy.network import Policy, probabilities
from compiler_opt.policy.samples import Samples
from compiler_opt.problems.base import Array, Input
from compiler_opt.progress import Progress
from compiler_opt.run_dir.checkpoints import State
from compiler_opt.system import seeds

_ROUNDS = 12  # Of `Update.steps_per_iteration`.
_FITTING = Cloning(steps=30_000, batch_size=512, learning_rate=3e-3)
_NOISE = 0.2  # In standard deviations. It asks the members about decisions near the real ones.
# Above this stake the samples come from a few callees and gain little, and one wrong guess costs
# kilobytes. So inlining loses up to `_CAUTION` of its log-odds there.
_SAFE_STAKE, _CAUTION = 400, 4.0


def _recoded(inputs: Array, source: Policy, target: Policy) -> Array:
    plain = inputs * source.encoder.scale + source.encoder.mean
    return np.asarray((plain - target.encoder.mean) / target.encoder.scale, np.float32)


def pooled(states: Sequence[State], reader: Policy) -> Samples:
    """The samples that these runs kept, as `reader` encodes them."""
    return Samples.join(
        [
            dataclasses.replace(
                each.replay, inputs=_recoded(each.replay.inputs, each.policy, reader)
            )
            for each in states
            if each.replay
        ]
    )


def member(start: Policy, samples: Samples, reader: Policy, seed: int) -> Policy:
    """Trains `start`, with gin's settings, on samples that `reader` encoded."""
    update = Update()
    samples = dataclasses.replace(samples, inputs=_recoded(samples.inputs, reader, start))
    learner = factory.Factory().learner(start, seed, update.batch_size, False)
    random, steps = seeds.generator(seed, 'member'), 0
    for _ in range(_ROUNDS):
        for batches, _ in update.steps(samples, learner.policy(averaged=False), random):
            now = Progress(steps=steps)
            learner.step(batches, LearningRate().at(now, int), now)
            steps += 1
    return learner.policy(averaged=True)


def _stakes(policy: Policy, inputs: Array) -> Array:
    """How much code inlining risks: the same answer is then given to the callee's other calls."""
    encoder = policy.encoder
    plain = np.sinh(inputs[:, 0] * encoder.scale + encoder.mean)
    cost, users = (
        plain[:, encoder.inputs.index(Input({name: 1}))]
        for name in ('cost_estimate', 'callee_users')
    )
    return np.asarray(cost.clip(0) * (users - 1).clip(1) ** 2)


def distil(student: Policy, members: Sequence[Policy], inputs: Array) -> Policy:
    random = seeds.generator(0, 'distil')
    near = inputs + random.normal(0, _NOISE, inputs.shape).astype(np.float32)
    inputs = np.concatenate([inputs, near])
    masks = np.ones((len(inputs), student.problem.actions_per_row), bool)
    logits = [each.logits(_recoded(inputs, student, each), masks) for each in members]
    mean = np.mean(logits, axis=0)
    mean[:, 1] -= _CAUTION * (_stakes(student, inputs) / _SAFE_STAKE - 1).clip(0, 1)
    targets = probabilities(mean)
    return cloning.fit(student, (inputs, masks, targets), _FITTING, random)
