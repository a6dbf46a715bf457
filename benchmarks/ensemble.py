"""Several policies learn from the same samples, and one network then learns their mean.

A policy is unsure where it has few samples, and there it can go badly wrong. Policies with
different starts go wrong in different places.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from compiler_opt import seeds
from compiler_opt.agents import cloning, factory
from compiler_opt.agents.settings import Cloning
from compiler_opt.llvm import toolchain
from compiler_opt.llvm.corpus import Module
from compiler_opt.policy.network import Policy, probabilities
from compiler_opt.problems.base import Array, Input
from compiler_opt.progress import Progress
from compiler_opt.rollout import lessons, local
from compiler_opt.rollout.jobs import Job
from compiler_opt.rollout.samples import Samples
from compiler_opt.training.checkpoints import State
from compiler_opt.training.trainer import Trainer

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


def member(start: Policy, samples: Samples, reader: Policy, trainer: Trainer) -> Policy:
    """Trains `start` on samples that `reader` encoded."""
    samples = dataclasses.replace(samples, inputs=_recoded(samples.inputs, reader, start))
    learner = factory.Factory().learner(start, trainer.seed, trainer.update.batch_size, False)
    random, steps = seeds.generator(trainer.seed, 'member'), 0
    for _ in range(_ROUNDS):
        for batches, _ in trainer.update.steps(samples, learner.policy(averaged=False), random):
            now = Progress(steps=steps)
            learner.step(batches, trainer.learning_rate.at(now, int), now)
            steps += 1
    return learner.policy(averaged=True)


def decisions(policy: Policy, modules: Sequence[Module]) -> Array:
    """The inputs of each different decision that it meets in these modules."""
    task = functools.partial(lessons.record, teacher=policy, with_default=False)
    executor = local.LocalExecutor(toolchain.find().clang, 600, local.usable_cores())
    with contextlib.closing(executor):
        results = executor.map([Job(policy.problem, module, task) for module in modules])
    met = lessons.Lessons.join([result.value for result in results if result.value])
    return np.unique(policy.encoder.encode(met.layout, met.decisions), axis=0)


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
