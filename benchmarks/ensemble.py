"""Several policies learn from one run's samples, and one network then learns their mean.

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
from compiler_opt.problems.base import Array
from compiler_opt.progress import Progress
from compiler_opt.rollout import lessons, local
from compiler_opt.rollout.jobs import Job
from compiler_opt.rollout.samples import Samples
from compiler_opt.training.trainer import Trainer

_ROUNDS = 12  # Of `Update.steps_per_iteration`.
_FITTING = Cloning(steps=30_000, batch_size=512, learning_rate=3e-3)
_NOISE = 0.2  # In standard deviations. It asks the members about decisions near the real ones.


def _recoded(inputs: Array, source: Policy, target: Policy) -> Array:
    plain = inputs * source.encoder.scale + source.encoder.mean
    return np.asarray((plain - target.encoder.mean) / target.encoder.scale, np.float32)


def member(start: Policy, samples: Samples, collector: Policy, trainer: Trainer) -> Policy:
    """Trains `start` on the samples that `collector` made."""
    samples = dataclasses.replace(samples, inputs=_recoded(samples.inputs, collector, start))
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


def distil(student: Policy, members: Sequence[Policy], inputs: Array) -> Policy:
    random = seeds.generator(0, 'distil')
    near = inputs + random.normal(0, _NOISE, inputs.shape).astype(np.float32)
    inputs = np.concatenate([inputs, near])
    masks = np.ones((len(inputs), student.problem.actions_per_row), bool)
    logits = [each.logits(_recoded(inputs, student, each), masks) for each in members]
    targets = probabilities(np.mean(logits, axis=0))
    return cloning.fit(student, (inputs, masks, targets), _FITTING, random)
