"""Fits a new network to a teacher: to a heuristic's choices, or to a policy's probabilities."""

import dataclasses
from typing import Any

import numpy as np

from compiler_opt.agents import networks
from compiler_opt.agents.runtime import keras, tf
from compiler_opt.agents.settings import Cloning, Network
from compiler_opt.algorithms.demonstrations import Demonstrations, Teacher
from compiler_opt.policy.encoder import Encoder
from compiler_opt.policy.network import Policy, probabilities
from compiler_opt.problems.base import RULE_RATIO, Array, Problem
from compiler_opt.system import seeds

_STEPS_PER_CALL = 100  # Enough to hide the cost of a call from Python.
# The squared distance from the teacher's action at which the log-odds reach `confidence`.
_BELL_WIDTH = 6


def clone(
    problem: Problem, demonstrations: Demonstrations, network: Network, cloning: Cloning, seed: int
) -> tuple[Policy, float]:
    """Returns the clone, and the percentage of its teacher's choices that it repeats."""
    random = seeds.generator(seed, 'cloning')
    layout = demonstrations.layout
    header = layout.header.without(None if problem.reads_default else problem.default_feature)
    chosen = random.permutation(len(demonstrations.actions))[: cloning.max_decisions]
    decisions, actions = demonstrations.decisions[chosen], demonstrations.actions[chosen]
    encoder = Encoder.fit(problem.inputs(header), layout, decisions, network.features != 'asinh')
    inputs, masks = encoder.encode(layout, decisions), layout.masks(decisions)

    # Soft targets, so that the clone is right when greedy and still explores.
    taught = np.arange(layout.actions) == actions[:, None]
    against = np.maximum(masks.sum(axis=1, keepdims=True) - 1, 1)
    if RULE_RATIO in encoder.features:  # Explore the rule's closest choices first.
        against = layout.table(decisions, [RULE_RATIO])[:, :, 0]
    targets = np.where(taught, np.exp(min(cloning.confidence, 50)), masks / against)
    # Bell-shaped targets, so that a slope on the logits shifts the chosen action.
    if problem.has_ordered_actions:
        distances = np.arange(layout.actions) - actions[:, None]
        targets = np.exp(-cloning.confidence * distances**2 / _BELL_WIDTH)
    targets = (targets / targets.sum(axis=1, keepdims=True)).astype(np.float32)

    sizes = [len(encoder.inputs), *network.hidden_layers, problem.actions_per_row]
    first, *later = networks.initial_weights(sizes, random)
    # An input that no decision varies gets no gradient, so random weights on it would stay.
    if problem.has_one_hot_inputs:
        first = first * np.ptp(inputs, axis=(0, 1)).astype(bool)[:, None]
    policy = Policy(problem, header, encoder, (first, *later), network.activation)
    policy = fit(policy, (inputs, masks, targets), cloning, random)
    return policy, 100 * float(np.mean(policy.logits(inputs, masks).argmax(axis=1) == actions))


def distil(
    teacher: Teacher, demonstrations: Demonstrations, network: Network, cloning: Cloning, seed: int
) -> tuple[Policy, float]:
    """Like `clone`, but fits a policy's probabilities.

    The student keeps the teacher's pins, options and rules.
    """
    random, old, layout = seeds.generator(seed, 'cloning'), teacher.policy, demonstrations.layout
    decisions = demonstrations.decisions
    decisions = decisions[old.problem.is_asked(decisions, old.encoder.features)]
    decisions = decisions[random.permutation(len(decisions))[: cloning.max_decisions]]
    encoder, header, by_quantile = old.encoder, old.header, network.features != 'asinh'
    if not teacher.lends_inputs or by_quantile != (encoder.quantiles is not None):
        inputs = encoder.inputs if teacher.lends_inputs else old.problem.inputs(header)
        encoder = Encoder.fit(inputs, layout, decisions, by_quantile)
    masks, table = layout.masks(decisions), encoder.encode(layout, decisions)
    targets = probabilities(old.logits(old.encoder.encode(layout, decisions), masks))
    sizes = [len(encoder.inputs), *network.hidden_layers, old.problem.actions_per_row]
    first, *later = networks.initial_weights(sizes, random)
    first = first * np.ptp(table, axis=(0, 1)).astype(bool)[:, None]  # See `clone`.
    student = dataclasses.replace(
        old, encoder=encoder, weights=(first, *later), activation=network.activation
    )
    student = fit(student, (table, masks, targets.astype(np.float32)), cloning, random)
    agrees = student.logits(table, masks).argmax(axis=1) == targets.argmax(axis=1)
    return student, 100 * float(agrees.mean())


def fit(
    policy: Policy,
    examples: tuple[Array, Array, Array],
    cloning: Cloning,
    random: np.random.Generator,
) -> Policy:
    """Moves its weights towards examples: inputs, masks, and the chance of each action."""
    weights = [tf.Variable(weight) for weight in policy.weights]
    optimizer = keras.optimizers.Adam(jit_compile=False)
    optimizer.build(weights)

    def step(inputs: Any, masks: Any, targets: Any, rate: Any) -> None:
        with tf.GradientTape() as tape:
            logits = networks.logits(weights, policy.activation, inputs, masks)
            loss = -tf.reduce_sum(targets * tf.nn.log_softmax(logits)) / cloning.batch_size
        optimizer.learning_rate.assign(rate)
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))

    # A call from Python costs more than a step, so each call takes many.
    def take_steps(tables: Any, batches: Any, rates: Any) -> None:
        def body(index: Any) -> Any:
            inputs, masks, targets = (tf.gather(table, batches[index]) for table in tables)
            step(inputs, masks, targets, rates[index])
            return [index + 1]

        tf.while_loop(lambda index: index < tf.size(rates), body, [0])

    compiled = tf.function(take_steps, jit_compile=True, autograph=False)
    tables, count = [tf.constant(table) for table in examples], len(examples[0])
    for first in range(0, cloning.steps, _STEPS_PER_CALL):
        done = np.arange(first, min(first + _STEPS_PER_CALL, cloning.steps))
        batches = np.array([random.integers(count, size=cloning.batch_size) for _ in done])
        rates = cloning.learning_rate * (1 - done / cloning.steps)
        compiled(tables, batches, rates.astype(np.float32))
    return dataclasses.replace(policy, weights=tuple(weight.numpy() for weight in weights))
