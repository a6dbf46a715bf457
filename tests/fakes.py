"""A learner and a compiler that take no time, behind the real `train` command."""

import dataclasses
import types

import numpy as np

from compiler_opt.agents import factory
from compiler_opt.algorithms import credit
from compiler_opt.commands import workers
from compiler_opt.corpus import corpus
from compiler_opt.execution import capabilities
from compiler_opt.execution.jobs import Result
from compiler_opt.llvm.sizes import Costs
from compiler_opt.policy import files, folders
from compiler_opt.policy.samples import Samples
from compiler_opt.reward import evaluation
from tests import driving

# Ten training modules, so an iteration is half an epoch, 4 steps and 500 decisions.
SHAPE = (
    'Sampling.modules_per_iteration=5',
    'Update.steps_per_iteration=4',
    'Update.batch_size=8',
    'Update.replay=0',
    'Trainer.rolls_back=False',  # The rewards are scripted by the number of steps.
    'Validation.every_iterations=1',
    'Validation.reward=held_out',
)
SIZE, DECISIONS, SAMPLES = 1000.0, 100, 10


def age(policy):
    """How many steps a fake policy has had."""
    return round(float(policy.weights[-1][0]))


def _aged(policy, steps):
    return dataclasses.replace(policy, weights=(*policy.weights[:-1], np.array([steps, 0], 'f')))


def write_corpus(folder, count):
    folder.mkdir()
    names = [f'{folder.name}{index}.o' for index in range(count)]
    for name in names:
        (folder / f'{name}.bc').write_bytes(b'BC')
        (folder / f'{name}.cmd').write_bytes(b'-cc1\0-Oz\0')
    corpus.describe(folder, names)
    return folder


class Learner:
    def __init__(self, world, policy):
        self._world, self._policy = world, policy

    def step(self, batches, rate, progress):
        assert batches and all(len(b.samples) == len(b.old_logits) > 0 for b in batches)
        self._world.steps.append({'rate': rate, 'batches': batches, 'age': age(self._policy)})
        self._policy = _aged(self._policy, age(self._policy) + 1)
        loss = self._world.loss(progress.iteration)
        return {'loss': loss, 'entropy': 0.5, 'kl': 0.0, 'clip_fraction': 0.0}

    def warm_up(self):
        pass

    def add_bonus(self, samples, progress):
        return samples, {}

    def policy(self, averaged):
        return self._policy

    def set_policy(self, policy):
        self._policy = policy

    def state(self):
        return {'age': np.array(age(self._policy))}

    def restore(self, state):
        self._policy = _aged(self._policy, state['age'])


class World:
    """Set `rewards`, `reward` and `loss` to script a run. It is the executor too."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.root = folder, folder / 'run'
        self._monkeypatch = monkeypatch
        self.corpus = write_corpus(folder / 'a', 10)
        self.rewards = [0]  # By iteration; the last one repeats.
        self.reward = lambda module, steps: self.rewards[min(steps // 4, len(self.rewards) - 1)]
        self.loss = lambda iteration: 1.0
        self.fails = lambda module, task: False
        self.steps, self.visited, self.compiles = [], [], 0
        header = files.load(folders.locate('pretrained')).header
        monkeypatch.setattr(
            capabilities, 'detect', lambda *_: capabilities.Capabilities(header, True)
        )
        monkeypatch.setattr(workers, 'executor', lambda *_: self)
        monkeypatch.setattr(factory.Factory, 'load', lambda _: None)
        monkeypatch.setattr(factory.Factory, 'export', staticmethod(lambda *_: None))
        monkeypatch.setattr(
            factory.Factory, 'learner', lambda _, p, *rest, **named: Learner(self, _aged(p, 0))
        )
        monkeypatch.setattr('compiler_opt.session.start.prepare', lambda p, *_: (_aged(p, 0), {}))
        monkeypatch.setattr('compiler_opt.system.storage.sync', lambda path: None)

    def attempt(self, *bindings, corpora=None, flags=()):
        return driving.train(self.root, corpora or self.corpus, *bindings, flags=flags, quick=SHAPE)

    def train(self, *bindings, **options):
        self.answer = self.attempt(*bindings, **options).succeeded()
        return driving.status(self.root)

    def tick(self, seconds_per_step):
        """Replaces the clock by one that only steps advance."""
        clock = types.SimpleNamespace(monotonic=lambda: float(seconds_per_step * len(self.steps)))
        for module in ('training.run', 'session.session'):
            self._monkeypatch.setattr(f'compiler_opt.{module}.time', clock)

    @property
    def best_age(self):
        return age(files.load(self.root / 'saved_policy'))

    @property
    def rows(self):
        return driving.rows(self.root)

    @property
    def validated(self):
        return [row['iteration'] for row in self.rows if row['validation_reward'] is not None]

    def map(self, jobs, on_result=None):
        self.compiles += len(jobs)
        return [self._run(job) for job in jobs]

    def _run(self, job):
        task = getattr(job.task, 'func', job.task)
        if self.fails(job.module, task):
            return Result(job.module, None, 'crashed', 1, 0.0)
        if task is evaluation.baseline:
            return Result(job.module, Costs({'f': SIZE}), None, 1, 0.0)
        policy = job.task.keywords['policy']
        costs = Costs({'f': SIZE * (1 - self.reward(job.module, age(policy)) / 100)})
        if task is evaluation.judge:
            return Result(job.module, evaluation.Judged(costs, DECISIONS, 1, {}), None, 1, 0.0)
        assert task is credit.visit
        self.visited.append(job.module.name)
        inputs = job.task.keywords['random'].normal(size=(SAMPLES, 1, len(policy.encoder.inputs)))
        ones = np.ones(SAMPLES, int)
        samples = Samples(
            inputs.astype('f'), np.ones((SAMPLES, 2), bool), ones, 0 * ones, 0.0 * ones
        )
        changes = [[credit.Change('f', 10, 9 - index, None)] for index in range(SAMPLES)]
        rollout = credit.Rollout(costs, DECISIONS, samples, changes)
        return Result(job.module, (rollout, Costs({'f': SIZE})), None, 1, 0.0)

    def close(self):
        pass
