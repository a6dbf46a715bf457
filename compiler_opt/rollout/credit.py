"""Credit: how a module is explored, and what each of its decisions is then held to have earned."""

import dataclasses
from collections.abc import MutableMapping
from typing import Protocol, runtime_checkable

import gin
import numpy as np

from compiler_opt.llvm.corpus import Module
from compiler_opt.llvm.sizes import Costs
from compiler_opt.policy.layout import Layout
from compiler_opt.policy.network import Choose, Policy
from compiler_opt.rollout import probing
from compiler_opt.rollout.compiler import Compiler
from compiler_opt.rollout.link import Change, LinkModel
from compiler_opt.rollout.samples import NO_RIVAL, Samples
from compiler_opt.settings import Count, Settings, Share


@dataclasses.dataclass(frozen=True)
class Rollout:
    """What a worker learnt from one visit to a module."""

    costs: Costs  # Under the policy.
    decisions: int = 0
    samples: Samples | None = None
    changes: list[list[Change]] = dataclasses.field(default_factory=list)
    failures: list[str] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class Ledger:
    """What the trainer knows of a module when its rollout comes back."""

    module: Module
    baseline: Costs
    link: LinkModel
    memory: MutableMapping[str, float]  # Saved with each checkpoint.
    key: str  # The module's key in `memory`.


@runtime_checkable
class Credit(Protocol):
    @property
    def compiles_per_module(self) -> int: ...

    def explore(self, compiler: Compiler, policy: Policy, random: np.random.Generator) -> Rollout:
        """Runs on a worker."""

    def advantages(self, rollout: Rollout, ledger: Ledger) -> list[float]:
        """Runs in the trainer. Gives one number for each of the rollout's samples."""


def visit(
    compiler: Compiler,
    credit: Credit,
    policy: Policy,
    random: np.random.Generator,
    with_baseline: bool,
) -> tuple[Rollout, Costs | None]:
    """A worker's task for one module of an iteration."""
    baseline = compiler.plain().costs if with_baseline else None
    return credit.explore(compiler, policy, random), baseline


@gin.configurable
@dataclasses.dataclass(frozen=True)
class FunctionCredit(Settings):
    """A decision earns what changing it alone does to the linked program. See `probing`."""

    probe_compiles: Count = 3  # After each greedy compile.
    # The features do not show whether a callee can go away. Inlining a large one then gains a few
    # bytes, or rarely loses all of its own, and a run sees too few of the losses to price them.
    removal_discount: Share = 0.12
    # This much of the credit is counted as if no other module held the same COMDATs. How widely a
    # template is shared here says little about another program.
    object_share: Share = 0.0

    @property
    def compiles_per_module(self) -> int:
        return 1 + self.probe_compiles

    def explore(self, compiler: Compiler, policy: Policy, random: np.random.Generator) -> Rollout:
        greedy = compiler.run(policy, sites=True)
        found = probing.explore(compiler, policy, greedy, self.probe_compiles, random)
        if found is None:
            return Rollout(greedy.costs)
        return Rollout(greedy.costs, found.decisions, found.samples, found.changes, found.failures)

    def advantages(self, rollout: Rollout, ledger: Ledger) -> list[float]:
        views = [(1 - self.object_share, ledger.link), (self.object_share, LinkModel({}))]
        return [
            sum(
                share * link.gain(ledger.module, each, self.removal_discount)
                for share, link in views
            )
            for each in rollout.changes
        ]


@dataclasses.dataclass(frozen=True)
class _Sampling:
    policy: Policy
    random: np.random.Generator

    def chooser(self, layout: Layout) -> Choose:
        score = self.policy.scorer(layout)
        return lambda record: int(
            (score(record) + self.random.gumbel(size=layout.actions)).argmax()
        )


@gin.configurable
@dataclasses.dataclass(frozen=True)
class ModuleCredit(Settings):
    """Every decision of a sampled compile earns 1 - object size / that size's moving average."""

    average_decay: Share = 0.8

    @property
    def compiles_per_module(self) -> int:
        return 1

    def explore(self, compiler: Compiler, policy: Policy, random: np.random.Generator) -> Rollout:
        episode = compiler.run(_Sampling(policy, random))
        layout, actions = episode.advisor.layout, np.array(episode.advisor.actions)
        if layout is None or not len(actions):
            return Rollout(episode.costs)
        decisions = layout.parse(episode.advisor.records)
        samples = Samples(
            policy.encoder.encode(layout, decisions),
            layout.masks(decisions),
            actions,
            np.full(len(actions), NO_RIVAL),
            np.zeros(len(actions), np.float32),
        )
        return Rollout(episode.costs, len(actions), samples)

    def advantages(self, rollout: Rollout, ledger: Ledger) -> list[float]:
        average, cost = ledger.memory.get(ledger.key, ledger.baseline.total), rollout.costs.total
        ledger.memory[ledger.key] = self.average_decay * average + (1 - self.average_decay) * cost
        return [1 - cost / average if average else 0.0] * rollout.decisions
