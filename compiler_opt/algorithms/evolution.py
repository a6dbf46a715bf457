"""Evolution strategies (Salimans et al., 2017). They need no credit for single decisions.

1. For each module, draw noise for the weights. Compile greedily with it added, and subtracted.
2. Step along the noise, each draw weighed by what its first compile saved against its second.

A worker rebuilds the noise from a seed, so all that a pair sends back is two costs.
"""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from compiler_opt.algorithms.base import Algorithm, Experience, Improvement, Iteration
from compiler_opt.execution.jobs import Job
from compiler_opt.llvm.sizes import Costs
from compiler_opt.policy.network import Policy
from compiler_opt.problems.base import Array
from compiler_opt.reward.link import Change, LinkModel
from compiler_opt.rollout.compiler import Compiler
from compiler_opt.run_dir.checkpoints import State
from compiler_opt.run_dir.history import Row
from compiler_opt.settings import Count, Positive, Settings, Share, configurable
from compiler_opt.system import seeds


def _noise(policy: Policy, seed: int) -> Array:
    return np.random.default_rng(seed).standard_normal(sum(w.size for w in policy.weights))


def _moved(policy: Policy, step: Array) -> Policy:
    parts = np.split(step.astype(np.float32), np.cumsum([w.size for w in policy.weights])[:-1])
    weights = (w + part.reshape(w.shape) for w, part in zip(policy.weights, parts, strict=True))
    return dataclasses.replace(policy, weights=tuple(weights))


def _pair(
    compiler: Compiler, policy: Policy, seed: int, scale: float, baseline: Costs | None
) -> tuple[Costs, Costs, Costs, int]:
    """The costs with the noise, against it and under LLVM's heuristic, and the decisions."""
    noise = scale * _noise(policy, seed)
    plus, minus = (compiler.run(_moved(policy, sign * noise)) for sign in (1, -1))
    decisions = len(plus.advisor.actions) + len(minus.advisor.actions)
    return plus.costs, minus.costs, baseline or compiler.plain().costs, decisions


@dataclasses.dataclass(frozen=True)
class _Pairs(Experience):
    """Each pair's seed, and the cost that its noise saved against its opposite."""

    gains: Sequence[tuple[int, float]] = ()


@configurable
class EvolutionStrategies(Settings, Algorithm):
    """One step in each iteration, of `LearningRate`'s size."""

    pairs_per_module: Count = 1
    noise: Positive = 0.1  # The standard deviation on each weight.
    power: Positive = 0.5  # On the size of each gain, so that a few large ones do not rule.
    object_share: Share = 0.6  # As in `FunctionCredit`.

    @property
    def compiles_per_module(self) -> int:
        return 2 * self.pairs_per_module

    @property
    def metrics(self) -> tuple[str, ...]:
        return ('regret', 'loss')

    def collect(self, state: State, iteration: Iteration) -> Experience:
        environment, baselines = iteration.environment, iteration.environment.baselines
        modules, link = list(iteration.modules) * self.pairs_per_module, baselines.link
        now = (iteration.seed, 'noise', iteration.progress.iteration)
        drawn = [seeds.stable_hash(*now, slot) for slot in range(len(modules))]
        task = functools.partial(_pair, policy=state.collect_policy, scale=self.noise)
        jobs = [
            Job(environment.problem, m, functools.partial(task, seed=s, baseline=baselines.get(m)))
            for m, s in zip(modules, drawn, strict=True)
        ]
        gains, totals, decisions, compiled = [], [], 0, set()
        for seed, result in zip(drawn, environment.runner.run_each(jobs), strict=True):
            if result.value is None:
                continue
            module, (plus, minus, baseline, asked) = result.module, result.value
            changes = _changes(minus, plus)
            linked, alone = (each.gain(module, changes) for each in (link, LinkModel({})))
            gains.append((seed, linked + self.object_share * (alone - linked)))
            saved = sum(link.gain(module, _changes(baseline, each)) for each in (plus, minus)) / 2
            totals.append((link.size(module, baseline), saved, abs(linked) / 2))
            decisions += asked
            compiled.add(module)
        row: Row = {'samples': len(gains), 'failed_modules': len(set(modules) - compiled)}
        size, saved, regret = np.reshape(totals, (-1, 3)).sum(axis=0).tolist()
        if size:
            row |= {'train_reward': 100 * saved / size, 'regret': 100 * regret / size}
        rewards = [100 * saved / size for size, saved, _ in totals if size]
        return _Pairs(None, decisions, rewards, row, gains=gains)

    def update(self, state: State, experience: Experience, iteration: Iteration) -> Improvement:
        assert isinstance(experience, _Pairs)
        policy, gains = state.collect_policy, np.array([gain for _, gain in experience.gains])
        if gains.any():
            shaped = np.sign(gains) * np.abs(gains) ** self.power
            weights = zip(experience.gains, shaped / np.linalg.norm(shaped), strict=True)
            direction = sum(weight * _noise(policy, seed) for (seed, _), weight in weights)
            policy = _moved(policy, iteration.learning_rate * np.asarray(direction))
        if experience.decisions:
            iteration.count_step(loss=-(experience.row.get('train_reward') or 0.0))
        return Improvement(policy)


def _changes(before: Costs, after: Costs) -> list[Change]:
    return Change.between(before, after, sorted(before.units | after.units))
