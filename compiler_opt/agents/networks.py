"""The policy's network in TensorFlow. It computes the same as `policy.network`."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from compiler_opt.agents.runtime import tf, tf_agents, tfp
from compiler_opt.policy.network import MASKED_LOGIT
from compiler_opt.problems.base import Array


def initial_weights(sizes: Sequence[int], random: np.random.Generator) -> tuple[Array, ...]:
    weights = []
    for before, after in itertools.pairwise(sizes):
        weights += [random.normal(0, before**-0.5, (before, after)), np.zeros(after)]
    return tuple(weight.astype(np.float32) for weight in weights)


def forward(weights: Sequence[Any], activation: str, values: Any) -> Any:
    """[n, inputs] to [n, outputs]."""
    for kernel, bias in zip(weights[:-2:2], weights[1:-2:2], strict=True):
        values = getattr(tf.nn, activation)(values @ kernel + bias)
    return values @ weights[-2] + weights[-1]


def logits(weights: Sequence[Any], activation: str, inputs: Any, masks: Any) -> Any:
    """Scores every row with the same weights."""
    scores = forward(weights, activation, tf.reshape(inputs, [-1, inputs.shape[-1]]))
    return tf.where(masks, tf.reshape(scores, [-1, masks.shape[-1]]), MASKED_LOGIT)


class ActorNetwork(tf_agents.networks.Network):  # type: ignore[misc]
    """The policy, as TF-Agents wants it: from inputs and masks to a distribution."""

    def __init__(self, observation_spec: Any, weights: Sequence[Array], activation: str) -> None:
        super().__init__(observation_spec, state_spec=(), name='actor')
        self.parameters = [  # `PPOAgent` finds the weights for its L2 loss by name.
            tf.Variable(each, name='kernel' if each.ndim == 2 else 'bias') for each in weights
        ]
        self._activation = activation

    def call(
        self, observation: Any, step_type: Any = (), network_state: Any = (), training: bool = False
    ) -> tuple[Any, Any]:
        masks = observation['masks'] > 0
        scores = logits(list(self.parameters), self._activation, observation['inputs'], masks)
        return tfp.distributions.Categorical(logits=scores, dtype=tf.int64), network_state


class NoValueNetwork(tf_agents.networks.Network):  # type: ignore[misc]
    """`PPOAgent` requires one, but its advantages come from the critics or from credit."""

    def call(
        self, observation: Any, step_type: Any = (), network_state: Any = (), training: bool = False
    ) -> tuple[Any, Any]:
        return tf.zeros(tf.shape(observation['masks'])[:-1]), network_state
