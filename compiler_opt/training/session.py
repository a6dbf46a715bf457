"""One start of the trainer: check everything, resume or begin, train, and wind up."""

import contextlib
import dataclasses
import shlex
import time
from collections.abc import Callable
from pathlib import Path

from compiler_opt import interrupts, storage, terminal
from compiler_opt.errors import Error, InputError
from compiler_opt.llvm.toolchain import Toolchain
from compiler_opt.policy import folders
from compiler_opt.problems import PROBLEMS
from compiler_opt.rollout import abilities, inspection
from compiler_opt.rollout.jobs import Executor
from compiler_opt.training import checkpoints, identity, recorder, run_files, start, verdict
from compiler_opt.training.callbacks import Stop
from compiler_opt.training.checkpoints import State
from compiler_opt.training.dataset import Dataset
from compiler_opt.training.run import Diverged, Run, is_settled
from compiler_opt.training.trainer import Trainer
from compiler_opt.training.workshop import Workshop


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
    root: Path
    setup: Setup
    make_executor: Callable[[], Executor]
    command: list[str]
    terminal: terminal.Terminal
    started: float = dataclasses.field(default_factory=lambda: time.monotonic())

    def run(self) -> int:
        """Returns the exit status."""
        problem = PROBLEMS[self.setup.trainer.problem]
        summary = run_files.Summary(
            problem.name,
            self.command,
            [corpus.root for corpus in self.setup.dataset.corpora],
            self.setup.trainer.limits(),
            inspection.check_commands(self.setup.dataset.corpora, problem),
        )
        current = identity.of(
            self.setup.trainer,
            self.setup.dataset,
            self.setup.toolchain.version,
            self.setup.agents.shape,
        )
        interrupts.say_on_exit(f'Interrupted. To go on: {shlex.join(self.command)}')
        with run_files.locked(self.root):
            state = checkpoints.load_latest(self.root)
            if state is not None:
                identity.require_same(state.identity, current, self.root)
                self._announce_resume(state)
                recorder.publish(self.root, state)
                if (stop := self.setup.trainer.should_stop(state.history)) and is_settled(
                    state.history
                ):
                    return self._wind_up(summary, state, stop, 0)
            elif (self.root / folders.BEST).exists():
                raise InputError(
                    f'{self.root} holds a policy but no checkpoint; give a new --root_dir, with '
                    f'--gin_bindings=Trainer.warmstart_policy_dir={self.root} to start from it'
                )
            with contextlib.closing(self.make_executor()) as executor:
                return self._train(executor, summary, state, current)

    def _announce_resume(self, state: State) -> None:
        terminal.say(f'Resuming {self.root} after iteration {state.history.progress.iteration}.')
        if self.setup.trainer.warmstart_policy_dir:
            terminal.say('The warmstart was not applied again: the checkpoint wins.')
        old = {' = '.join(binding) for binding in run_files.read_config(self.root).items()}
        changed = [
            line
            for line in self.setup.config_text.splitlines()
            if ' = ' in line and line not in old
        ]
        if old and changed:
            terminal.say(f'Changed since then: {"; ".join(changed)}')

    def _train(
        self,
        executor: Executor,
        summary: run_files.Summary,
        state: State | None,
        current: dict[str, str],
    ) -> int:
        trainer, problem, clang = (
            self.setup.trainer,
            PROBLEMS[self.setup.trainer.problem],
            self.setup.toolchain.clang,
        )
        able = abilities.probe(clang, problem)
        if state is None:
            origin, words = start.choose(trainer, problem, self.setup.agents, able.header, clang)
            terminal.say(
                f'Training {problem.name} from {words}, with {self.setup.toolchain.version}.'
            )
        terminal.say(
            f'{len(self.setup.dataset.training_modules)} training and '
            f'{len(self.setup.dataset.validation_modules)} validation modules.',
            *self.setup.dataset.notes,
            f'Watch it with: {shlex.join(["tensorboard", "--logdir", str(self.root)])}',
        )
        if summary.level_warning:
            self.terminal.warn(summary.level_warning)
        workshop = Workshop(
            executor, problem, self.setup.dataset.corpora, able.sends_default, self.terminal
        )
        workshop.meanwhile(self.setup.agents.load)
        broken = workshop.survey(self.setup.dataset.surveyed(), self.root / run_files.SURVEY)
        dataset = self.setup.dataset.without(broken)
        if not dataset.training:
            raise InputError(
                f'no training module compiles, as {workshop.last_failure}; extract again'
            )
        first_row = None
        if state is None:
            policy, first_row = start.prepare(
                origin,
                self.setup.agents,
                workshop,
                dataset.training_modules,
                trainer.seed,
                summary.level_warning,
            )
            if first_row:
                terminal.say(f'Cloned: percentage_correct {first_row["percentage_correct"]:.2f}.')
            state = State(current, policy, policy, policy)
        cloned = 'percentage_correct' in (state.history.rows or [first_row or {}])[0]
        learner = self.setup.agents.learner(
            state.collect_policy, trainer.seed, trainer.update.batch_size, cloned
        )
        storage.write(self.root / run_files.CONFIG, self.setup.config_text)
        record = recorder.Recorder(
            self.root, summary, trainer.checkpoints, state.journals, self.terminal
        )
        run = Run(trainer, dataset, workshop, learner, record, state, self.started, first_row)
        workshop.meanwhile(learner.warm_up)

        with interrupts.deferred():
            try:
                stop, status = trainer.train(run), 0
            except interrupts.Interrupted as signal:
                stop, status = (
                    Stop('interrupted', 'each whole iteration is saved'),
                    signal.exit_status,
                )
            except Diverged as why:
                stop, status = (
                    Stop('diverged', f'{why}; lower LearningRate.peak'),
                    Error.exit_status,
                )
            finally:
                executor.close()
                self.terminal.clear()
            if status:  # What is in memory is from the middle of an iteration.
                state = checkpoints.load_latest(self.root)
            if state is None:
                terminal.say(f'Stopped before iteration 0. To go on: {shlex.join(self.command)}')
                return status
            record.finish(state, stop)
            return self._wind_up(summary, state, stop, status)

    def _wind_up(self, summary: run_files.Summary, state: State, stop: Stop, status: int) -> int:
        summary = summary.ended(stop)
        summary.save(self.root)
        for name in (folders.BEST, folders.LATEST):
            if not (self.root / name / folders.SAVED_MODEL).exists():
                self.setup.agents.export(self.root / name, name == folders.LATEST)
        lines = verdict.describe(state.history, summary, self.root)
        if stop.reason == 'interrupted':
            lines[-1] = f'To go on: {shlex.join(self.command)}'
        terminal.say(*lines)
        return status
