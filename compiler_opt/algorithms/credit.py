"""Credit assignment: how a module is explored, and the advantage of each of its decisions."""

import collections
import dataclasses
import math
from collections.abc import MutableMapping
from itertools import compress
from typing import Protocol, runtime_checkable

import numpy as np

from compiler_opt.corpus.corpus import Module
from compiler_opt.execution.compiler import Compiler, Episode
from compiler_opt.llvm.sizes import Costs
from compiler_opt.moves import module_probes
from compiler_opt.policy.advisor import Stochastic
from compiler_opt.policy.network import Policy, probabilities
from compiler_opt.policy.samples import NO_ALTERNATIVE, Samples
from compiler_opt.problems.base import Array
from compiler_opt.reward.link import Change, LinkModel
from compiler_opt.settings import Count, NonNegative, Positive, Settings, Share, configurable

_SURE = 0.99  # Two compiles seldom differ on a decision whose best action is likelier than this.


@dataclasses.dataclass(frozen=True)
class Rollout:
    """What a worker learnt from one visit to a module."""

    costs: Costs  # Under the policy.
    decisions: int = 0
    samples: Samples | None = None
    changes: list[list[Change]] = dataclasses.field(default_factory=list)
    failures: list[str] = dataclasses.field(default_factory=list)
    other_costs: Costs | None = None  # The costs of a second compile under the policy.
    met: Array | None = None  # [decisions, inputs], in half precision.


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
    """A way to explore a module and to assign an advantage to each decision."""

    @property
    def compiles_per_module(self) -> int: ...

    def explore(self, compiler: Compiler, policy: Policy, random: np.random.Generator) -> Rollout:
        """Runs on a worker."""

    def advantages(self, rollout: Rollout, ledger: Ledger) -> list[float]:
        """Runs in the trainer. Gives one number for each of the rollout's samples."""


@runtime_checkable
class Comparing(Protocol):
    """A credit that measures better choices than the policy's, and so can give `regret`."""

    def regret(self, rollout: Rollout, ledger: Ledger) -> float:
        """The cost that the policy's choices lose against the best that were measured."""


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


def _gains(rollout: Rollout, ledger: Ledger, discount: float, object_share: float) -> list[float]:
    views = [(1 - object_share, ledger.link), (object_share, LinkModel({}))]
    return [
        sum(share * link.gain(ledger.module, each, discount) for share, link in views)
        for each in rollout.changes
    ]


@configurable
class FunctionCredit(Settings):
    """A decision earns the bytes that flipping it alone saves. See `moves/module_probes.py`."""

    probe_compiles: Count = 3  # After each greedy compile.
    # The features do not show whether a callee can go away. Inlining a large one then gains a few
    # bytes, or rarely loses all of its own, and a run sees too few of the losses to price them.
    removal_discount: Share = 0.12
    # This much of the credit is counted as if no other module held the same COMDATs. How widely a
    # template is shared here says little about another program.
    object_share: Share = 0.0
    skip_weight: NonNegative = 1.0  # It multiplies the odds of probing a skip rather than a call.

    @property
    def compiles_per_module(self) -> int:
        return 1 + self.probe_compiles

    def explore(
        self, compiler: Compiler, policy: Policy, random: np.random.Generator, most_met: int = 0
    ) -> Rollout:
        greedy = compiler.run(policy, edges=True)
        found = module_probes.explore(
            compiler, policy, greedy, self.probe_compiles, random, self.skip_weight
        )
        if found is None:
            return Rollout(greedy.costs)
        kept = random.permutation(len(found.met))[:most_met] if most_met else None
        met = None if kept is None else found.met[kept, 0].astype(np.float16)
        measured = (found.decisions, found.samples, found.changes, found.failures)
        return Rollout(greedy.costs, *measured, met=met)

    def advantages(self, rollout: Rollout, ledger: Ledger) -> list[float]:
        return _gains(rollout, ledger, self.removal_discount, self.object_share)

    def regret(self, rollout: Rollout, ledger: Ledger) -> float:
        return sum(max(gain, 0) for gain in self.advantages(rollout, ledger))


@dataclasses.dataclass(frozen=True)
class SamplingStates:
    """`FunctionCredit`, whose rollouts also hold a sample of the visited states."""

    credit: FunctionCredit
    most_met: int

    @property
    def compiles_per_module(self) -> int:
        return self.credit.compiles_per_module

    def explore(self, compiler: Compiler, policy: Policy, random: np.random.Generator) -> Rollout:
        return self.credit.explore(compiler, policy, random, self.most_met)

    def advantages(self, rollout: Rollout, ledger: Ledger) -> list[float]:
        return self.credit.advantages(rollout, ledger)

    def regret(self, rollout: Rollout, ledger: Ledger) -> float:
        return self.credit.regret(rollout, ledger)


def _sampled(policy: Policy, episode: Episode) -> Samples | None:
    layout, actions = episode.advisor.layout, np.array(episode.advisor.actions)
    if layout is None or not len(actions):
        return None
    decisions = layout.parse(episode.advisor.records)
    return Samples(
        policy.encoder.encode(layout, decisions),
        layout.masks(decisions),
        actions,
        np.full(len(actions), NO_ALTERNATIVE),
        np.zeros(len(actions), np.float32),
    )


def _actions_by_site(episode: Episode) -> dict[tuple[str, str], list[int]]:
    found = collections.defaultdict(list)
    for site, action in zip(episode.edges, episode.advisor.actions, strict=True):
        found[site].append(action)
    return found


@configurable
class SampledFunctionCredit(Settings):
    """Samples two compiles. A decision earns what its functions save against the other compile.

    Where both chose alike, the two credits cancel, so most of those decisions are left out. Those
    that the policy is sure of are kept, with no advantage, for `Optimizer.drift_penalty` to hold.
    """

    removal_discount: Share = 0.12  # These two are as in `FunctionCredit`.
    object_share: Share = 0.0
    power: Positive = 0.8  # The exponent on each credit, so that a few large ones do not dominate.

    @property
    def compiles_per_module(self) -> int:
        return 2

    def explore(self, compiler: Compiler, policy: Policy, random: np.random.Generator) -> Rollout:
        one, two = (compiler.run(Stochastic(policy, random), edges=True) for _ in range(2))
        regions = compiler.problem.regions([one.trace, two.trace])
        aliases, parts, changes = one.costs.aliases | two.costs.aliases, [], []
        for episode, other in ((one, two), (two, one)):
            theirs, by_site = _actions_by_site(other), {}
            for site, actions in _actions_by_site(episode).items():
                if actions != theirs.get(site):
                    units = sorted({aliases.get(name, name) for name in regions[site]})
                    by_site[site] = Change.between(other.costs, episode.costs, units)
            if (samples := _sampled(policy, episode)) is None:
                continue
            kept = np.array([bool(by_site.get(site)) for site in episode.edges])
            if episode is one:
                chances = probabilities(policy.logits(samples.inputs, samples.masks))
                kept |= chances.max(axis=1) > _SURE
            if kept.any():
                parts.append(samples[kept])
                changes += [by_site.get(site, []) for site in compress(episode.edges, kept)]
        decisions, samples = len(one.edges) + len(two.edges), Samples.join(parts) if parts else None
        return Rollout(one.costs, decisions, samples, changes, other_costs=two.costs)

    def advantages(self, rollout: Rollout, ledger: Ledger) -> list[float]:
        gains = _gains(rollout, ledger, self.removal_discount, self.object_share)
        return [math.copysign(abs(gain) ** self.power, gain) for gain in gains]

    def regret(self, rollout: Rollout, ledger: Ledger) -> float:
        """The mean bytes that the two compiles lose against each function's smaller version."""
        one, two = rollout.costs, rollout.other_costs or rollout.costs
        changes = Change.between(one, two, sorted(one.units.keys() & two.units.keys()))
        return sum(abs(ledger.link.gain(ledger.module, [change])) for change in changes) / 2


@configurable
class ModuleCredit(Settings):
    """Every decision of a sampled compile earns 1 - object size / that size's moving average."""

    average_decay: Share = 0.8

    @property
    def compiles_per_module(self) -> int:
        return 1

    def explore(self, compiler: Compiler, policy: Policy, random: np.random.Generator) -> Rollout:
        episode = compiler.run(Stochastic(policy, random))
        return Rollout(episode.costs, len(episode.advisor.actions), _sampled(policy, episode))

    def advantages(self, rollout: Rollout, ledger: Ledger) -> list[float]:
        average, cost = ledger.memory.get(ledger.key, ledger.baseline.total), rollout.costs.total
        ledger.memory[ledger.key] = self.average_decay * average + (1 - self.average_decay) * cost
        return [1 - cost / average if average else 0.0] * rollout.decisions

    def regret(self, rollout: Rollout, ledger: Ledger) -> float:
        """The bytes lost against the module's smallest object so far, which may be LLVM's."""
        key, cost = f'least {ledger.key}', rollout.costs.total
        ledger.memory[key] = min(ledger.memory.get(key, ledger.baseline.total), cost)
        return cost - ledger.memory[key]
