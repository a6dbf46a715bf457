"""One start of the trainer: check everything, resume or begin, train, and wind up."""

import contextlib
import dataclasses
import gc
import shlex
import time
from collections.abc import Callable
from pathlib import Path

from compiler_opt.algorithms.demonstrations import Teacher
from compiler_opt.algorithms.environment import Environment
from compiler_opt.config import config, gin_text
from compiler_opt.corpus import corpus, inspection
from compiler_opt.errors import Error, InputError
from compiler_opt.execution import capabilities, routes
from compiler_opt.execution.jobs import Executor
from compiler_opt.llvm.toolchain import Toolchain
from compiler_opt.policy import folders, pins
from compiler_opt.policy.critics import Critics
from compiler_opt.policy.network import Policy
from compiler_opt.problems import PROBLEMS
from compiler_opt.run_dir import checkpoints, pin_edits, run_files
from compiler_opt.run_dir.checkpoints import State
from compiler_opt.run_dir.history import Row
from compiler_opt.session import identity, lineage, start
from compiler_opt.system import interrupts, storage, terminal
from compiler_opt.training import recorder, verdict
from compiler_opt.training.callbacks import Stop
from compiler_opt.training.dataset import Dataset
from compiler_opt.training.health import Diverged
from compiler_opt.training.run import Run, is_settled
from compiler_opt.training.trainer import Trainer


@dataclasses.dataclass(frozen=True)
class Setup:
    """What the flags and the config come to, once they are checked."""

    trainer: Trainer
    agents: start.Agents
    dataset: Dataset
    toolchain: Toolchain
    config_text: str


@dataclasses.dataclass(frozen=True)
class Session:
    """One `train` command, from its checks to its verdict."""

    root: Path
    setup: Setup
    make_executor: Callable[[], Executor]
    command: list[str]
    terminal: terminal.Terminal
    started: float = dataclasses.field(default_factory=lambda: time.monotonic())

    def run(self) -> int:
        """Returns the exit status."""
        trainer, dataset = self.setup.trainer, self.setup.dataset
        problem = trainer.chosen_problem()
        warning = inspection.check_commands(dataset.corpora, problem)
        named = next((each.name for each in dataset.corpora if each.protect), None)
        if named and not problem.names_sites:
            raise InputError(
                f'{named} has a --protect list, which only the plugin can obey; train with '
                '--gin_files size.gin, or extract it without the list'
            )
        roots = [corpus.root for corpus in dataset.corpora]
        summary = run_files.Summary(trainer.problem, self.command, roots, trainer.limits(), warning)
        summary = dataclasses.replace(
            summary,
            target_bytes=trainer.size_target.target_bytes,
            unit=problem.objective.unit,
            is_linked=problem.objective.is_linked,
            validates_on_training=dataset.validates_on_training,
        )
        if summary.target_bytes and (len(dataset.programs) != 1 or dataset.validation):
            raise InputError('a target in bytes is for one program; give one --data_path')
        tools = self.setup.toolchain
        current = identity.of(trainer, dataset, tools.version, self.setup.agents.shape)
        current[identity.COMPILER_FILES] = tools.digest()
        interrupts.say_on_exit(f'Interrupted. {interrupts.to_go_on(self.command)}')
        run_files.require_ours(self.root)
        with run_files.locked(self.root), corpus.in_use(dataset.corpora):
            state = checkpoints.load_latest(self.root)
            if state is not None:
                identity.require_same(state.identity, current, self.root, dataset)
                pins.read(self.root / folders.BEST)  # A mistyped edit is refused by its line.
                self._announce_resume(state)
                recorder.publish(self.root, state)
                files = current[identity.COMPILER_FILES]
                settled = (
                    is_settled(state.history)
                    and state.identity.get(identity.COMPILER_FILES, files) == files
                )
                if (
                    settled
                    and not self._needs_review(state)
                    and (stop := trainer.should_stop(state.history))
                ):
                    return self._wind_up(summary, state, stop, 0)
            elif (self.root / folders.BEST).exists():
                raise InputError(
                    f'{self.root} holds a policy but no checkpoint; give a new --root_dir, with '
                    f'--gin_bindings=Trainer.warmstart_policy_dir={self.root} to start from it'
                )
            else:
                run_files.claim(self.root, summary)
            with contextlib.closing(self.make_executor()) as executor:
                run = self._begin(executor, summary, state, current)
                return self._train(run, executor, summary)

    def _needs_review(self, state: State) -> bool:
        """Whether the saved best is to be tested again. A check's script may have changed."""
        trainer = self.setup.trainer
        is_new = state.identity.get(identity.REQUIREMENTS) != identity.requirements(trainer)
        if trainer.keeps_decisions:
            is_new |= bool(trainer.tuning.check_command)
            is_new |= pin_edits.pending(self.root, state.best_policy) is not None
        return is_new and bool(self.setup.dataset.programs)

    def _as_configured(self, policy: Policy, environment: Environment) -> Policy:
        """With the corpora's `--protect` lists, the limit on the stack, and what the link shows."""
        trainer, dataset = self.setup.trainer, self.setup.dataset
        constraints = dataclasses.replace(
            policy.constraints.adding(globs=[g for each in dataset.corpora for g in each.protect]),
            may_grow_stack=trainer.tuning.may_grow_stack,
        )
        if trainer.limit_imports:
            policy = dataclasses.replace(policy, limits_imports=True)
        if len(dataset.corpora) == len(dataset.programs) == 1:
            return environment.enforcer.informed(policy.reopened().constrained(constraints))
        return policy.reopened().constrained(constraints.for_any_program())

    def _announce_resume(self, state: State) -> None:
        terminal.say(f'Resuming {self.root} after iteration {state.history.progress.iteration}.')
        if self.setup.trainer.warmstart_policy_dir:
            terminal.say('The warmstart was not applied again: the checkpoint wins.')
        path = self.root / run_files.CONFIG
        text = run_files.config_text(self.root)
        # A binding that the run's release lacked had its default value.
        old = dict(
            each[:2] for each in gin_text.statements(config.Config().operative() + text, str(path))
        )
        new = gin_text.statements(self.setup.config_text, 'the config')
        changed = [
            f'{name} = {value}'
            for name, value, _ in new
            if name != 'import' and old.get(name) != value
        ]
        if text and changed:
            terminal.say(f'Changed since then: {"; ".join(changed)}')

    def _begin(
        self,
        executor: Executor,
        summary: run_files.Summary,
        state: State | None,
        current: dict[str, str],
    ) -> Run:
        """Measures the baselines and, for a new run, makes the policy that it starts from."""
        trainer, agents, dataset = self.setup.trainer, self.setup.agents, self.setup.dataset
        problem = trainer.chosen_problem(
            state.identity.get(identity.COST_VERSION, 1) if state else None
        )
        capable = capabilities.detect(
            clang := self.setup.toolchain.clang, PROBLEMS[trainer.problem]
        )
        if not state:
            origin, words = start.choose(
                trainer, PROBLEMS[trainer.problem], agents, capable.header, clang
            )
            terminal.say(
                f'Training {problem.name} from {words}, with {self.setup.toolchain.version}.'
            )
        terminal.say(
            f'{len(dataset.training_modules)} training and '
            f'{len(dataset.validation_modules)} validation modules.',
            *dataset.notes,
            f'Watch it with: {shlex.join(["tensorboard", "--logdir", str(self.root)])}',
        )
        if summary.level_warning:
            self.terminal.warn(summary.level_warning)
        environment = Environment(
            executor, problem, dataset.corpora, capable.sends_default, self.terminal
        )
        if trainer.algorithm.batch_size or trainer.algorithm.probes_links:
            environment.runner.meanwhile(agents.load)
        saved = state.identity if state else {}
        broken = environment.baselines.measure(
            dataset.baseline_modules(),
            self.root / run_files.BASELINES,
            ' '.join(
                current[key]
                for key in ('problem', 'objective', identity.CONTENT, identity.COMPILER_FILES)
            ),
            lambda totals: identity.require_same_baselines(saved, totals, self.root),
        )
        dataset = dataset.without(broken)
        if not dataset.training:
            raise InputError(
                f'no training module compiles, as {environment.runner.failures.last}; extract again'
            )
        environment.builds.measure(dataset.programs, self.setup.toolchain)
        first_row, needs_review = None, bool(state and self._needs_review(state))
        if state is None:
            modules, warning = dataset.training_modules, summary.level_warning
            if trainer.algorithm.probes_links and all(map(environment.lto_program, modules)):
                # An LTO module stands for a whole program, and may itself hold no decision.
                modules = [m for each in dataset.corpora for m in each.trainable(True)]
            if trainer.keeps_decisions and isinstance(origin, Policy) and not warning:
                policy, first_row = origin, Row()  # All of a small program may be protected.
            else:
                policy, first_row = start.prepare(
                    origin, agents, environment, modules, trainer.seed, warning
                )
            if first_row:
                terminal.say(f'Cloned: percentage_correct {first_row["percentage_correct"]:.2f}.')
            if seen := lineage.begin(self.root, dataset, trainer.warmstart_policy_dir):
                first_row['seen_by_warmstart'] = seen
                self.terminal.warn(
                    f'the warmstart was trained on {seen} of the validation modules, so the reward '
                    'flatters; bind Validation.corpora to code that it has not seen'
                )
            actor = policy.alone()
            state = State({}, policy if trainer.keeps_decisions else actor, actor, policy)
            if trainer.algorithm.probes_links and isinstance(origin, Policy | Teacher):
                state.learner = start.critics_of(trainer, origin, policy)
        if trainer.keeps_decisions:
            environment.keep_decisions(trainer.tuning, Critics.among(state.learner))
        state.policy = self._as_configured(state.policy, environment)
        state.collect_policy = self._as_configured(state.collect_policy, environment)
        for line in environment.enforcer.describe(state.policy):
            terminal.say(line)
        for program in dataset.programs if problem.objective.is_linked else ():
            for line in environment.builds.linker(program).advice:
                terminal.say(line)
        totals = saved.get(identity.BASELINES, {}) | environment.baselines.totals()
        state.identity = {
            **current,
            identity.BASELINES: totals,
            identity.COST_VERSION: problem.objective.version,
            identity.REQUIREMENTS: identity.requirements(trainer),
        }
        if not (self.root / run_files.MODULES).exists():  # A run of format 1.
            lineage.begin(self.root, dataset, None)
        cloned = 'percentage_correct' in (state.history.rows or [first_row or {}])[0]
        learner = None
        if size := trainer.algorithm.batch_size:
            learner = agents.learner(state.collect_policy, trainer.seed, size, cloned)
            if not any(limit.stop(state.history.progress) for limit in trainer.limits()):
                environment.runner.meanwhile(learner.warm_up)
        storage.write(self.root / run_files.CONFIG, self.setup.config_text)
        record = recorder.Recorder(
            self.root, summary, trainer.checkpoints, state.log_lengths, self.terminal
        )
        edits = pin_edits.pending(self.root, state.best_policy)
        return Run(
            dataset,
            environment,
            learner,
            record,
            state,
            self.started,
            first_row,
            needs_review,
            edits,
            agents.fit_critics,
        )

    def _train(self, run: Run, executor: Executor, summary: run_files.Summary) -> int:
        # A search makes many objects for each build, and the workers would idle while Python's
        # collector scans them.
        gc.set_threshold(100_000)
        with interrupts.deferred():
            try:
                stop, status = self.setup.trainer.train(run), 0
            except interrupts.Interrupted as signal:
                stop = Stop('interrupted', 'each whole iteration is saved')
                status = signal.exit_status
            except Diverged as why:
                stop = Stop('diverged', f'{why}; lower LearningRate.peak')
                status = Error.exit_status
            finally:
                executor.close()
                self.terminal.clear()
            # After a signal or a fault, what is in memory is from the middle of an iteration.
            state = checkpoints.load_latest(self.root) if status else run.state
            if state is None:
                terminal.say(f'Stopped before iteration 0. {interrupts.to_go_on(self.command)}')
                return status
            run.recorder.finish(state, stop)
            return self._wind_up(summary, state, stop, status)

    def _wind_up(self, summary: run_files.Summary, state: State, stop: Stop, status: int) -> int:
        summary = summary.ended(stop)
        summary.save(self.root)
        for name in (folders.BEST, folders.LATEST):
            folder, can_export = self.root / name, routes.of(state.policy.problem).can_export
            can_export &= not (name == folders.BEST and state.best_policy.defers)
            if can_export and folder.exists() and not (folder / folders.SAVED_MODEL).exists():
                self.setup.agents.export(folder, name == folders.LATEST)
        lines = verdict.describe(state.history, summary, self.root)
        if stop.reason == 'interrupted':
            lines[-1] = interrupts.to_go_on(self.command)
        terminal.say(*lines)
        return status
