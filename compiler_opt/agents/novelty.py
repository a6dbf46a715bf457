"""Random network distillation (RND): an exploration bonus from a predictor's error."""

from typing import Any

import numpy as np

from compiler_opt.agents import networks
from compiler_opt.agents.runtime import keras, tf
from compiler_opt.agents.settings import RandomNetworkDistillation
from compiler_opt.policy.network import Policy
from compiler_opt.policy.samples import Samples
from compiler_opt.problems.base import Array
from compiler_opt.system import seeds


class Novelty:
    """A random network, and a predictor of it that learns from what is tried."""

    def __init__(self, policy: Policy, settings: RandomNetworkDistillation, seed: int) -> None:
        self._steps = settings.steps
        self._per_row = policy.problem.actions_per_row
        inputs = len(policy.encoder.inputs) * self._per_row
        sizes = [inputs, settings.width, settings.width]
        random = seeds.generator(seed, 'novelty')
        self._target = networks.initial_weights(sizes, random)
        self._predictor = [tf.Variable(w) for w in networks.initial_weights(sizes, random)]
        self._optimizer = keras.optimizers.Adam(settings.learning_rate, jit_compile=False)
        self._optimizer.build(self._predictor)
        self._step = tf.function(
            self._fit, input_signature=[tf.TensorSpec([None, inputs])], autograph=False
        )

    @property
    def variables(self) -> list[Any]:
        return [*self._predictor, *self._optimizer.variables]

    def _fit(self, tried: Any) -> Any:
        target = networks.forward(self._target, 'tanh', tried)
        with tf.GradientTape() as tape:
            guess = networks.forward(self._predictor, 'tanh', tried)
            errors = tf.reduce_mean(tf.square(guess - target), axis=1)
            loss = tf.reduce_mean(errors)
        gradients = tape.gradient(loss, self._predictor)
        self._optimizer.apply_gradients(zip(gradients, self._predictor, strict=True))
        return errors

    def visit(self, samples: Samples) -> Array:
        """Returns the predictor's error on each state and action, and then trains it on them."""
        rows, choices = np.divmod(samples.actions, self._per_row)
        every = np.arange(len(samples))
        tried = np.zeros((len(samples), self._per_row, samples.inputs.shape[-1]), np.float32)
        tried[every, choices] = samples.inputs[every, rows]
        errors = [self._step(tried.reshape(len(samples), -1)) for _ in range(self._steps)]
        return np.asarray(errors[0])
