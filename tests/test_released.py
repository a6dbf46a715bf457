"""What release 197a07a had keeps working.

Each line of released_names.txt is one of its modules, then the public names, members and keywords
that it held. Never make that file anew: add to it.
"""

import importlib
import inspect
import sys
from pathlib import Path

import gin
import pytest

from compiler_opt.config import config
from tests import driving

LINES = Path(__file__).with_name('released_names.txt').read_text().splitlines()
NAMES = {module: names for module, *names in map(str.split, LINES)}


def keywords_of(function):
    """With the old keywords that `released` has wrapped around it."""
    found = set(inspect.signature(function).parameters)
    while hasattr(function, '__wrapped__'):
        found.add(inspect.getclosurevars(function).nonlocals.get('old'))
        function = function.__wrapped__
    return found


def is_there(module, name):
    path, _, keywords = name.removesuffix(')').partition('(')
    holder, _, last = path.rpartition('.')
    owner = getattr(module, holder, None) if holder else module
    if not hasattr(owner, last):
        return last in getattr(owner, '__dataclass_fields__', getattr(owner, '__annotations__', ()))
    found = getattr(owner, last)
    forwarded = isinstance(found, property)  # To the method of a part.
    return not keywords or forwarded or set(keywords.split(',')) <= keywords_of(found)


@pytest.mark.parametrize('name', NAMES)
def test_every_public_name_is_there(name):
    module = importlib.import_module(name)
    assert [each for each in NAMES[name] if not is_there(module, each)] == []


def test_an_old_name_is_the_new_object_in_a_fresh_process():
    driving.execute(
        sys.executable,
        '-c',
        'from compiler_opt.training.collection import Harvest\n'
        'from compiler_opt.algorithms.base import Experience\n'
        'from compiler_opt import storage, system\n'
        'assert Harvest is Experience and storage is system.storage',
    ).succeeded()


def test_old_keywords_and_attributes_reach_the_new_ones():
    from compiler_opt.rollout.samples import Samples
    from compiler_opt.training.updates import Update

    from compiler_opt.training.trainer import Trainer

    samples = Samples(inputs=0, masks=1, actions=2, rivals=3, advantages=4)
    assert samples.alternatives == samples.rivals == 3
    trainer = Trainer(update=Update(batch_size=7))
    assert trainer.algorithm.batch_size == trainer.update.batch_size == 7


def test_gin_knows_a_configurable_by_its_released_module():
    config.load([], ['compiler_opt.training.updates.Update.batch_size = 7'])
    assert gin.query_parameter('Update.batch_size') == 7


def test_a_run_is_stepped_phase_by_phase(fake, monkeypatch):
    from compiler_opt.training.run import Run
    from compiler_opt.training.trainer import Trainer

    class Own:
        """Not a `Run`: it only has the phases."""

        def __init__(self, run):
            self._run = run

        def __getattr__(self, name):
            return getattr(self._run, name)

    def by_phases(trainer, run, train=Trainer.train):
        parts = (run.dataset, run.environment, run.learner, run.recorder, run.state, run.started)
        return train(trainer, Own(Run(trainer, *parts, first_row=run.first_row)))

    fake.rewards, bindings = (
        [0, 2, 1, 3],
        ('Trainer.num_iterations=3', 'Validation.every_iterations=2'),
    )
    fake.train(*bindings)
    expected, fake.root = driving.timeless(fake.root), fake.folder / 'by phases'
    monkeypatch.setattr(Trainer, 'train', by_phases)
    fake.train(*bindings)
    assert driving.timeless(fake.root) == expected and len(expected) == 4
