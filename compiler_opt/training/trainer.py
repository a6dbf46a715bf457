"""The training loop, and the gin bindings that control it."""

import dataclasses
import functools
import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Annotated

from compiler_opt.algorithms.actor_critic import FrozenActor
from compiler_opt.algorithms.base import STEP_METRICS, Algorithm, Iteration
from compiler_opt.algorithms.ppo import PPO
from compiler_opt.algorithms.updates import LearningRate
from compiler_opt.corpus.link_archive import CARGO
from compiler_opt.moves.tuning import Tuning
from compiler_opt.policy import files
from compiler_opt.problems import PROBLEMS
from compiler_opt.problems.base import Problem
from compiler_opt.problems.objectives import Objective
from compiler_opt.progress import Progress
from compiler_opt.run_dir.checkpoints import Checkpoints
from compiler_opt.run_dir.history import History, Row, as_row, coverage, progress_of, score_of
from compiler_opt.settings import (
    Count,
    Flag,
    Settings,
    Text,
    Whole,
    configurable,
    instance_of,
    list_of,
    one_of,
)
from compiler_opt.training import health, rollback
from compiler_opt.training.budget import Budget, Limit
from compiler_opt.training.callbacks import (
    Annealing,
    Callback,
    ImprovementPatience,
    LossThreshold,
    RewardThreshold,
    SizeTarget,
    Stop,
    as_callback,
)
from compiler_opt.training.run import Run, is_settled
from compiler_opt.training.sampling import Sampler, Sampling, by_profiled_cost
from compiler_opt.training.validation import Validation, generalisation, validate

_ALWAYS_PRESENT = ('loss', 'train_reward', 'validation_reward', 'learning_rate')
# The keys that a validation adds to a row begin with these.
_OF_A_VALIDATION = (
    *('validation_', 'network_reward', 'held_out_'),
    *('is_best', 'best_is_llvm', 'disqualified', 'misfit'),
)
_OBJECTIVE = instance_of(Objective, '@Name(), for a subclass of api.Objective')


def _as_algorithm(value: object) -> object:
    wanted = '@ActorCritic(), @PPO(), @Tuning() or an algorithm of your own'
    found = instance_of(Algorithm | Tuning, wanted)(value)
    return FrozenActor() if isinstance(found, Tuning) else found


@configurable
class Trainer(Settings):
    """A run's controls, and its loop. Algorithms return their results, and it updates `State`."""

    problem: Annotated[str, lambda name: one_of(*PROBLEMS)(name)] = 'inlining'
    objective: Annotated[Objective, _OBJECTIVE] | None = None  # By default, the problem's.
    # Keep the best decisions as pins, where `dataset.can_keep` allows.
    keeps_decisions: Flag = True
    num_iterations: Whole | None = None  # Over the run's whole life.
    default_iterations: Count = 100  # Applies only when no other limit is set.
    seed: Whole = 0
    warmstart_policy_dir: Text | None = None
    start: Annotated[str, one_of('pretrained', 'clone')] = 'pretrained'  # With no warmstart.
    limit_imports: Flag = False  # Gives the policy the import rule, if it does not have it.
    rolls_back: Flag = True  # An update after which the reward clearly falls is undone.
    callbacks: Annotated[tuple[Callback, ...], list_of(as_callback)] = ()
    logging_steps: Count | None = 1

    # Each of these has gin bindings of its own.
    budget: Budget = dataclasses.field(default_factory=Budget)
    sampling: Sampling = dataclasses.field(default_factory=Sampling)
    algorithm: Annotated[Algorithm, _as_algorithm] = dataclasses.field(default_factory=PPO)
    learning_rate: LearningRate = dataclasses.field(default_factory=LearningRate)
    validation: Validation = dataclasses.field(default_factory=Validation)
    checkpoints: Checkpoints = dataclasses.field(default_factory=Checkpoints)
    loss_threshold: LossThreshold = dataclasses.field(default_factory=LossThreshold)
    patience: ImprovementPatience = dataclasses.field(default_factory=ImprovementPatience)
    reward_threshold: RewardThreshold = dataclasses.field(default_factory=RewardThreshold)
    size_target: SizeTarget = dataclasses.field(default_factory=SizeTarget)
    annealing: Annealing = dataclasses.field(default_factory=Annealing)
    tuning: Tuning = dataclasses.field(default_factory=Tuning)

    def check(self) -> None:
        self.loss_threshold.require_given(self.algorithm.metrics)

    def chosen_problem(self, cost_version: int | None = None) -> Problem:
        return PROBLEMS[self.problem].with_objective(self.objective, cost_version)

    def train(self, run: Run) -> Stop:
        """Runs from the end of the history: improve, validate, save, and ask the stop rules."""
        sampler = self._sampler(run)
        self._resume(run)
        if not run.history.rows:
            run.state.policy = self.algorithm.begin(run.state.policy, run.environment)
            self._save(run, self._validate_if_due(run, run.first_row or Row(), sampler), [])
        elif run.needs_review:
            self._review(run)
        while not (stop := self.should_stop(run.history)) or self._settle(run):
            if not stop:
                row, rewards = self._improve(run, sampler)
                self._save(run, self._validate_if_due(run, row, sampler), rewards)
        return stop

    def limits(self) -> list[Limit]:
        limits = self.budget.limits()
        if self.num_iterations is not None:
            return [Limit('num_iterations', 'iterations', self.num_iterations), *limits]
        return limits or [Limit('num_iterations', 'iterations', self.default_iterations)]

    def should_stop(self, history: History) -> Stop | None:
        stops = [limit.stop(history.progress) for limit in self.limits()]
        if self.budget.allows_early_stop(history.progress):
            fits = self.size_target.has_come_to_fit(history) if self.keeps_decisions else None
            stops[:0] = [self.size_target.should_stop(history), fits]
            rules: list[Callback] = [self.reward_threshold, self.loss_threshold, self.patience]
            rules += [self.annealing, *self.callbacks]
            stops += [rule.should_stop(history) for rule in rules]
        return next(filter(None, stops), None)

    def _sampler(self, run: Run) -> Sampler:
        dataset, baselines = run.dataset, run.environment.baselines
        heat = {module: baselines[module].total for module in dataset.profiled & baselines.keys()}
        drawn = {
            name: by_profiled_cost(modules, heat) for name, modules in dataset.training.items()
        }
        return Sampler(self.sampling, drawn, self.seed)

    def _resume(self, run: Run) -> None:
        if run.history.rows:
            runner, last = run.environment.runner, run.history.rows[-1]
            runner.compiles, runner.failures.count = last['compiles'], last['failed_compiles']
        if run.learner and run.state.learner:
            run.learner.restore(run.state.learner)

    def _review(self, run: Run) -> None:
        """Validates the saved best under today's requirements, and repairs it if it fails them.

        If the policy or its reward changes, earlier rewards no longer count.
        """
        state, environment = run.state, run.environment
        counted, saved, history = environment.runner.compiles, state.best_policy, state.history
        # Use the current configuration, not the saved policy's.
        may_grow = state.policy.constraints.may_grow_stack
        policy = saved.constrained(dataclasses.replace(saved.constraints, may_grow_stack=may_grow))
        latest = state.policy
        if environment.keeper:
            policy = policy if run.edits is None else policy.edited(run.edits)
            policy = environment.keeper.review(policy.reopened())
            # The saved policy has the actor's network and fewer sources, unlike an unbroken search.
            if not (run.edits is None and environment.keeper.passes(latest)):
                latest = policy
        *earlier, last = history.rows
        kept = as_row({k: v for k, v in last.items() if not k.startswith(_OF_A_VALIDATION)})
        last = kept | {'validation_reward': None, 'supersedes': True}
        state.policy, state.history = policy, History([*earlier, last])
        last |= self._validate(run, last, ending=True)
        environment.runner.compiles = counted
        state.policy, state.history = latest, History([*earlier, last])
        if (
            files.are_same(state.best_policy, saved)
            and state.history.best_reward == history.best_reward
        ):
            state.history = history
        run.recorder.iteration(state, (), Row())

    def _improve(self, run: Run, sampler: Sampler) -> tuple[Row, list[float]]:
        """One iteration. Returns its row, and the reward in each of its modules."""
        state, failures, algorithm = run.state, run.environment.runner.failures, self.algorithm
        may_roll_back, keeps = (
            self.rolls_back and not algorithm.is_frozen,
            bool(run.environment.keeper),
        )
        step = (
            rollback.next_step(state.history, algorithm.tolerated_fall)
            if may_roll_back
            else rollback.Step()
        )
        best = rollback.best_network(state, step, keeps) if may_roll_back else {}
        iteration = self._next_iteration(run, sampler, step.size)
        if step.rolls_back and not algorithm.is_off_policy:
            rollback.restore(state, best, run.learner, keeps)
        if self.annealing.restores_now(state.history) and not state.history.best_is_llvm:
            state.policy = state.best_policy.reopened()
            state.collect_policy = state.policy.alone()
            if run.learner:
                run.learner.set_policy(state.best_policy)
        with run.phase('collect'):
            experience = self.algorithm.collect(state, iteration)
        now = run.counted(iteration.progress)
        iteration.progress = dataclasses.replace(
            now, decisions=now.decisions + experience.decisions
        )
        row = Row(modules=len(iteration.modules), failed_modules=0) | experience.row
        health.require_working_compiles(state.history, row, sampler.size, failures.last)
        if step.rolls_back and algorithm.is_off_policy:
            rollback.restore(state, best, run.learner, keeps)
        with run.phase('update'):
            improved = self.algorithm.update(
                state, dataclasses.replace(experience, row=row), iteration
            )
        health.require_updates(state.history, iteration.progress)
        state.policy, state.collect_policy = (
            improved.policy,
            improved.collect_policy or improved.policy,
        )
        health.require_finite_weights(state.policy, iteration.progress)
        state.learner, state.search = improved.learner | best, improved.search or state.search
        state.replay, state.credit_memory = improved.replay, dict(experience.memory)
        if steps := iteration.steps:
            means = {
                k: statistics.fmean(s[k] for s in steps) for k in STEP_METRICS if k in steps[0]
            }
            row = as_row(means | {'learning_rate': steps[-1]['learning_rate']}) | row
        row = row | Row(step_size=step.size) | improved.row if may_roll_back else row | improved.row
        if may_roll_back:
            row['rolled_back'] = step.rolls_back or row.get('rolled_back', False)
        return row | as_row(vars(iteration.progress)), experience.rewards

    def _next_iteration(self, run: Run, sampler: Sampler, step_size: float) -> Iteration:
        history, position, most = run.history, run.state.sampler_position, None
        if (epochs := self.budget.max_epochs) is not None:
            most = max(1, math.ceil(epochs * sampler.size - 1e-9) - sum(position.values()))
        before, factor = history.progress, self.annealing.rate_factor(history)
        factor *= 1 if self.algorithm.is_off_policy else step_size
        modules = sampler.draw(position, before, most)
        epochs = sum(position.values()) / sampler.size
        return Iteration(
            run.environment,
            modules,
            self.seed,
            dataclasses.replace(before, iteration=before.iteration + 1, epochs=epochs),
            run.learner,
            lambda now: factor * self.learning_rate.at(now, history.steps_by_epochs),
            self.budget.max_steps,
            functools.partial(self._record_step, run),
            run.environment.terminal.warn_once,
            run.fit_critics,
            step_size,
        )

    def _record_step(self, run: Run, metrics: Mapping[str, float], now: Progress) -> None:
        health.require_finite_step(metrics, now)
        metrics = {**metrics, **vars(run.counted(now))}
        if now.steps % (self.logging_steps or 1) == 0:
            run.recorder.step(metrics)
        for callback in self.callbacks:
            callback.on_step(dict(metrics))

    def _counters(self, run: Run, row: Row) -> Row:
        counters = as_row(vars(run.counted(progress_of(row))))
        return counters | {'failed_compiles': run.environment.runner.failures.count}

    def _validate_if_due(self, run: Run, row: Row, sampler: Sampler) -> Row:
        visits = sampler.per_iteration
        compiles, programs = visits * self.algorithm.compiles_per_module, run.dataset.programs
        if self.algorithm.probes_links and programs and all(each.is_lto for each in programs):
            compiles *= sum(len(each.units) for each in programs)
        period = self.validation.period(len(run.dataset.validation_modules), compiles)
        before = run.history.progress if run.history.rows else None
        row = row | self._counters(run, row)
        due = self.validation.is_due(period, before, progress_of(row))
        return row | self._validate(run, row) if due else row

    def _validate(self, run: Run, row: Row, ending: bool = False) -> Row:
        """Judges the latest policy, keeps it if it is the best, and returns what `row` gains."""
        state, sets, settings = run.state, run.dataset.validation, self.validation
        added, evidence = Row(judged_by_training=True), None
        judged, keeper = state.policy, run.environment.keeper
        if keeper and run.learner and row.get('iteration') and not row.get('supersedes'):
            judged = keeper.with_actor(judged, state.collect_policy)
        judged = keeper.with_best_sources(judged) if keeper else judged
        if sets or run.dataset.programs:
            stands_for = run.dataset.stands_for
            with run.phase('validate'):
                added, evidence, judged = validate(
                    run.environment,
                    sets,
                    settings.weights,
                    judged,
                    settings.measure,
                    stands_for,
                )
                if 'validation_reward' in added:
                    alone = added['validation_reward']
                    added['network_reward'] = (
                        keeper.network_reward(state.collect_policy, judged.constraints)
                        if keeper
                        else alone
                    )
                if run.dataset.held_out and 'validation_reward' in added:
                    added |= generalisation(
                        run.environment, run.dataset.held_out, judged, stands_for
                    )
        score, now, best = score_of(row | added), progress_of(row), state.history.best
        if why := added.get('disqualified'):
            if all(each.get('disqualified') != why for each in state.history.rows):
                run.environment.terminal.warn(f'iteration {now.iteration} is disqualified: {why}')
        elif 'validation_lost_modules' in added:
            failure = run.environment.runner.failures.last
            run.environment.terminal.warn_once(
                f'a validation that loses a module does not count, as {failure}; '
                'if it goes on, leave that module out, or raise --compilation_timeout'
            )
        if best and coverage(added) < coverage(best):
            return added
        best = best if best and coverage(added) == coverage(best) else None
        eligible = score is not None and (settings.best_after.reached(now) or (ending and not best))
        held_out = any(each != run.dataset.training.get(name) for name, each in sets.items())
        held_out &= settings.reward == 'held_out' or bool(settings.corpora)
        first = next(iter(state.history.scored), None)
        # LLVM's own choices can be saved as a policy, so a policy for size has to beat them.
        # Cargo's own file is not such a floor, since no policy can reproduce it.
        has_floor = run.environment.problem.objective.is_linked and not state.policy.edits.pins
        has_floor &= not (keeper and added.get('built_by') == CARGO)
        if has_floor and not added.get('judged_by_training') and (score is None or score < 0):
            if not best and (ending or settings.best_after.reached(now)):
                added['best_is_llvm'] = True
                state.best_policy = dataclasses.replace(state.policy.echo(), is_fitted=True)
                state.evidence = None
            return added
        if eligible and settings.is_new_best(score or 0.0, now, best, held_out, first):
            health.require_same_compiler(run.environment.baselines)
            added['is_best'] = True
            state.best_policy, state.evidence = judged, evidence
        return added

    def _save(self, run: Run, row: Row, rewards: Sequence[float]) -> None:
        blank = as_row(dict.fromkeys((*vars(Progress()), *_ALWAYS_PRESENT)))
        row = blank | row | self._counters(run, row)
        row['phase_seconds'], run.phase_seconds = run.phase_seconds, {}
        run.history.append(row)
        if run.history.best is None:
            run.state.best_policy = run.state.policy
        with run.phase('save'):  # The time of the save is reported in the next row.
            run.recorder.iteration(run.state, rewards)
        for callback in self.callbacks:
            callback.on_iteration(row.copy())

    def _settle(self, run: Run) -> bool:
        """Validates the last iteration if that is still to do. The rules are then asked again."""
        # A run that keeps decisions may gain by its options alone.
        health.require_updates(run.history, run.history.progress, not run.environment.keeper)
        if is_settled(run.history):
            return False
        *earlier, last = run.history.rows
        added = self._validate(run, last, ending=True)
        run.state.history = History([*earlier, last | added | self._counters(run, last)])
        run.recorder.iteration(run.state, (), added)
        return True
