"""The phases of an iteration. Each fills in its part of the history row."""

import collections
import contextlib
import dataclasses
import math
import statistics
import time
from collections.abc import Iterator

import numpy as np

from compiler_opt import interrupts, seeds
from compiler_opt.errors import Error
from compiler_opt.progress import Progress
from compiler_opt.rollout.samples import Samples
from compiler_opt.training import validation
from compiler_opt.training.checkpoints import State
from compiler_opt.training.collection import Harvest
from compiler_opt.training.dataset import Dataset
from compiler_opt.training.history import History, Row, score_of
from compiler_opt.training.recorder import Recorder
from compiler_opt.training.sampling import Sampler
from compiler_opt.training.trainer import Trainer
from compiler_opt.training.updates import Learner
from compiler_opt.training.workshop import Workshop

_ALWAYS_PRESENT = ('loss', 'train_reward', 'validation_reward', 'learning_rate')
_AVERAGED = ('loss', 'entropy', 'perplexity', 'kl', 'clip_fraction')
_FAILURE_WINDOW = 16  # Visits to modules.
_MOST_IDLE_ROWS = 100


class Diverged(Exception):
    """A loss or a weight is not finite. Nothing of its iteration is saved."""


class Run:
    def __init__(
        self,
        trainer: Trainer,
        dataset: Dataset,
        workshop: Workshop,
        learner: Learner,
        recorder: Recorder,
        state: State,
        started: float,
        first_row: Row | None = None,
    ) -> None:
        """`started` is when this process began its work, by `time.monotonic`."""
        self._trainer, self._dataset, self._workshop = trainer, dataset, workshop
        self._learner, self._recorder, self.state = learner, recorder, state
        self._sampler = Sampler(trainer.sampling, dataset.training, trainer.seed)
        visits = min(trainer.sampling.modules_per_iteration, self._sampler.size)
        self._period = trainer.validation.period(
            len(dataset.validation_modules), visits * trainer.collection.credit.compiles_per_module
        )
        self._now = state.history.progress
        self._origin = started - self._now.seconds
        self._row: Row = dict(first_row or {})
        self._seconds: dict[str, float] = {}
        if state.history.rows:
            learner.restore(state.learner)
            workshop.compiles = self._now.compiles
            workshop.failures = state.history.rows[-1]['failed_compiles']

    @property
    def history(self) -> History:
        return self.state.history

    @contextlib.contextmanager
    def _phase(self, name: str) -> Iterator[None]:
        start = time.monotonic()
        yield
        self._seconds[name] = time.monotonic() - start

    def _advance(self, **counts: float) -> None:
        seconds = time.monotonic() - self._origin
        current = {'compiles': self._workshop.compiles, 'seconds': seconds}
        self._now = Progress(**vars(self._now) | current | counts)

    def collect(self) -> Harvest:
        trainer, state, size = self._trainer, self.state, self._sampler.size
        if trainer.annealing.restores_now(self.history):
            self._learner.set_policy(state.best_policy)
        most = None
        if (epochs := trainer.budget.max_epochs) is not None:
            most = max(1, math.ceil(epochs * size - 1e-9) - sum(state.dealt.values()))
        modules = self._sampler.draw(state.dealt, self._now, most)
        iteration = self._now.iteration + 1
        with self._phase('collect'):
            policy = self._learner.policy(averaged=False)
            harvest = trainer.collection.collect(
                self._workshop, modules, policy, state.credit_memory, (trainer.seed, iteration)
            )
        self._advance(
            iteration=iteration,
            epochs=sum(state.dealt.values()) / size,
            decisions=self._now.decisions + harvest.decisions,
        )
        self._row |= harvest.row
        self._require_working_compiles()
        return harvest

    def _require_working_compiles(self) -> None:
        visits = failed = 0
        for row in [self._row, *reversed(self.history.rows[1:][-_FAILURE_WINDOW:])]:
            visits, failed = visits + row['modules'], failed + row['failed_modules']
            if visits >= min(_FAILURE_WINDOW, 2 * self._sampler.size):
                if 2 * failed > visits:
                    raise Error(
                        f'{failed} of the last {visits} modules failed, as '
                        f'{self._workshop.last_failure}; try another clang, or a longer '
                        '--compilation_timeout'
                    )
                return

    def update(self, harvest: Harvest) -> None:
        with self._phase('update'):
            samples = self._pool(harvest.samples)
            steps = list(self._optimise(samples)) if samples else []
        if samples and len(samples) < self._trainer.update.batch_size and self._now.epochs >= 1:
            self._recorder.warn_once(
                f'there are fewer samples ({len(samples)}) than a batch; training on what there is'
            )
        if steps:
            self._row |= {
                name: statistics.fmean(step[name] for step in steps) for name in _AVERAGED
            }
            self._row['learning_rate'] = steps[-1]['learning_rate']
        elif sum(row['steps'] == self._now.steps for row in self.history.rows) >= _MOST_IDLE_ROWS:
            raise self._no_updates()
        self.state.policy = self._learner.policy(averaged=True)
        self.state.collect_policy = self._learner.policy(averaged=False)
        if not all(np.isfinite(weight).all() for weight in self.state.policy.weights):
            raise Diverged(f'a weight was not finite in iteration {self._now.iteration}')

    def _no_updates(self) -> Error:
        return Error(
            f'no update was made in {self._now.iteration} iterations, as no sample or batch was '
            'left; train for longer on more code, or loosen Update.discard_batches and .skip_share'
        )

    def _pool(self, fresh: Samples | None) -> Samples | None:
        """The new samples and the replayed ones. One that changed nothing teaches nothing."""
        replay, size = self.state.replay, self._trainer.update.replay
        parts = [replay[-size:]] if replay and size else []
        if fresh:
            fresh, metrics = self._learner.add_bonus(fresh, self._now)
            self._row |= metrics
            informative = fresh[fresh.advantages != 0]
            parts.append(informative if informative or parts else fresh)
        pool = Samples.join(parts) if parts else None
        self.state.replay = pool[-size:] if pool and size else None
        return pool

    def _optimise(self, samples: Samples) -> Iterator[dict[str, float]]:
        trainer = self._trainer
        factor = trainer.annealing.rate_factor(self.history)
        random = seeds.generator(trainer.seed, 'batches', self._now.iteration)
        counts = collections.Counter(discarded_batches=0)
        policy = self._learner.policy(averaged=False)
        for batches, discarded in trainer.update.steps(samples, policy, random):
            interrupts.check()
            if self._now.steps == trainer.budget.max_steps:
                break
            counts['discarded_batches'] += discarded
            if not batches:
                continue
            rate = factor * trainer.learning_rate.at(self._now, self._steps_by_epochs)
            metrics = self._learner.step(batches, rate, self._now)
            self._advance(steps=self._now.steps + 1)
            if not all(map(math.isfinite, metrics.values())):
                raise Diverged(f'the loss or its gradient was not finite at step {self._now.steps}')
            metrics |= {'perplexity': math.exp(metrics['entropy']), 'learning_rate': rate}
            metrics |= vars(self._now)
            if self._now.steps % (trainer.logging_steps or 1) == 0:
                self._recorder.step(metrics)
            for callback in trainer.callbacks:
                callback.on_step(dict(metrics))
            yield metrics
        self._row |= counts

    def _steps_by_epochs(self, epochs: float) -> int:
        return max(row['steps'] for row in self.history.rows if row['epochs'] <= epochs)  # type: ignore[no-any-return]

    def validate_if_due(self) -> None:
        self._advance()
        before = self.history.progress if self.history.rows else None
        if self._trainer.validation.is_due(self._period, before, self._now):
            self._validate(self._row, at_the_end=False)

    def _validate(self, row: Row, at_the_end: bool) -> None:
        settings, state, evidence = self._trainer.validation, self.state, None
        if self._dataset.validation:
            with self._phase('validate'):
                results, evidence = validation.validate(
                    self._workshop, self._dataset.validation, settings.weights, state.policy
                )
            row |= results
        else:
            row['judged_by_training'] = True
        score, best = score_of(row), self.history.best
        eligible = settings.best_after.reached(self._now) or (at_the_end and best is None)
        held_out = self._dataset.validation not in ({}, self._dataset.training)
        if (
            score is not None
            and eligible
            and settings.is_new_best(score, self._now, best, held_out)
        ):
            row['is_best'] = True
            state.best_policy, state.evidence = state.policy, evidence

    def _counters(self) -> Row:
        self._advance()
        return dataclasses.asdict(self._now) | {'failed_compiles': self._workshop.failures}

    def save(self, harvest: Harvest | None) -> None:
        row = self._counters() | dict.fromkeys(_ALWAYS_PRESENT) | self._row
        row['phase_seconds'] = self._seconds
        self._row, self._seconds = {}, {}
        self.history.append(row)
        if self.history.best is None:
            self.state.best_policy = self.state.policy
        with self._phase('save'):  # It shows in the next row.
            self.state.learner = self._learner.state()
            self._recorder.iteration(self.state, harvest.rewards if harvest else ())
        for callback in self._trainer.callbacks:
            callback.on_iteration(dict(row))

    def validate_at_the_end(self) -> bool:
        if self._now.iteration and not self._now.steps:
            raise self._no_updates()
        *earlier, last = self.history.rows
        if is_settled(self.history):
            return False
        added: Row = {'train_reward': last['train_reward']}
        self._validate(added, at_the_end=True)
        del added['train_reward']
        self.state.history = History([*earlier, last | added | self._counters()])
        self._recorder.iteration(self.state, (), added)
        return True


def is_settled(history: History) -> bool:
    """Whether its last iteration has been validated."""
    last = history.rows[-1]
    return bool(last.get('judged_by_training') or score_of(last) is not None)
