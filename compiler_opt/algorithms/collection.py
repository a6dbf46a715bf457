"""Collects an iteration's experience: explores its modules on the workers, and assigns credit."""

import collections
import dataclasses
import functools
from collections.abc import MutableMapping, Sequence
from typing import Annotated

import numpy as np

from compiler_opt.algorithms import credit as credits
from compiler_opt.algorithms.base import STEP_METRICS, Algorithm, Experience, Iteration
from compiler_opt.algorithms.environment import Environment
from compiler_opt.algorithms.updates import Update
from compiler_opt.corpus.corpus import Module
from compiler_opt.execution.jobs import Job
from compiler_opt.policy.network import Policy
from compiler_opt.policy.samples import Samples
from compiler_opt.run_dir.checkpoints import State
from compiler_opt.run_dir.history import Row
from compiler_opt.settings import Settings, configurable, instance_of
from compiler_opt.system import seeds

_CREDIT = instance_of(credits.Credit, '@FunctionCredit(), @ModuleCredit() or a credit of your own')


@configurable
class Collection(Settings):
    """Gathers experience with one kind of credit."""

    credit: Annotated[credits.Credit, _CREDIT] = dataclasses.field(
        default_factory=credits.FunctionCredit
    )

    def collect(
        self,
        environment: Environment,
        modules: Sequence[Module],
        policy: Policy,
        memory: MutableMapping[str, float],
        seed: tuple[int, int],
        credit: credits.Credit | None = None,
    ) -> Experience:
        credit, met, sources = credit or self.credit, [], list[tuple[str, str]]()
        baselines, link, names = (
            environment.baselines,
            environment.baselines.link,
            environment.names,
        )
        jobs = []
        for slot, module in enumerate(modules):
            task = functools.partial(
                credits.visit,
                credit=credit,
                policy=policy,
                random=seeds.generator(*seed, slot, module.name),
                with_baseline=module not in baselines,
            )
            jobs.append(Job(environment.problem, module, task))
        parts, pairs, decisions, successes, regret, size = [], {}, 0, 0, 0.0, 0.0
        for result in environment.runner.run_each(jobs):
            if result.value is None:
                continue
            module, (rollout, baseline) = result.module, result.value
            baseline = baseline or baselines[module]
            pairs[module] = (baseline, rollout.costs)
            decisions += rollout.decisions
            successes += 1
            for failure in rollout.failures:
                environment.runner.failures.note(module, failure)
            ledger = credits.Ledger(module, baseline, link, memory, names.key(module))
            if isinstance(credit, credits.Comparing):
                regret += credit.regret(rollout, ledger)
                size += link.size(module, baseline)
            met += [] if rollout.met is None else [rollout.met]
            if rollout.samples is not None:
                sources += [(names.corpus_of(module), module.name)] * len(rollout.samples)
                parts.append(rollout.samples.with_advantages(credit.advantages(rollout, ledger)))

        saved = np.array([sum(each.values()) for each in link.savings(pairs).values()])
        sizes = np.array([link.size(module, pair[0]) for module, pair in pairs.items()])
        samples = Samples.join(parts) if parts else None
        row: Row = {
            'train_reward': 100 * float(saved.sum() / sizes.sum()) if sizes.sum() else None,
            'modules': len(modules),
            'failed_modules': len(modules) - successes,
            'modules_by_corpus': dict(collections.Counter(map(names.corpus_of, modules))),
            'samples': len(samples) if samples else 0,
            'action_mean': float(samples.actions.mean()) if samples else None,
        }
        if size:
            row['regret'] = 100 * regret / size
        rewards = (100 * saved[sizes > 0] / sizes[sizes > 0]).tolist()
        return Experience(
            samples, decisions, rewards, row, memory, sources=sources, met=met, size=size
        )


@dataclasses.dataclass(frozen=True)
class CreditAlgorithm(Settings, Algorithm):
    """An algorithm that collects with `Collection`, and steps a learner as `Update` says."""

    collection: Collection = dataclasses.field(default_factory=Collection)
    updates: Update = dataclasses.field(default_factory=Update)

    @property
    def compiles_per_module(self) -> int:
        return self.collection.credit.compiles_per_module

    @property
    def batch_size(self) -> int | None:
        return self.updates.batch_size

    @property
    def metrics(self) -> tuple[str, ...]:
        regret = ['regret'] * isinstance(self.collection.credit, credits.Comparing)
        return (*regret, *STEP_METRICS)

    def collect(self, state: State, iteration: Iteration) -> Experience:
        memory, seed = dict(state.credit_memory), (iteration.seed, iteration.progress.iteration)
        return self.collection.collect(
            iteration.environment, iteration.modules, state.collect_policy, memory, seed
        )
