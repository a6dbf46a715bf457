"""Evolution strategies (Salimans et al., 2017). They need no credit for single decisions.

1. For each module, draw noise for the weights. Compile greedily with it added, and subtracted.
2. Step along the noise, each draw weighed by what its first compile saved against its second.

A worker rebuilds the noise from a seed, so all that a pair sends back is two costs. In the code
generator each function draws noise of its own, so one pair of compiles shows many gains.
"""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from compiler_opt.algorithms.base import Algorithm, Experience, Improvement, Iteration
from compiler_opt.corpus.corpus import Module
from compiler_opt.execution.compiler import Compiler
from compiler_opt.execution.jobs import Job
from compiler_opt.llvm.sizes import Costs
from compiler_opt.policy.advisor import ByFunction
from compiler_opt.policy.network import Decider, Policy
from compiler_opt.problems.base import Array, Problem
from compiler_opt.reward.link import Change, LinkModel
from compiler_opt.run_dir.checkpoints import State
from compiler_opt.run_dir.history import Row
from compiler_opt.settings import Count, Positive, Settings, Share, Whole, configurable
from compiler_opt.system import seeds

_TILT = 3.0  # So that noise of 0.2 moves a clone's choice by about one step.
_WEAKEST = 1e-3  # Directions of the hidden layer under this share of the strongest are cut.


@functools.lru_cache(1)
def _tilts(policy: Policy) -> Array:
    """[units and bias, trends]: the mix of the last hidden layer that is nearest to each trend.

    Its units are much alike. Noise on each would mostly move all choices the same way.
    """
    features, shifts = policy.problem.trends()
    table = np.stack([features[name] for name in policy.encoder.features], axis=1)
    hidden = policy.hidden(policy.encoder.encode_table(table))
    hidden = np.column_stack([hidden, np.ones(len(hidden))])
    return np.asarray(_TILT * np.linalg.lstsq(hidden, shifts, rcond=_WEAKEST)[0])


def _noise(policy: Policy, seed: int) -> Array:
    """Draws noise for the weights.

    With ordered actions, the noise only tilts the last layer, which shifts choices up or down the
    scale.
    """
    random, size = np.random.default_rng(seed), sum(w.size for w in policy.weights)
    if not policy.problem.has_ordered_actions:
        return random.standard_normal(size)
    trends, actions = _tilts(policy), len(policy.weights[-1])
    mix = trends @ random.standard_normal(trends.shape[1])
    tilts = np.outer(mix, np.arange(actions) - (actions - 1) / 2)
    return np.pad(tilts.ravel(), (size - tilts.size, 0))


def _moved(policy: Policy, step: Array) -> Policy:
    parts = np.split(step.astype(np.float32), np.cumsum([w.size for w in policy.weights])[:-1])
    weights = (w + part.reshape(w.shape) for w, part in zip(policy.weights, parts, strict=True))
    return dataclasses.replace(policy, weights=tuple(weights))


def _perturbed(policy: Policy, seed: int, scale: float) -> Decider:
    if not policy.problem.in_code_generator:
        return _moved(policy, scale * _noise(policy, seed))
    return ByFunction(
        lambda function: _moved(policy, scale * _noise(policy, seeds.stable_hash(seed, function)))
    )


class _Pair(NamedTuple):
    """A module's costs with a seed's noise added, with it subtracted, and under LLVM."""

    seed: int
    plus: Costs
    minus: Costs
    baseline: Costs
    decisions: int


def _pairs(
    compiler: Compiler, policy: Policy, drawn: Sequence[int], scale: float, baseline: Costs | None
) -> list[_Pair]:
    """If the first seed's noise changes no cost, the others are not tried."""
    first, second, *rest = (_perturbed(policy, s, sign * scale) for s in drawn for sign in (1, -1))
    with compiler.past_optimiser() if rest else contextlib.nullcontext():
        runs = [compiler.run(first), compiler.run(second)]
        if rest and runs[0].costs != runs[1].costs:
            runs += map(compiler.run, rest)
        baseline = baseline or compiler.plain().costs
    return [
        _Pair(seed, one.costs, two.costs, baseline, len(one.advisor.actions + two.advisor.actions))
        for seed, one, two in zip(drawn, runs[::2], runs[1::2], strict=False)
    ]


@dataclasses.dataclass(frozen=True)
class _Gains(Experience):
    """The seed of each draw of noise, and its weight in the step."""

    gains: Sequence[tuple[int, float]] = ()


@configurable
class EvolutionStrategies(Settings, Algorithm):
    """One step in each iteration, of `LearningRate`'s size."""

    pairs_per_module: Count = 1
    more_pairs: Whole = 3  # After each of those, where they need the code generator alone.
    noise: Positive = 0.1  # The standard deviation on each weight.
    power: Positive = 0.5  # The exponent on each gain, so that a few large ones do not dominate.
    object_share: Share = 0.6  # As in `FunctionCredit`.
    average_decay: Share = 0.0  # The decay of the moving average of weights that is validated.

    @property
    def compiles_per_module(self) -> int:
        return 2 * self.pairs_per_module

    @property
    def metrics(self) -> tuple[str, ...]:
        return ('regret', 'loss')

    def collect(self, state: State, iteration: Iteration) -> Experience:
        environment, link = iteration.environment, iteration.environment.baselines.link
        gains, totals, decisions, compiled = [], [], 0, set()
        for result in environment.runner.run_each(self._jobs(state.collect_policy, iteration)):
            module = result.module
            for seed, plus, minus, baseline, asked in result.value or ():
                changes = _changes(minus, plus)
                gains += self._gains(environment.problem, module, seed, changes, link)
                saved = sum(link.gain(module, _changes(baseline, c)) for c in (plus, minus)) / 2
                regret = abs(link.gain(module, changes)) / 2
                totals.append((link.size(module, baseline), saved, regret))
                decisions += asked
                compiled.add(module)
        failed = len(set(iteration.modules) - compiled)
        row: Row = {'samples': len(totals), 'failed_modules': failed}
        size, saved, regret = np.reshape(totals, (-1, 3)).sum(axis=0).tolist()
        if size:
            row |= {'train_reward': 100 * saved / size, 'regret': 100 * regret / size}
        rewards = [100 * saved / size for size, saved, _ in totals if size]
        return _Gains(None, decisions, rewards, row, gains=gains)

    def _jobs(self, policy: Policy, iteration: Iteration) -> list[Job[list[_Pair]]]:
        together, jobs = 1 + self.more_pairs * policy.problem.in_code_generator, []
        now = (iteration.seed, 'noise', iteration.progress.iteration)
        for slot, module in enumerate(list(iteration.modules) * self.pairs_per_module):
            task = functools.partial(
                _pairs,
                policy=policy,
                drawn=[seeds.stable_hash(*now, slot * together + n) for n in range(together)],
                scale=self.noise,
                baseline=iteration.environment.baselines.get(module),
            )
            jobs.append(Job(iteration.environment.problem, module, task))
        return jobs

    def _gains(
        self, problem: Problem, module: Module, seed: int, changes: list[Change], link: LinkModel
    ) -> list[tuple[int, float]]:
        def damped(gain: float) -> float:
            return math.copysign(abs(gain) ** self.power, gain)

        if not problem.in_code_generator:
            linked, alone = (each.gain(module, changes) for each in (link, LinkModel({})))
            return [(seed, damped(linked + self.object_share * (alone - linked)))]
        return [(seeds.stable_hash(seed, unit), damped(old - new)) for unit, old, new, _ in changes]

    def update(self, state: State, experience: Experience, iteration: Iteration) -> Improvement:
        assert isinstance(experience, _Gains)
        policy, gains = state.collect_policy, np.array([gain for _, gain in experience.gains])
        if gains.any():
            weights = zip(experience.gains, gains / np.linalg.norm(gains), strict=True)
            direction = sum(weight * _noise(policy, seed) for (seed, _), weight in weights)
            policy = _moved(policy, iteration.learning_rate * np.asarray(direction))
        if experience.decisions:
            iteration.count_step(loss=-(experience.row.get('train_reward') or 0.0))
        # Early on, the average is of the last quarter of the steps.
        if not (decay := min(self.average_decay, 1 - 4 / (3 + iteration.progress.iteration))):
            return Improvement(policy)
        layers = zip(state.policy.weights, policy.weights, strict=True)
        average = tuple(decay * old + (1 - decay) * new for old, new in layers)
        return Improvement(dataclasses.replace(policy, weights=average), policy)


def _changes(before: Costs, after: Costs) -> list[Change]:
    return Change.between(before, after, sorted(before.units | after.units))
