"""When a policy is validated, on what, and how sure the result is."""

import dataclasses
import functools
import heapq
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import numpy as np

from compiler_opt.algorithms.environment import Environment
from compiler_opt.corpus.corpus import Module
from compiler_opt.errors import CompileError, Error
from compiler_opt.policy.network import Policy
from compiler_opt.problems.base import Array
from compiler_opt.progress import Point, Progress
from compiler_opt.reward import evaluation
from compiler_opt.reward.enforcement import Unrepairable
from compiler_opt.reward.measure import Disqualified, Measure
from compiler_opt.run_dir.checkpoints import Evidence
from compiler_opt.run_dir.history import Row, score_of, standard_error
from compiler_opt.settings import (
    Count,
    Flag,
    Positive,
    Settings,
    Share,
    When,
    by_name,
    configurable,
    non_negative,
    one_of,
    text,
)
from compiler_opt.system import seeds

SMALLEST_CORPUS_TO_SPLIT = 16  # In modules. A smaller one would hold out only one or two.
_UNITS = ('iterations', 'steps', 'epochs', 'decisions')
_TRAINING_COMPILES_PER_VALIDATION_COMPILE = {'program': 4, 'held_out': 7}
_FEWEST_COMPILES_TO_OUTGROW = 1000  # See `Validation.is_new_best`. Set by hand.
_RESAMPLES = 1000  # The usual number for a 95% bootstrap interval.
_KEPT_FUNCTIONS = 15  # The best and the worst so many are kept for the report.


@configurable
class Validation(Settings):
    """When to validate, on what, and which policy is then the best."""

    # 'program' is the size of the programs that are trained on. 'held_out' is that of others.
    reward: Annotated[str, one_of('program', 'held_out')] = 'held_out'
    max_modules: Count = 300  # A larger program is validated on a sample.
    sample_size: Count = 64
    # With none of these four, validation takes about a fifth of the compiles, or an eighth if it is
    # on held-out modules.
    every_iterations: Count | None = None
    every_steps: Count | None = None
    every_epochs: Positive | None = None
    every_decisions: Count | None = None
    first: Flag = True  # Before any training.
    start_after: When = Point(0)
    best_after: When = Point(0)
    prefer_later: Flag = True  # See `is_new_best`.
    held_out_share: Share = 0.15
    max_held_out: Count = 32
    # By name. These take the place of the held-out split.
    corpora: Annotated[Mapping[str, str], by_name(text)] | None = None
    # By name; those not named weigh 1. With none, the reward is over all their bytes.
    weights: Annotated[Mapping[str, float], by_name(non_negative)] | None = None
    measure: Measure = dataclasses.field(default_factory=Measure)  # It has bindings of its own.

    def check(self) -> None:
        self.at_most_one(*(f'every_{unit}' for unit in _UNITS))

    def period(self, modules: int, compiles_per_iteration: int) -> Point:
        for unit in _UNITS:
            if amount := getattr(self, f'every_{unit}'):
                return Point(amount, unit)
        ratio = _TRAINING_COMPILES_PER_VALIDATION_COMPILE[self.reward]
        return Point(max(1, ratio * modules // compiles_per_iteration))

    def is_due(self, period: Point, before: Progress | None, now: Progress) -> bool:
        if not self.start_after.reached(now):
            return False
        return self.first if before is None else period.passed_again(before, now)

    def is_new_best(
        self,
        score: float,
        now: Progress,
        best: Row | None,
        held_out: bool,
        first: Row | None = None,
    ) -> bool:
        """Whether a validation replaces the best.

        The higher reward wins, unless the lower has twice the training data and the gap is noise: a
        policy trained on little data is often lucky on a few held-out modules. A new best must also
        beat iteration 0, if `first` is that validation.
        """
        if best is None or (record := score_of(best)) is None or score > record:
            return True
        since = now.compiles - best['compiles']
        if not (self.prefer_later and held_out and best['iteration']):
            return False
        if first and not first['iteration'] and score <= (score_of(first) or 0.0):
            return False
        outgrown = since >= max(best['compiles'], _FEWEST_COMPILES_TO_OUTGROW)
        return bool(outgrown and record - score < standard_error(best))


@dataclasses.dataclass
class _Findings:
    """What a validation's compiles and links show."""

    tables: dict[str, Array] = dataclasses.field(default_factory=dict)  # Rows of (cost, saving).
    judged: list[evaluation.Judged] = dataclasses.field(default_factory=list)
    modules: list[tuple[str, float, float]] = dataclasses.field(default_factory=list)
    functions: list[tuple[str, str, float]] = dataclasses.field(default_factory=list)
    stacks: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    lost: int = 0

    def add_sets(
        self,
        environment: Environment,
        sets: Mapping[str, Sequence[Module]],
        policy: Policy,
        stands_for: Mapping[Module, float],
    ) -> None:
        """Adds modules whose link is predicted.

        A sampled module is weighted by how many it represents.
        """
        baselines, label, runner = (
            environment.baselines,
            environment.names.label,
            environment.runner,
        )
        modules = [module for each in sets.values() for module in each]
        task = functools.partial(
            evaluation.judge,
            policy=policy,
            with_default=environment.sends_default,
            kept_rows=evaluation.KEPT_ROWS // len(modules),
        )
        judged = {r.module: r.value for r in runner.run(modules, task) if r.value is not None}
        if 2 * len(judged) < len(modules):
            raise Error(f'most validation modules fail under the policy, as {runner.failures.last}')
        self.judged += judged.values()
        self.lost += len(set(modules)) - len(judged)
        if self.lost:
            return
        savings = baselines.link.savings({m: (baselines[m], j.costs) for m, j in judged.items()})
        totals = {
            m: (baselines.link.size(m, baselines[m]), sum(savings[m].values())) for m in savings
        }
        for name, some in filter(lambda each: each[1], sets.items()):
            self.tables[name] = np.array(
                [np.multiply(totals[m], stands_for.get(m, 1.0)) for m in some]
            )
        self.modules += [(label(module), *total) for module, total in totals.items()]
        self.functions += [
            (unit, label(module), saved)
            for module, units in savings.items()
            for unit, saved in units.items()
            if unit and saved
        ]

    def add_program(self, environment: Environment, name: str, policy: Policy) -> None:
        """Adds a program that is really linked. It is not a sample, so it is one row."""
        before = environment.builds.baselines[name]
        after, enforcer = environment.builds.under(name, policy, afresh=True), environment.enforcer
        graph = enforcer.inspect(name, policy, after).graph
        self.stacks[name] = enforcer.checker(name, policy).stack_figures(graph)
        self.tables[name] = np.array(
            [(before.rank.cost, before.rank.cost - after.rank.cost)], float
        )
        self.judged += [part.judged for part in after.decided]
        # Under LTO a function is in no object, but the plugin has noted where it was defined.
        owners = {
            unit: environment.names.label(module)
            for module, part in (*after.parts.items(), *before.parts.items())
            for unit in (
                *part.judged.costs.units,
                *(n.function for n in part.notes if n.kind == 'defines'),
            )
        }
        self.functions += [
            (u, owners.get(u, ''), was - now) for u, was, now in before.changes(after)
        ]
        for module, part in before.parts.items():
            cost, now = part.judged.costs.total, after.parts[module].judged.costs.total
            self.modules.append((environment.names.label(module), cost, cost - now))


def validate(
    environment: Environment,
    sets: Mapping[str, Sequence[Module]],
    weights: Mapping[str, float] | None,
    policy: Policy,
    measure: Measure | None = None,
    stands_for: Mapping[Module, float] = {},
) -> tuple[Row, Evidence | None, Policy]:
    """Compiles each set and program greedily. If a module fails, no reward would compare.

    What is judged, and returned, is the policy as it obeys the constraints on those programs. Each
    program is built from the policy as it would be saved.
    """
    found, programs = _Findings(), environment.builds.baselines
    linked = sum(len(each.parts) for each in programs.values())
    try:
        policy = environment.enforcer.enforce(policy, afresh=True) if programs else policy
    except Unrepairable as why:
        return _disqualified(linked, str(why)), None, policy
    except CompileError as error:
        environment.runner.failures.last, found.lost = str(error), linked
    else:
        for name in programs:
            found.add_program(environment, name, policy)
    if sets:
        found.add_sets(environment, sets, policy, stands_for)
    tables, judged = found.tables, found.judged
    if found.lost:
        row = Row(validation_modules=len(judged), validation_lost_modules=found.lost)
        return row, None, policy
    # One sample of several corpora may have a single module of each, so it is resampled as a whole.
    is_pooled = bool(stands_for) and not (weights or programs)
    low, high = _interval(
        {'': np.concatenate([*tables.values()])} if is_pooled else tables, weights
    )
    row = {
        'validation_reward': float(_reward(tables, weights)),
        'validation_low': float(low),
        'validation_high': float(high),
        'validation_by_corpus': {n: float(_reward({n: t}, None)) for n, t in tables.items()},
        'validation_modules': len(judged),
        'validation_decisions': sum(each.decisions for each in judged),
        'validation_differences': sum(each.differences for each in judged),
    }
    if links := {each.link_kind for each in environment.builds.corpora.values()}:
        row['validation_link'] = ' and '.join(sorted(links | {'stand-in'} if sets else links))
    if len(programs) == 1 and not sets:
        row |= _sizes(environment, policy)
    # A run that keeps decisions uses `--measure` as a limit, not as its reward.
    if measure and measure.command and not environment.keeper:
        row = _measured(row, environment, policy, measure)
    extremes = {
        *heapq.nlargest(_KEPT_FUNCTIONS, found.functions, key=lambda each: each[2]),
        *heapq.nsmallest(_KEPT_FUNCTIONS, found.functions, key=lambda each: each[2]),
    }
    samples = [each.sample for each in judged if each.sample]
    evidence = Evidence(
        found.modules,
        sorted(extremes, key=lambda each: (-each[2], each)),
        {key: np.concatenate([s[key] for s in samples]) for key in (samples[0] if samples else ())},
        found.stacks,
    )
    is_fitted = [bool(each.link) for each in environment.builds.corpora.values()] == [True]
    return row, evidence, dataclasses.replace(policy, is_fitted=is_fitted)


def generalisation(
    environment: Environment,
    sets: Mapping[str, Sequence[Module]],
    policy: Policy,
    stands_for: Mapping[Module, float],
) -> Row:
    """The reward on code that is never trained on. It picks no policy, and stops no run."""
    found = _Findings()
    found.add_sets(environment, sets, policy, stands_for)
    if found.lost:
        return {}
    low, high = _interval(found.tables, None)
    reward = float(_reward(found.tables, None))
    return {'held_out_reward': reward, 'held_out_low': low, 'held_out_high': high}


def _interval(tables: Mapping[str, Array], weights: Mapping[str, float] | None) -> list[float]:
    """A 95% bootstrap over the rows."""
    random = np.random.default_rng(0)
    resampled = {
        name: table[random.integers(len(table), size=(_RESAMPLES, len(table)))]
        for name, table in tables.items()
    }
    return list(map(float, np.percentile(_reward(resampled, weights), [2.5, 97.5])))


def _sizes(environment: Environment, policy: Policy) -> Row:
    """The one program's bytes, beside plain clang's and those of the user's own file."""
    builds = environment.builds
    ((name, corpus),) = builds.corpora.items()
    plain, steered, link = builds.baselines[name], builds.under(name, policy), corpus.link
    row = Row(program_bytes=steered.program.stored, baseline_bytes=plain.program.stored)
    if link and link.built_bytes:
        row |= {'built_bytes': link.built_bytes, 'built_by': link.built_by}
    if link and link.needs_room:
        row |= {
            'was_too_large': link.too_large,
            'overflow_bytes': sum(each.overflow for each in steered.program.regions),
            'misfit': steered.linked.misfit,
            'baseline_misfit': plain.linked.misfit,
        }
    return row


def _disqualified(modules: int, why: str) -> Row:
    return {'validation_modules': 0, 'validation_lost_modules': modules, 'disqualified': why}


def _measured(row: Row, environment: Environment, policy: Policy, measure: Measure) -> Row:
    """The row, with the reward that the one program shows when it is run."""
    builds = environment.builds
    ((name, corpus),) = builds.corpora.items()
    plain, steered = builds.baselines[name], builds.under(name, policy)
    try:
        comparison = measure.compare(corpus, plain.linked.program, steered.linked.program)
    except Disqualified as why:
        return _disqualified(row['validation_modules'], f'--measure fails ({why})')
    if comparison.counter_fault:
        environment.terminal.warn_once(comparison.counter_fault)
    if comparison.counted and (slower := -comparison.clock.saving) > 0:
        return _disqualified(row['validation_modules'], f'it is {slower:.1f}% slower by the clock')
    found = comparison.measured
    return row | {
        'validation_reward': found.saving,
        'validation_low': found.low,
        'validation_high': found.high,
        'validation_by_corpus': {name: found.saving},
        'validation_unit': found.unit,
    }


def _reward(tables: Mapping[str, Array], weights: Mapping[str, float] | None) -> Array:
    """The percent of the total cost that is saved, from [..., modules, (cost, saving)] tables."""
    sums = np.array([table.sum(axis=-2) for table in tables.values()])
    if not weights:
        sums = sums.sum(axis=0, keepdims=True)
    percents = 100 * sums[..., 1] / np.maximum(sums[..., 0], 1e-9)
    shares = [weights.get(name, 1.0) for name in tables] if weights else [1.0]
    return np.asarray(np.dot(shares, percents) / (sum(shares) or 1))


def held_out(
    settings: Validation, corpora: Mapping[str, Sequence[Module]]
) -> dict[str, list[Module]]:
    """Picks by a hash of the names, so that the split is the same for every seed and machine."""
    total = sum(map(len, corpora.values()))
    share = min(settings.held_out_share, settings.max_held_out / total)
    ranked = [
        ((rank + 0.5) / len(modules), name, module)
        for name, modules in corpora.items()
        for rank, module in enumerate(sorted(modules, key=lambda m: seeds.stable_hash(m.name)))
    ]
    count = min(max(round(share * total), 1), total - 1)
    chosen: dict[str, list[Module]] = {}
    for _, name, module in heapq.nsmallest(count, ranked, key=lambda each: each[0]):
        chosen.setdefault(name, []).append(module)
    return chosen


def sample(modules: Sequence[Module], count: int) -> dict[Module, float]:
    """A fixed sample in which a module's chance follows its bytes, and how many each stands for.

    This is priority sampling (Duffield, Lund and Thorup, 2007), whose weighted sums are unbiased.
    """
    priorities = {
        m: (m.size + 1) * 2.0**64 / (seeds.stable_hash('sample', m.name, m.size) + 1)
        for m in modules
    }
    ranked = sorted(priorities, key=lambda module: -priorities[module])
    threshold = priorities[ranked[count]] if ranked[count:] else 0.0
    return {module: max(1.0, threshold / (module.size + 1)) for module in ranked[:count]}
