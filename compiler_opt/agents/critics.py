"""Fits the critics by AdamW. `algorithms.critic_data` says what they are fitted to."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from compiler_opt.agents.runtime import keras, quiet, tf
from compiler_opt.algorithms.base import CriticBatches
from compiler_opt.policy.critics import Critics


class CriticFitter:
    """Each fit starts its optimiser afresh, so a run need save only the critics' weights."""

    def __init__(self, shapes: tuple[tuple[int, ...], ...], weight_decay: float) -> None:
        self._weights = [tf.Variable(tf.zeros(each)) for each in shapes]
        self._optimizer = keras.optimizers.AdamW(weight_decay=weight_decay, jit_compile=False)
        self._optimizer.exclude_from_weight_decay(self._weights[1::2])
        self._optimizer.build(self._weights)
        self._take_steps = tf.function(self._steps, jit_compile=True, autograph=False)

    def _loss(self, inputs: Any, targets: Any, shares: Any) -> Any:
        first, first_bias, second, second_bias, last, last_bias = self._weights
        values = tf.nn.relu(tf.einsum('bi,nio->nbo', inputs, first) + first_bias)
        values = tf.nn.relu(values @ second + second_bias)
        outputs = tf.transpose((values @ last + last_bias)[..., 0])
        of_stakes = tf.square(outputs[:, :1] - targets[:, :1]) / 2
        of_odds = tf.nn.sigmoid_cross_entropy_with_logits(targets[:, 1:], outputs[:, 1:])
        return tf.reduce_sum(tf.reduce_mean(tf.concat([of_stakes, of_odds], 1) * shares, 0))

    def _steps(self, inputs: Any, targets: Any, shares: Any, rates: Any) -> None:
        """A call from Python costs more than a step, so each call takes many."""

        def step(index: Any) -> Any:
            with tf.GradientTape() as tape:
                loss = self._loss(inputs[index], targets[index], shares[index])
            self._optimizer.learning_rate.assign(rates[index])
            gradients = tape.gradient(loss, self._weights)
            self._optimizer.apply_gradients(zip(gradients, self._weights, strict=True))
            return [index + 1]

        tf.while_loop(lambda index: index < tf.size(rates), step, [0])

    def fit(self, critics: Critics, batches: Iterable[CriticBatches]) -> Critics:
        for variable, value in zip(self._weights, critics.weights, strict=True):
            variable.assign(value)
        for variable in self._optimizer.variables:
            variable.assign(tf.zeros_like(variable))
        for each in batches:
            self._take_steps(*(np.asarray(array, np.float32) for array in each))
        return Critics(tuple(each.numpy() for each in self._weights))


_fitter = functools.cache(CriticFitter)  # Compiling its steps takes seconds.


def fit(critics: Critics, batches: Iterable[CriticBatches], weight_decay: float) -> Critics:
    with quiet():
        shapes = tuple(each.shape for each in critics.weights)
        return _fitter(shapes, weight_decay).fit(critics, batches)
