"""One iteration's visit to its modules: explore them on the workers, then hand out credit."""

import collections
import dataclasses
import functools
from collections.abc import MutableMapping, Sequence
from typing import Annotated, Any

import gin
import numpy as np

from compiler_opt import seeds
from compiler_opt.llvm.corpus import Module
from compiler_opt.policy.network import Policy
from compiler_opt.rollout import credit as credits
from compiler_opt.rollout.jobs import Job
from compiler_opt.rollout.samples import Samples
from compiler_opt.settings import Settings
from compiler_opt.training.history import Row
from compiler_opt.training.workshop import Workshop


def _as_credit(value: Any) -> credits.Credit:
    value = value() if isinstance(value, type) else value
    if not isinstance(value, credits.Credit):
        raise ValueError('@FunctionCredit(), @ModuleCredit() or a credit of your own')
    return value


@dataclasses.dataclass(frozen=True)
class Harvest:
    samples: Samples | None
    decisions: int
    rewards: list[float]  # The percent saved in each module.
    row: Row


@gin.configurable
@dataclasses.dataclass(frozen=True)
class Collection(Settings):
    credit: Annotated[credits.Credit, _as_credit] = dataclasses.field(
        default_factory=credits.FunctionCredit
    )

    def collect(
        self,
        workshop: Workshop,
        modules: Sequence[Module],
        policy: Policy,
        memory: MutableMapping[str, float],
        seed: tuple[int, int],
    ) -> Harvest:
        jobs = []
        for slot, module in enumerate(modules):
            task = functools.partial(
                credits.visit,
                credit=self.credit,
                policy=policy,
                random=seeds.generator(*seed, slot, module.name),
                with_baseline=module not in workshop.baselines,
            )
            jobs.append(Job(workshop.problem, module, task))
        results = workshop.run_each(jobs)

        parts, pairs, decisions, successes = [], {}, 0, 0
        for result in results:
            if result.value is None:
                continue
            module, (rollout, baseline) = result.module, result.value
            baseline = baseline or workshop.baselines[module]
            pairs[module] = (baseline, rollout.costs)
            decisions += rollout.decisions
            successes += 1
            for failure in rollout.failures:
                workshop.note_failure(module, failure)
            if rollout.samples is not None:
                ledger = credits.Ledger(
                    module, baseline, workshop.link, memory, workshop.key(module)
                )
                parts.append(
                    rollout.samples.with_advantages(self.credit.advantages(rollout, ledger))
                )

        saved = np.array([sum(each.values()) for each in workshop.link.savings(pairs).values()])
        sizes = np.array([workshop.link.size(module, pair[0]) for module, pair in pairs.items()])
        samples = Samples.join(parts) if parts else None
        row = {
            'train_reward': 100 * float(saved.sum() / sizes.sum()) if sizes.sum() else None,
            'modules': len(modules),
            'failed_modules': len(modules) - successes,
            'modules_by_corpus': dict(collections.Counter(map(workshop.corpus_of, modules))),
            'samples': len(samples) if samples else 0,
            'action_mean': float(samples.actions.mean()) if samples else None,
        }
        rewards = (100 * saved[sizes > 0] / sizes[sizes > 0]).tolist()
        return Harvest(samples, decisions, rewards, row)
