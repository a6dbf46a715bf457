"""The policy in NumPy: what workers, `evaluate` and `launch` run."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from compiler_opt.errors import InputError
from compiler_opt.llvm.channel import Header
from compiler_opt.policy.encoder import Encoder
from compiler_opt.policy.layout import Layout
from compiler_opt.problems.base import LAST_ROW, Array, Problem

# A finite stand-in for minus infinity, so that entropy and its gradient stay finite.
MASKED_LOGIT = -1e9
ACTIVATIONS: dict[str, Callable[..., Array]] = {
    'tanh': np.tanh,
    'relu': functools.partial(np.maximum, 0),
}

Choose = Callable[[bytes], int]


class Decider(Protocol):
    def chooser(self, layout: Layout) -> Choose:
        """Returns the function from a raw record to an action, for one module."""


class PortableDecider(Decider, Protocol):
    """One that may have been made with another compiler."""

    def require_features(self, header: Header, compiler: str) -> None: ...


@dataclasses.dataclass(frozen=True, eq=False)
class Policy:
    """One small network that scores every row of a decision. As a `Decider` it is greedy."""

    problem: Problem
    header: Header  # Of the compiler that it was made with.
    encoder: Encoder
    weights: tuple[Array, ...]  # Each layer's kernel, then its bias.
    activation: str

    @staticmethod
    def describe_shape(hidden_layers: Sequence[int], activation: str, features: str) -> str:
        return f'hidden_layers={list(hidden_layers)}, {activation=}, {features=}'

    @property
    def shape(self) -> str:
        """In the words of the `Network` bindings."""
        features = 'asinh' if self.encoder.quantiles is None else 'quantiles'
        return self.describe_shape(list(map(len, self.weights[1:-2:2])), self.activation, features)

    def missing_features(self, header: Header) -> list[str]:
        return [name for name in self.encoder.features if name not in (*header.names, LAST_ROW)]

    def require_features(self, header: Header, compiler: str = 'this compiler') -> None:
        if missing := self.missing_features(header):
            raise InputError(
                f'the policy needs the features {", ".join(missing)}, which {compiler} does not '
                'send; use the clang that it was trained with, or train a policy with this one'
            )

    def logits(self, inputs: Array, masks: Array) -> Array:
        """[decisions, actions], from encoded inputs."""
        values = inputs.reshape(-1, inputs.shape[-1])
        for kernel, bias in zip(self.weights[:-2:2], self.weights[1:-2:2], strict=True):
            values = ACTIVATIONS[self.activation](values @ kernel + bias)
        values = values @ self.weights[-2] + self.weights[-1]
        return np.where(masks, values.reshape(masks.shape), np.float32(MASKED_LOGIT))

    def scorer(self, layout: Layout) -> Callable[[bytes], Array]:
        """`logits` of one raw record. Clang waits on this, so all that can be is done ahead."""
        self.require_features(layout.header)
        encoder, activation = self.encoder, ACTIVATIONS[self.activation]
        weights = [weight.astype(float) for weight in self.weights]
        weights[1] -= (encoder.mean / encoder.scale) @ weights[0]
        weights[0] /= encoder.scale[:, None]
        layers = list(zip(weights[::2], weights[1::2], strict=True))
        scalars = all(f.dtype == '=i8' and f.count == 1 for f in layout.header.features)
        if scalars and encoder.quantiles is None:
            return _scalar_scorer(encoder, layout.header, layers, self.activation)
        *hidden, (last_kernel, last_bias) = layers
        low, high = encoder.bounds

        def forward(values: Array) -> Array:
            values = encoder.compress(np.minimum(np.maximum(values, low), high))
            for kernel, bias in hidden:
                values = activation(values.dot(kernel) + bias)
            return values.dot(last_kernel) + last_bias  # type: ignore[no-any-return]

        names = encoder.features
        matrix = encoder.matrix(names)

        def score_legal_rows(record: bytes) -> Array:
            decision = layout.parse([record])
            legal = layout.masks(decision).reshape(layout.rows, -1)
            rows = legal.any(axis=1)
            scores = np.full(legal.shape, MASKED_LOGIT)
            scores[rows] = forward(layout.table(decision, names)[0, rows].dot(matrix))
            return scores.ravel()

        return score_legal_rows

    def chooser(self, layout: Layout) -> Choose:
        score = self.scorer(layout)
        return lambda record: int(score(record).argmax())


def _scalar_scorer(
    encoder: Encoder,
    header: Header,
    layers: Sequence[tuple[Array, Array]],
    activation: str,
) -> Callable[[bytes], Array]:
    """Scores one row of integers in place: at this size, the time goes into calling NumPy."""
    integers = np.zeros(len(header.features), np.int64)
    raw = integers.data.cast('B')
    matrix, (low, high) = encoder.matrix(header.names), encoder.bounds
    # Each layer's input ends in a 1, which brings in the bias.
    kernels = [np.vstack(layer) for layer in layers]
    given = [np.ones(len(kernel)) for kernel in kernels]
    inputs, *outputs = (values[:-1] for values in given)
    squashes = [ACTIVATIONS[activation]] * len(outputs)
    if activation == 'relu':  # NumPy is slow to convert a plain 0.
        squashes = [functools.partial(np.maximum, np.zeros_like(output)) for output in outputs]
    hidden = list(zip(given, kernels, outputs, squashes, strict=False))
    last_given, last_kernel = given[-1], kernels[-1]

    def score(record: bytes) -> Array:
        raw[:] = record
        integers.dot(matrix, inputs)
        np.maximum(inputs, low, out=inputs)
        np.minimum(inputs, high, out=inputs)
        np.arcsinh(inputs, inputs)
        for values, kernel, output, squash in hidden:
            squash(values.dot(kernel, output), out=output)
        return last_given.dot(last_kernel)  # type: ignore[no-any-return]

    return score


def probabilities(logits: Array) -> Array:
    exponentials = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return np.asarray(exponentials / exponentials.sum(axis=-1, keepdims=True))
