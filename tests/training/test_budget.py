"""Exact counts of the loop. With the fakes, an iteration is 4 steps and half an epoch."""

import shlex

import pytest

from compiler_opt.system import interrupts
from tests import driving

PATIENT = 'ImprovementPatience.patience=1'


def interrupt_at(fake, monkeypatch, iteration, *bindings):
    def loss(now):
        if now == iteration:
            raise interrupts.Interrupted(2)
        return 1.0

    with monkeypatch.context() as patch:
        patch.setattr(fake, 'loss', loss)
        assert fake.attempt(*bindings).status == 130
    assert driving.status(fake.root)['stop_reason'] == 'interrupted'


@pytest.mark.parametrize('resumed', [False, True])
@pytest.mark.parametrize(
    ('bindings', 'reason', 'iteration', 'steps', 'epochs'),
    [
        (['Budget.max_steps=10', 'Budget.max_epochs=5'], 'max_steps', 3, 10, 1.5),
        (['Budget.max_steps=99', 'Budget.max_epochs=2'], 'max_epochs', 4, 16, 2),
        (['Budget.max_epochs=1.2'], 'max_epochs', 3, 12, 1.2),
        ([PATIENT, 'Budget.min_steps=13'], 'patience', 4, 16, 2),
        ([PATIENT, 'Budget.min_epochs=2.5'], 'patience', 5, 20, 2.5),
        ([PATIENT, 'Budget.min_epochs=9', 'Budget.max_steps=11'], 'max_steps', 3, 11, 1.5),
        (['Trainer.num_iterations=3', 'Budget.min_steps=99'], 'num_iterations', 3, 12, 1.5),
        (['Budget.max_decisions=1001'], 'max_decisions', 3, 12, 1.5),
        (['Budget.max_compiles=51'], 'max_compiles', 3, 12, 1.5),
        (['Trainer.default_iterations=3'], 'num_iterations', 3, 12, 1.5),
        (['Trainer.default_iterations=1', 'Budget.max_epochs=2'], 'max_epochs', 4, 16, 2),
    ],
)
def test_exact_counts(fake, monkeypatch, resumed, bindings, reason, iteration, steps, epochs):
    if resumed:
        interrupt_at(fake, monkeypatch, 2, *bindings)
    status = fake.train(*bindings)
    counts = [status[key] for key in ('stop_reason', 'iteration', 'steps', 'epochs')]
    assert counts == [reason, iteration, steps, epochs]
    assert len(fake.steps) == steps + resumed  # The interrupted step is taken again.
    assert [row['iteration'] for row in fake.rows] == list(range(iteration + 1))


def test_time_counts_over_resumes(fake):
    fake.tick(seconds_per_step=600)
    assert fake.train('Budget.max_time=90m')['iteration'] == 3
    status = fake.train('Budget.max_time=3h')
    assert (status['stop_reason'], status['iteration'], status['seconds']) == ('max_time', 5, 12000)


def test_patience_survives_an_interruption(fake, monkeypatch):
    fake.rewards = [0, 2, 1, 1, 1, 9]
    interrupt_at(fake, monkeypatch, 4, 'ImprovementPatience.patience=3')
    status = fake.train('ImprovementPatience.patience=3')
    assert [status[key] for key in ('stop_reason', 'iteration', 'best_iteration')] == [
        'patience',
        4,
        1,
    ]
    assert fake.best_age == 4


def test_a_finished_run_compiles_nothing_until_its_limit_is_raised(fake):
    fake.train('Trainer.num_iterations=2')
    compiles = fake.compiles
    fake.train('Trainer.num_iterations=2')
    assert fake.compiles == compiles
    assert 'Stopped by num_iterations: 2 of 2' in fake.answer.out
    assert fake.train('Trainer.num_iterations=5')['steps'] == 20
    assert 'Changed since then: Trainer.num_iterations = 5' in fake.answer.out


def test_the_printed_next_command_goes_on(fake):
    fake.rewards = list(range(20))
    status = fake.train('Budget.max_epochs=2')
    driving.call(*shlex.split(status['next_command'])[1:]).succeeded()
    assert (status['verdict'], fake.rows[-1]['epochs']) == ('improving', 4)


def test_a_long_run_keeps_few_files(fake):
    fake.rewards = list(range(30))
    fake.train('Trainer.num_iterations=150', 'Checkpoints.every=10', 'Update.replay=60')
    kept = sorted(int(path.name) for path in (fake.root / 'checkpoints').iterdir())
    assert kept == [29, 130, 140, 150]
    assert max(len(batch.samples) for batch in fake.steps[-1]['batches']) == 8
