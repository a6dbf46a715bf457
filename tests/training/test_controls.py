"""Each control's effect on the loop. With the fakes, an iteration is 4 steps and 0.5 epochs."""

import collections
import json
import math

import numpy as np
import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from compiler_opt.algorithms import credit
from compiler_opt.config import config
from compiler_opt.run_dir import checkpoints
from tests import driving, fakes
from tests.driving import curve

SIX = 'Trainer.num_iterations=6'
NO_CADENCE = 'Validation.every_iterations=None'
CONSTANT = ('LearningRate.peak=1', 'LearningRate.power=0')


@pytest.mark.parametrize(
    ('bindings', 'expected'),
    [
        (['Validation.every_iterations=4'], [0, 4, 6]),
        ([NO_CADENCE, 'Validation.every_steps=10'], [0, 3, 5, 6]),
        ([NO_CADENCE, 'Validation.every_epochs=1.5'], [0, 3, 6]),
        ([NO_CADENCE, 'Validation.every_epochs=0.7'], [0, 2, 3, 5, 6]),
        ([NO_CADENCE, 'Validation.every_decisions=1000'], [0, 2, 4, 6]),
        ([NO_CADENCE], [0, 3, 6]),
        (['Validation.first=False'], [1, 2, 3, 4, 5, 6]),
        (['Validation.start_after=15 steps'], [4, 5, 6]),
        (['Validation.start_after=99'], [6]),
    ],
)
def test_when_it_validates(fake, bindings, expected):
    fake.train(SIX, *bindings)
    assert fake.validated == curve(fake.root, 'reward/validation') == expected


def test_the_best_is_recorded_only_after_the_given_point(fake):
    fake.rewards = [0, 9, 1, 3, 2]
    status = fake.train(SIX, 'Validation.best_after=1 epochs')
    assert (status['best_iteration'], fake.best_age) == (3, 12)


@pytest.mark.parametrize(
    ('start', 'later', 'binding', 'expected'),
    [
        (0, 4.9, 'prefer_later=True', 30),
        (0, 4.9, 'prefer_later=False', 1),
        (0, 2, 'prefer_later=True', 1),
        (4.95, 4.9, 'prefer_later=True', 1),  # It would be worse than no training.
    ],
)
def test_a_much_later_policy_replaces_one_that_was_barely_better(
    fake, start, later, binding, expected
):
    """An iteration is 5 compiles and its validation 31, so 1,013 lie between validations 1 and 30.

    The modules' rewards differ by up to 9 points.
    """
    held_out = {'b': str(fakes.write_corpus(fake.folder / 'b', 31))}
    mean = {0: start, 4: 5}
    fake.reward = lambda module, steps: mean.get(steps, later) + int(module.name[-3])
    status = fake.train(
        'Trainer.num_iterations=31', f'Validation.corpora={held_out}', f'Validation.{binding}'
    )
    assert (status['best_iteration'], fake.best_age) == (expected, 4 * expected)


def test_held_out_modules_are_never_trained_on_and_do_not_depend_on_the_seed(fake):
    corpus, unseen = fakes.write_corpus(fake.folder / 'b', 40), []
    for seed in (1, 2):
        fake.root, fake.visited = fake.folder / str(seed), []
        fake.train('Budget.max_epochs=1', f'Trainer.seed={seed}', corpora=corpus)
        assert len(fake.visited) == len(set(fake.visited)) == 34
        unseen.append(fake.visited)
    assert unseen[0] != unseen[1] and set(unseen[0]) == set(unseen[1])


def test_named_validation_corpora_have_weights_and_curves(fake):
    paths = {name: str(fakes.write_corpus(fake.folder / name, 3)) for name in 'xy'}
    fake.reward = lambda module, steps: {'a': 0, 'x': 8, 'y': 4}[module.name[0]]
    status = fake.train(SIX, f'Validation.corpora={paths}', "Validation.weights={'x': 3}")
    assert status['validation_reward'] == pytest.approx(7)
    assert status['validation_by_corpus'] == pytest.approx({'x': 8, 'y': 4})
    assert curve(fake.root, 'reward_by_corpus/y') == list(range(7))


def test_without_validation_the_training_reward_decides(fake):
    fake.rewards = [0, 5, 1]
    status = fake.train('Validation.held_out_share=0', 'ImprovementPatience.patience=2')
    assert (status['stop_reason'], status['best_iteration'], fake.validated) == ('patience', 2, [])
    assert 'Warning: nothing is held out' in fake.answer.out


def test_which_checkpoints_are_kept(fake):
    fake.rewards = [0, 5, 1]
    periodic = ('Checkpoints.every=1 epochs', 'Checkpoints.keep_periodic=2')
    for bindings, expected in [
        ((), [1, 7]),
        (('Checkpoints.keep_best=False', 'Checkpoints.keep_latest=2'), [6, 7]),
        (periodic, [1, 4, 6, 7]),
    ]:
        fake.root = fake.folder / str(expected)
        fake.train('Trainer.num_iterations=7', *bindings)
        assert sorted(int(path.name) for path in (fake.root / 'checkpoints').iterdir()) == expected


@pytest.mark.parametrize(
    ('bindings', 'expected'),
    [
        (['LearningRate.warmup_steps=5'], [0.2, 0.4, 0.6, 0.8, 1] + [1] * 7),
        (['LearningRate.warmup_epochs=1'], [0.5] * 4 + [1] * 8),
        (['LearningRate.power=1', 'LearningRate.decay_steps=2'], [2 / (2 + s) for s in range(12)]),
        (
            ['LearningRate.warmup_epochs=1', 'LearningRate.power=2', 'LearningRate.decay_steps=1'],
            [0.5] * 4 + [1] * 4 + [1, 1 / 4, 1 / 9, 1 / 16],
        ),
    ],
)
def test_learning_rate_across_a_resume(fake, bindings, expected):
    for iterations in (1, 3):
        fake.train(f'Trainer.num_iterations={iterations}', *CONSTANT, *bindings)
    assert [step['rate'] for step in fake.steps] == pytest.approx(expected)


@pytest.mark.parametrize(('restore', 'ages'), [(False, [12, 20]), (True, [4, 4])])
def test_annealing_across_a_resume(fake, restore, ages):
    fake.rewards = [0, 5, 1]
    bindings = [
        'Annealing.patience=2',
        'Annealing.max_anneals=2',
        f'Annealing.restore_best={restore}',
    ]
    fake.train('Trainer.num_iterations=3', *CONSTANT, *bindings)
    assert fake.train(*CONSTANT, *bindings)['stop_reason'] == 'max_anneals'
    assert [row['learning_rate'] for row in fake.rows[1:]] == [1, 1, 1, 0.5, 0.5, 0.25, 0.25]
    assert [fake.steps[index]['age'] for index in (12, 20)] == ages


def test_accumulation_and_batch_size_shape_a_step(fake):
    fake.train('Trainer.num_iterations=1', 'Update.accumulate=3', 'Update.max_passes=1')
    assert [[len(b.samples) for b in step['batches']] for step in fake.steps] == [[8, 8, 8]] * 2


def test_replay_keeps_the_newest_samples(fake):
    fake.train(
        'Trainer.num_iterations=3',
        'Update.replay=70',
        'Update.steps_per_iteration=999',
        'Update.max_passes=1',
    )
    assert [row['steps'] for row in fake.rows] == [0, 6, 6 + 12, 6 + 12 + 15]
    assert len(checkpoints.load_latest(fake.root).replay) == 70


def test_large_advantages_are_capped(fake):
    fake.train(SIX, 'Update.max_advantage=1.2')
    largest = max(b.samples.advantages.max() for step in fake.steps for b in step['batches'])
    assert largest == pytest.approx(1.2)


def test_only_the_features_that_tell_modules_apart_are_blurred(fake):
    seen = []
    for blur in (0, 1):
        fake.root = fake.folder / str(blur)
        fake.train('Trainer.num_iterations=1', f'Update.blur={blur}')
        seen.append(fake.steps[-4]['batches'][0].samples.inputs)
    inputs = checkpoints.load_latest(fake.root).policy.encoder.inputs
    changed = {name for i in np.nonzero(seen[0] != seen[1])[2] for name in inputs[i].terms}
    assert changed == {'node_count', 'edge_count', 'callsite_height'}


def test_a_share_of_batches_is_skipped(fake):
    status = fake.train('Trainer.num_iterations=50', 'Update.skip_share=0.75')
    assert 35 <= status['steps'] <= 65
    assert sum(row.get('discarded_batches', 0) for row in fake.rows) == 200 - status['steps']


def test_a_users_predicates_and_callbacks(fake):
    (fake.folder / 'my_hooks.py').write_text(
        'import gin\n'
        'from compiler_opt.training.callbacks import Callback, Stop\n'
        'seen = []\n'
        '@gin.configurable\n'
        'def starts_low(batch): return batch.samples.inputs[0, 0, 0] < 0\n'
        '@gin.configurable\n'
        'class Plenty(Callback):\n'
        '    def on_step(self, metrics): seen.append(metrics)\n'
        '    def on_iteration(self, row): seen.append(row["iteration"])\n'
        '    def should_stop(self, history):\n'
        '        return Stop("enough", "of it") if len(history.rows) > 5 else None\n'
    )
    (fake.folder / 'mine.gin').write_text(
        'import my_hooks\nTrainer.callbacks = [@Plenty()]\nUpdate.discard_batches = [@starts_low]\n'
        "Sampling.discard_modules = [@name_contains]\nname_contains.parts = ['a1', 'a2']\n"
    )
    status = fake.train('Trainer.logging_steps=100', flags=[f'--gin_files={fake.folder}/mine.gin'])
    from my_hooks import seen

    assert status['stop_reason'] == 'enough' and 0 < status['steps'] < 20
    assert all(step['batches'][0].samples.inputs[0, 0, 0] >= 0 for step in fake.steps)
    assert set(fake.visited) == {f'a{index}.o' for index in (0, 3, 4, 5, 6, 7, 8, 9)}
    steps = [each for each in seen if isinstance(each, dict)]
    assert [each['steps'] for each in steps] == list(range(1, status['steps'] + 1))
    assert [each for each in seen if each not in steps] == list(range(6))
    assert {type(value) for each in steps for value in each.values()} == {int, float}
    assert steps[0]['perplexity'] == math.exp(0.5)
    documented = (driving.REPOSITORY / 'docs' / 'runs.md').read_text()
    assert [key for key in {*steps[0], *fake.rows[-1]} if f'`{key}`' not in documented] == []


def test_discarding_every_batch_is_never_done(fake):
    answer = fake.attempt(SIX, 'Update.batch_size=1', 'Update.discard_batches=[@without_signal]')
    answer.refuses('no update was made', status=1)


def test_corpus_weights_follow_their_schedule(fake):
    corpora = [fake.corpus, fakes.write_corpus(fake.folder / 'b', 5)]
    weights = "Sampling.weights={'a': {39: 3, 40: 0}}"
    fake.train('Trainer.num_iterations=45', weights, corpora=corpora)
    counts = [collections.Counter(row['modules_by_corpus']) for row in fake.rows[1:]]
    assert 130 <= sum(counts[:40], collections.Counter())['a'] <= 170
    assert counts[40:] == [{'b': 5}] * 5
    assert curve(fake.root, 'modules_by_corpus/b')[-1] == 45


def test_oversized_modules_are_left_out(fake):
    (fake.corpus / 'a3.o.bc').write_bytes(b'B' * 999)
    fake.train('Budget.max_epochs=1', 'Sampling.max_module_bytes=500')
    assert len(fake.visited) == 9 and 'a3.o' not in fake.visited


def test_small_modules_can_be_left_out(fake):
    (fake.corpus / 'a3.o.bc').write_bytes(b'B' * 999)
    small = ('Sampling.discard_modules=[@smaller_than]', 'smaller_than.size=999')
    fake.train('Budget.max_epochs=1', *small)
    assert set(fake.visited) == {'a3.o'}


@pytest.mark.parametrize(
    ('every', 'logged'), [(None, range(1, 13)), (1, range(1, 13)), (5, [5, 10])]
)
def test_logging_steps(fake, every, logged):
    fake.train('Trainer.num_iterations=3', f'Trainer.logging_steps={every}')
    lines = (fake.root / 'train.log').read_text().splitlines()
    assert (
        curve(fake.root, 'Losses/total_loss') == [int(x.split()[1]) for x in lines] == list(logged)
    )


def test_a_kill_between_a_summary_and_a_checkpoint_leaves_one_value_per_step(fake, monkeypatch):
    fake.train('Trainer.num_iterations=2')
    watching = EventAccumulator(str(fake.root / 'tensorboard'))
    watching.Reload()
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(checkpoints.Checkpoints, 'save', lambda *_: exit())
        fake.attempt(SIX)
    assert curve(fake.root, 'reward/validation')[-1] == 3
    watching.Reload()
    fake.train(SIX)
    watching.Reload()
    assert [each.step for each in watching.Tensors('reward/validation')] == list(range(7))
    assert [each.step for each in watching.Tensors('Losses/total_loss')] == list(range(1, 25))
    assert curve(fake.root, 'reward/validation') == list(range(7))
    assert curve(fake.root, 'Losses/total_loss') == list(range(1, 25))


def test_regret_is_shown_everywhere_and_suggests_a_threshold(fake, monkeypatch):
    """Each of a fake module's ten probes finds one byte more than the last, of its 1,000."""
    fake.rewards = [0, 4, 5]
    assert fake.train('Trainer.num_iterations=10')['regret'] == pytest.approx(5.5)
    assert 'regret 5.5,' in fake.answer.err and 'Regret:' not in fake.answer.out
    monkeypatch.setattr(credit.FunctionCredit, 'regret', lambda *_: 5.0)
    assert fake.train('Trainer.num_iterations=30')['suggested_loss_threshold'] == 1.5
    assert curve(fake.root, 'Losses/regret') == list(range(1, 31))
    driving.call('report', fake.root).succeeded()
    advice = 'loss_threshold=1.5 would have stopped this run at iteration 19 of 30, with 5.00%'
    assert advice in driving.call('status', fake.root).out
    assert advice in (fake.root / 'report.html').read_text()


def test_a_loss_that_is_not_finite_is_never_saved(fake):
    fake.loss = lambda iteration: math.nan if iteration == 3 else 1.0
    answer = fake.attempt(SIX)
    assert (answer.status, driving.status(fake.root)['stop_reason']) == (1, 'diverged')
    assert 'NaN' not in json.dumps(fake.rows) and len(fake.rows) == 3
    assert np.isfinite(checkpoints.load_latest(fake.root).policy.weights[-1]).all()


def test_the_run_ends_only_when_most_modules_fail(fake):
    fake.fails = lambda module, task: task is credit.visit and module.name < 'a3'
    assert fake.train(SIX)['failed_compiles'] == 9
    assert fake.answer.err.count('a/a1.o: crashed') == 1
    fake.fails = lambda module, task: task is credit.visit
    fake.attempt('Trainer.num_iterations=20').refuses('modules failed', 'crashed', status=1)


@pytest.mark.parametrize(
    ('name', 'reason', 'count', 'amount'),
    [
        ('iterations', 'num_iterations', 'iteration', 50),
        ('epochs', 'max_epochs', 'epochs', 5),
        ('decisions', 'max_decisions', 'decisions', 1_000_000),
        ('time', 'max_time', 'seconds', 1800),
        ('loss_threshold', 'loss_threshold', 'iteration', 10),
        ('patience', 'patience', 'best_iteration', 0),
        ('warmstart', 'num_iterations', 'iteration', 20),
    ],
)
def test_each_example_runs_to_its_stop(fake, monkeypatch, name, reason, count, amount):
    monkeypatch.setattr(fakes, 'DECISIONS', 25_000)
    monkeypatch.setattr(credit.FunctionCredit, 'regret', lambda *_: 1.0)
    fake.tick(seconds_per_step=10)
    flags = [f'--gin_files=examples/{name}.gin']
    quick = (*fakes.SHAPE[:4], fakes.SHAPE[-1])
    if name == 'warmstart':  # The fakes stand for the channel.
        quick += ('Trainer.warmstart_policy_dir=pretrained',)
    driving.train(fake.root, fake.corpus, flags=flags, quick=quick).succeeded()
    status = driving.status(fake.root)
    assert (status['stop_reason'], status[count]) == (reason, amount)
    assert len(list((config.shipped_folder() / 'examples').glob('*.gin'))) == 7


def test_centred_advantages(fake):
    fake.train('Trainer.num_iterations=1', 'Update.centre_advantages=True')
    seen = np.array([step['batches'][0].samples.advantages for step in fake.steps])
    np.testing.assert_allclose([seen.mean(axis=1), seen.std(axis=1) - 1], 0, atol=1e-5)


def test_an_iteration_too_large_for_memory(fake):
    fake.attempt('Update.steps_per_iteration=1e12', 'Update.max_passes=1e12').refuses('max_passes')
