"""Answers the channel with a decider's actions, and remembers them."""

import dataclasses
import struct
from collections.abc import Callable
from pathlib import Path

import numpy as np

from compiler_opt.errors import CompileError
from compiler_opt.llvm import plugin
from compiler_opt.llvm.channel import Header, TensorSpec
from compiler_opt.llvm.plugin import Note
from compiler_opt.policy.layout import Layout
from compiler_opt.policy.network import Choose, Decider, Policy
from compiler_opt.problems.base import Array, Problem

_ADVICE_FORMATS = {'=i8': '=q', '=i4': '=i', '=f4': '=f', '=f8': '=d'}


class Heuristic:
    """LLVM's own choice where the channel sends it, else the problem's rule."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem

    def chooser(self, layout: Layout) -> Choose:
        default = self._problem.default_feature
        if default is not None and default in layout.header.names:
            return lambda record: int(layout.features(record)[default][0])
        return lambda record: self._problem.rule(layout.features(record))


@dataclasses.dataclass(frozen=True)
class Stochastic:
    """A decider that samples the policy's actions."""

    policy: Policy
    random: np.random.Generator

    def chooser(self, layout: Layout) -> Choose:
        score = self.policy.scorer(layout)
        return lambda record: int(
            (score(record) + self.random.gumbel(size=layout.actions)).argmax()
        )


@dataclasses.dataclass(frozen=True)
class ByFunction:
    """Picks a decider by the function that is being compiled, which the allocator names."""

    decider_for: Callable[[str], Decider]

    def chooser(self, layout: Layout, function: str = '') -> Choose:
        return self.decider_for(function).chooser(layout)


class Advisor:
    """Answers the questions of one compile, or holds the answers that the plugin gave."""

    def __init__(self, problem: Problem, decider: Decider) -> None:
        self._problem = problem
        self._decider = decider
        self.layout: Layout | None = None
        self.records: list[bytes] = []
        self.contexts: list[str] = []
        self.actions: list[int] = []
        self.pinned: list[int] = []  # From the plugin: 1 where a pin gave the action.
        self.idle: list[int] = []  # From the plugin: 1 where a pass ran and changed nothing.
        self.overruled: list[int] = []  # From the plugin: 1 where a pin changed the action.
        self.notes: list[Note] = []
        self.snapshots: list[bytes] = []

    def begin(self, header: Header) -> None:
        if self.layout is not None and self.layout.header == header:
            return
        if header.advice.dtype not in _ADVICE_FORMATS or not header.features:
            raise CompileError(f'the compiler asks for advice of an unknown kind: {header.advice}')
        self.layout = Layout(header, self._problem)
        self._choose = self._decider.chooser(self.layout)
        self._pack = struct.Struct(_ADVICE_FORMATS[header.advice.dtype]).pack

    def advise(self, record: bytes, context: str) -> bytes:
        if isinstance(self._decider, ByFunction) and self.contexts[-1:] != [context]:
            assert self.layout is not None
            self._choose = self._decider.chooser(self.layout, context)
        advice = self._choose(record)
        self.records.append(record)
        self.contexts.append(context)
        self.actions.append(advice)
        if (name := self._problem.tie_breaker) and self.layout:
            step = self._problem.advice_step
            advice = advice * step + min(int(self.layout.features(record)[name][0]), step - 1)
        return self._pack(advice)

    def read_record(self, stem: Path) -> None:
        """Takes the decisions that the plugin wrote down. Each one's context is its site."""
        for names, sites, rows in plugin.records(stem):
            features = tuple(TensorSpec(name, '=i4', (1,)) for name in names)
            advice = TensorSpec(self._problem.decision, '=i8', (1,))
            self.layout = Layout(Header(features, advice), self._problem)
            table = np.frombuffer(rows, np.int32).reshape(len(sites), len(names) + 2)
            self.records += [table[:, :-2].tobytes()] if sites else []
            self.contexts += sites
            self.actions += table[:, -2].tolist()
            self.pinned += (table[:, -1] & 1).tolist()
            self.idle += (table[:, -1] >> 1 & 1).tolist()
            self.overruled += (table[:, -1] >> 2).tolist()
        self.notes, self.snapshots = plugin.notes(stem), plugin.snapshots(stem)

    def llvm_actions(self) -> Array:
        """What `Heuristic` would have chosen at each decision."""
        if self.layout is None:
            return np.zeros(0, int)
        decisions, default = self.layout.parse(self.records), self._problem.default_feature
        if default is not None and default in self.layout.header.names:
            return decisions[default][:, 0]
        return np.array([self._problem.rule(decision) for decision in decisions], int)

    def differences(self) -> int:
        return int((self.llvm_actions() != self.actions).sum())
