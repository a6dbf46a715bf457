"""The policy in NumPy: what workers, `evaluate` and `launch` run."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

import numpy as np

from compiler_opt.errors import InputError
from compiler_opt.llvm.channel import Header
from compiler_opt.llvm.options import Choice
from compiler_opt.llvm.sites import Site
from compiler_opt.policy.constraints import Constraints
from compiler_opt.policy.encoder import Encoder
from compiler_opt.policy.layout import Layout
from compiler_opt.policy.pins import Edits, Pin
from compiler_opt.problems.base import LAST_ROW, Array, Input, Problem

# A finite stand-in for minus infinity, so that entropy and its gradient stay finite.
MASKED_LOGIT = -1e9
ACTIVATIONS: dict[str, Callable[..., Array]] = {
    'tanh': np.tanh,
    'relu': functools.partial(np.maximum, 0),
}

Choose = Callable[[bytes], int]


class Decider(Protocol):
    """Whatever chooses actions: a policy, a rule or a SavedModel."""

    def chooser(self, layout: Layout) -> Choose:
        """Returns the function from a raw record to an action, for one module."""


class PortableDecider(Decider, Protocol):
    """A decider that may have been trained with another compiler."""

    def require_features(self, header: Header, compiler: str) -> None: ...


@dataclasses.dataclass(frozen=True, eq=False)
class Policy:
    """One small network that scores every row of a decision. As a `Decider` it is greedy."""

    problem: Problem
    header: Header  # The features of the compiler that it was trained with.
    encoder: Encoder
    weights: tuple[Array, ...]  # Each layer's kernel, then its bias.
    activation: str
    pins: Mapping[Site, Pin] = dataclasses.field(default_factory=dict)  # By site; for the plugin.
    edits: Edits = Edits()  # The lines of `pins.txt` that the user wrote. `pins` includes them.
    constraints: Constraints = Constraints()  # For the plugin.
    # Whether it follows two hand-written rules: see plugin/imports.h and plugin/rust.h.
    limits_imports: bool = False
    options: tuple[Choice, ...] = ()  # Program-wide, for the plugin.
    # Whether it was built with a program's own link, and obeyed every constraint there. On bare
    # metal, a user's build applies only such a policy.
    is_fitted: bool = False
    defers: bool = False  # On the channel: the network is not asked, and LLVM decides everything.

    def pinned(self, more: Mapping[Site, Pin]) -> 'Policy':
        return dataclasses.replace(self, pins={**self.pins, **more})

    def edited(self, edits: Edits) -> 'Policy':
        """With the user's pins in place of any others for the same decisions."""
        if not (edits.lines or self.edits.lines):
            return self
        gone = self.edits.pins.keys() - edits.pins.keys()
        others = {s: pin for s, pin in self.pins.items() if not (edits.holds(s) or s in gone)}
        return dataclasses.replace(self, pins=others | edits.pins, edits=edits)

    def constrained(self, constraints: Constraints) -> 'Policy':
        """Returns `self` if nothing changes, since builds are cached by the policy's identity."""
        if constraints == self.constraints:
            return self
        return dataclasses.replace(self, constraints=constraints)

    def reopened(self) -> 'Policy':
        """A saved policy as a starting point, which is about to change."""
        if not (self.is_fitted or self.defers):
            return self
        constraints = dataclasses.replace(self.constraints, clang_sources=None)
        return dataclasses.replace(self, is_fitted=False, defers=False, constraints=constraints)

    def alone(self) -> 'Policy':
        """The network, without pins or program-wide options."""
        if not (self.pins or self.options or self.edits.lines):
            return self
        return dataclasses.replace(self, pins={}, options=(), edits=Edits())

    def has_input_for(self, site: Site) -> bool:
        """The network is not asked about a pass that it has no input for, and cannot learn it."""
        return site.is_call or site.flag in self.encoder.features

    def _llvm_choice_input(self) -> tuple[int, float, float]:
        """The index of the input for LLVM's choice, and its encoded values for no and yes."""
        encoder, name = self.encoder, str(self.problem.default_feature)
        column, table = encoder.inputs.index(Input({name: 1})), np.zeros((2, len(encoder.features)))
        table[1, encoder.features.index(name)] = 1
        no, yes = encoder.encode_table(table)[:, column].tolist()
        return column, no, yes

    def llvm_choices(self, inputs: Array) -> Array:
        """LLVM's action at each of these encoded decisions. It needs the plugin."""
        column, no, yes = self._llvm_choice_input()
        return (inputs[:, column] > (no + yes) / 2).astype(np.int64)

    def echo(self) -> 'Policy':
        """A policy that repeats LLVM's choices, through the last unit of each layer.

        The other hidden units are kept, so that a warmstart from it can still learn. The channel's
        networks do not see LLVM's choice, so one of those is switched off instead.
        """
        if not self.problem.names_sites:
            return dataclasses.replace(self, defers=True)
        given = self.constraints
        # It changes nothing, so the plugin need take no precaution.
        constraints = Constraints(given.globs, is_checked=True, may_grow_stack=given.may_grow_stack)
        if given.clang_sources is not None:
            constraints = dataclasses.replace(constraints, clang_sources=frozenset())
        encoder = dataclasses.replace(self.encoder, quantiles=None)
        plain = Policy(self.problem, self.header, encoder, self.weights, self.activation)
        row, no, yes = plain._llvm_choice_input()
        weights = [each.copy() for each in self.weights]
        weights[-2][:], weights[-1][:] = 0, (1, 0)
        for kernel, bias in zip(weights[::2], weights[1::2], strict=True):
            kernel[:, -1] = 0
            kernel[row, -1], bias[-1] = 4 / (yes - no), -4 * no / (yes - no)
            row, no, yes = -1, 0, 1
        return dataclasses.replace(plain, weights=tuple(weights), constraints=constraints)

    @staticmethod
    def describe_shape(hidden_layers: Sequence[int], activation: str, features: str) -> str:
        return f'hidden_layers={list(hidden_layers)}, {activation=}, {features=}'

    @property
    def shape(self) -> str:
        """The network's shape, written as `Network` bindings."""
        features = 'asinh' if self.encoder.quantiles is None else 'quantiles'
        return self.describe_shape(list(map(len, self.weights[1:-2:2])), self.activation, features)

    def missing_features(self, header: Header) -> list[str]:
        known = (*header.names, LAST_ROW, *self.problem.derived)
        return [name for name in self.encoder.features if name not in known]

    def require_features(self, header: Header, compiler: str = 'this compiler') -> None:
        if self.problem.needs_modules:
            raise InputError(
                f'the policy needs the code of its problem, {self.problem.name}; give '
                f'--import={self.problem.missing_modules[0]}'
            )
        if missing := self.missing_features(header):
            raise InputError(
                f'the policy needs the features {", ".join(missing)}, which {compiler} does not '
                'send; use the clang that it was trained with, or train a policy with this one'
            )

    def hidden(self, inputs: Array) -> Array:
        """[decisions * rows, units]: what the last layer reads."""
        values = inputs.reshape(-1, inputs.shape[-1])
        for kernel, bias in zip(self.weights[:-2:2], self.weights[1:-2:2], strict=True):
            values = ACTIVATIONS[self.activation](values @ kernel + bias)
        return values

    def _scores(self, inputs: Array) -> Array:
        return np.asarray(self.hidden(inputs) @ self.weights[-2] + self.weights[-1])

    def logits(self, inputs: Array, masks: Array) -> Array:
        """[decisions, actions], from encoded inputs."""
        return np.where(masks, self._scores(inputs).reshape(masks.shape), np.float32(MASKED_LOGIT))

    def scorer(self, layout: Layout) -> Callable[[bytes], Array]:
        """`logits` of one raw record. Clang waits on this, so only the legal rows are scored."""
        self.require_features(layout.header)
        encode = self.encoder.function(names := self.encoder.features)
        if all(each.dtype == '=i8' and each.count == 1 for each in layout.header.features):
            encode = self.encoder.function(layout.header.names)  # The record is its own row.
            return lambda record: self._scores(encode(np.frombuffer(record, np.int64)))[0]

        def score(record: bytes) -> Array:
            decision = layout.parse([record])
            legal = layout.masks(decision).reshape(layout.rows, -1)
            scores, rows = np.full(legal.shape, MASKED_LOGIT), legal.any(axis=1)
            scores[rows] = self._scores(encode(layout.table(decision, names)[0, rows]))
            return scores.ravel()

        return score

    def chooser(self, layout: Layout) -> Choose:
        score = self.scorer(layout)
        return lambda record: int(score(record).argmax())


def probabilities(logits: Array) -> Array:
    exponentials = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return np.asarray(exponentials / exponentials.sum(axis=-1, keepdims=True))
