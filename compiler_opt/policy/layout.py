"""Turns the channel's raw records into arrays of features."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from compiler_opt.llvm.channel import Header
from compiler_opt.problems.base import LAST_ROW, Array, Problem

# Stands in for infinity, which eviction features can be. NaN becomes 0.
LARGEST_FEATURE = 1e9


class Layout:
    """Names, types and the number of rows all come from the header."""

    def __init__(self, header: Header, problem: Problem) -> None:
        self.header = header
        self._problem = problem
        self._dtype = np.dtype([(f.name, f.dtype, (f.count,)) for f in header.features])
        self.rows = max(feature.count for feature in header.features)
        self.last_row = np.arange(self.rows) == self.rows - 1
        self.actions = self.rows * problem.actions_per_row

    def parse(self, records: Sequence[bytes]) -> Array:
        """A structured array with one element per decision."""
        return np.frombuffer(b''.join(records), self._dtype)

    def features(self, record: bytes) -> Mapping[str, Array]:
        return np.frombuffer(record, self._dtype)[0]  # type: ignore[no-any-return]

    def column(self, decisions: Any, name: str, ops: Any = np) -> Any:
        """A feature that the compiler sent, or one that follows from those."""
        if name in self._problem.derived:
            return self._problem.derive(name, decisions, ops)
        return self.last_row if name == LAST_ROW else decisions[name]

    def table(self, decisions: Array, names: Sequence[str]) -> Array:
        """[decisions, rows, names], all finite. A scalar feature is repeated in each row."""
        table = np.empty((len(decisions), self.rows, len(names)))
        for column, name in enumerate(names):
            table[:, :, column] = self.column(decisions, name)
        table[np.isnan(table)] = 0
        return table.clip(-LARGEST_FEATURE, LARGEST_FEATURE, out=table)

    def masks(self, decisions: Array) -> Array:
        """[decisions, actions]: which actions are legal."""
        if self._problem.mask_feature is None:
            return np.ones((len(decisions), self.actions), bool)
        legal = decisions[self._problem.mask_feature] > 0
        return np.repeat(legal, self._problem.actions_per_row, axis=1)
