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
from compiler_opt.policy import files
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
class Session:
    root: Path
    trainer: Trainer
    dataset: Dataset
    toolchain: Toolchain
    agents: start.Agents
    make_executor: Callable[[], Executor]
    config_text: str
    command: list[str]
    terminal: terminal.Terminal
    started: float = dataclasses.field(default_factory=time.monotonic)

    def run(self) -> int:
        """Returns the exit status."""
        problem = PROBLEMS[self.trainer.problem]
        summary = run_files.Summary(
            problem.name,
            self.command,
            [corpus.root for corpus in self.dataset.corpora],
            self.trainer.limits(),
            inspection.check_commands(self.dataset.corpora, problem),
        )
        current = identity.of(self.trainer, self.dataset, self.toolchain.version, self.agents.shape)
        interrupts.say_on_exit(f'Interrupted. To go on: {shlex.join(self.command)}')
        with run_files.locked(self.root):
            state = checkpoints.load_latest(self.root)
            if state is not None:
                identity.require_same(state.identity, current, self.root)
                self._announce_resume(state)
                recorder.publish(self.root, state)
                if (stop := self.trainer.should_stop(state.history)) and is_settled(state.history):
                    return self._wind_up(summary, state, stop, 0)
            elif (self.root / files.BEST).exists():
                raise InputError(
                    f'{self.root} holds a policy but no checkpoint; give a new --root_dir, with '
                    f'--gin_bindings=Trainer.warmstart_policy_dir={self.root} to start from it'
                )
            with contextlib.closing(self.make_executor()) as executor:
                return self._train(executor, summary, state, current)

    def _announce_resume(self, state: State) -> None:
        terminal.say(f'Resuming {self.root} after iteration {state.history.progress.iteration}.')
        if self.trainer.warmstart_policy_dir:
            terminal.say('The warmstart was not applied again: the checkpoint wins.')
        if (self.root / run_files.CONFIG).is_file():
            old = storage.read_text(self.root / run_files.CONFIG, run_files.MAX_BYTES).splitlines()
            if changed := [line for line in self.config_text.splitlines() if line not in old]:
                terminal.say(f'Changed since then: {"; ".join(changed)}')

    def _train(
        self,
        executor: Executor,
        summary: run_files.Summary,
        state: State | None,
        current: dict[str, str],
    ) -> int:
        trainer, problem, clang = self.trainer, PROBLEMS[self.trainer.problem], self.toolchain.clang
        able = abilities.probe(clang, problem)
        if state is None:
            origin, words = start.choose(trainer, problem, self.agents, able.header, clang)
            terminal.say(f'Training {problem.name} from {words}, with {self.toolchain.version}.')
        terminal.say(
            f'{len(self.dataset.training_modules)} training and '
            f'{len(self.dataset.validation_modules)} validation modules.',
            *self.dataset.notes,
            f'Watch it with: {shlex.join(["tensorboard", "--logdir", str(self.root)])}',
        )
        if summary.level_warning:
            self.terminal.warn(summary.level_warning)
        workshop = Workshop(executor, problem, self.dataset.corpora, able.sends_default, self.terminal)
        broken = workshop.survey(self.dataset.surveyed(), self.root / run_files.SURVEY)
        dataset = self.dataset.without(broken)
        if not dataset.training:
            raise InputError(f'no training module compiles, as {workshop.last_failure}; extract again')
        first_row = None
        if state is None:
            policy, first_row = start.prepare(
                origin,
                self.agents,
                workshop,
                dataset.training_modules,
                trainer.seed,
                summary.level_warning,
            )
            state = State(current, policy, policy, policy)
        learner = self.agents.learner(state.collect_policy, trainer.seed, trainer.update.batch_size)
        storage.write(self.root / run_files.CONFIG, self.config_text)
        record = recorder.Recorder(
            self.root, summary, trainer.checkpoints, state.journals, self.terminal
        )
        run = Run(trainer, dataset, workshop, learner, record, state, self.started, first_row)

        with interrupts.deferred():
            try:
                stop, status = trainer.train(run), 0
            except interrupts.Interrupted as signal:
                stop, status = Stop('interrupted', 'each whole iteration is saved'), signal.exit_status
            except Diverged as why:
                stop, status = Stop('diverged', f'{why}; lower LearningRate.peak'), Error.exit_status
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
        for name in (files.BEST, files.LATEST):
            if not (self.root / name / files.SAVED_MODEL).exists():
                self.agents.export(self.root / name, name == files.LATEST)
        lines = verdict.describe(state.history, summary, self.root)
        if stop.reason == 'interrupted':
            lines[-1] = f'To go on: {shlex.join(self.command)}'
        terminal.say(*lines)
        return status
