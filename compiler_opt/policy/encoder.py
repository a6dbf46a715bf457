"""Scales raw features, which span many orders of magnitude, into inputs for the network."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from compiler_opt.policy.layout import Layout
from compiler_opt.problems.base import Array, Input

_BUCKETS = 100  # Quantiles are percentiles.
SMALLEST_SCALE = 0.3  # Keeps a feature that hardly varied at the start from swamping the others.


@dataclasses.dataclass(frozen=True, eq=False)
class Encoder:
    """Compresses each input with asinh, or by its quantile if it has those, then standardises."""

    inputs: tuple[Input, ...]
    mean: Array
    scale: Array
    quantiles: Array | None = None  # [inputs, buckets]

    @classmethod
    def fit(
        cls, inputs: Sequence[Input], layout: Layout, decisions: Array, by_quantile: bool
    ) -> 'Encoder':
        plain = cls(tuple(inputs), np.zeros(len(inputs)), np.ones(len(inputs)))
        legal = layout.masks(decisions).reshape(len(decisions), layout.rows, -1).any(axis=2)
        values = plain._clipper(plain.features, np)(layout.table(decisions, plain.features))[legal]
        if by_quantile:
            quantiles = np.quantile(values, np.arange(_BUCKETS) / _BUCKETS, axis=0, method='lower')
            return dataclasses.replace(plain, quantiles=quantiles.T)
        values = np.arcsinh(values)
        floor = [min(SMALLEST_SCALE, each.span / 2) for each in inputs]
        return cls(plain.inputs, values.mean(axis=0), np.maximum(values.std(axis=0), floor))

    @property
    def features(self) -> list[str]:
        return list(dict.fromkeys(name for each in self.inputs for name in each.terms))

    def matrix(self, names: Sequence[str]) -> Array:
        """[names, inputs]: the weight of each feature in each input."""
        rows, matrix = {n: i for i, n in enumerate(names)}, np.zeros((len(names), len(self.inputs)))
        for column, each in enumerate(self.inputs):
            for name in each.terms.keys() & rows.keys():
                matrix[rows[name], column] = each.terms[name]
        return matrix

    @property
    def bounds(self) -> tuple[Array, Array]:
        low, high = np.array([(each.low, each.high) for each in self.inputs], float).T
        return low.copy(), high.copy()

    def _clipper(self, names: Sequence[str], ops: Any) -> Callable[[Any], Any]:
        matrix, low, high = map(ops.asarray, (self.matrix(names), *self.bounds))
        return lambda table: ops.minimum(ops.maximum(table @ matrix, low), high)

    def compress(self, values: Any, ops: Any = np) -> Any:
        if self.quantiles is None:
            return ops.arcsinh(values)
        return ops.mean(values[..., None] > ops.asarray(self.quantiles), axis=-1)

    def function(self, names: Sequence[str], ops: Any = np) -> Callable[[Any], Any]:
        """The one encoding, from features in the order of `names`. `ops` is NumPy or its like."""
        clip, mean, scale = (
            self._clipper(names, ops),
            ops.asarray(self.mean),
            ops.asarray(self.scale),
        )
        return lambda table: (self.compress(clip(table), ops) - mean) / scale

    def encode(self, layout: Layout, decisions: Array) -> Array:
        """[decisions, rows, inputs]"""
        return self.encode_table(layout.table(decisions, self.features))

    def encode_table(self, table: Array) -> Array:
        return np.asarray(self.function(self.features)(table), np.float32)
