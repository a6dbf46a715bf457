import dataclasses
import random
import shlex
from pathlib import Path

import pytest

from compiler_opt.run_dir.history import History
from compiler_opt.run_dir.run_files import Summary
from compiler_opt.training import verdict

RISING, FALLING = [0, 1, 2, 3, 4, 5, 6, 7], [0, 3, 5, 4, 3, 2, 1, 1]


def run(scores, train=None, decisions=500, failed=0, level_warning=None):
    history = History(
        {
            'iteration': i,
            'steps': 4 * i,
            'epochs': i,
            'seconds': i,
            'learning_rate': 0.002,
            'decisions': decisions * i,
            'compiles': 10 * (i + 1),
            'failed_compiles': failed * i,
            'validation_reward': score,
            'train_reward': (train or scores)[i],
            'is_best': score > max(scores[:i], default=-99),
        }
        for i, score in enumerate(scores)
    )
    limits = [('num_iterations', 'iterations', len(scores) - 1)]
    summary = Summary('inlining', ['compiler-opt', 'train'], ['my corpus'], limits, level_warning)
    return history, summary.ended(('num_iterations', 'done')), Path('run')


@pytest.mark.parametrize(
    ('case', 'name', 'evidence', 'next_command'),
    [
        (
            run([0, 3, 4.8, 5, 4.9, 5, 5.1, 5]),
            'converged',
            'at iteration 3 of 7',
            "evaluate '--data_path=my corpus'",
        ),
        (run(RISING), 'improving', 'from 5.00% to 7.00%', 'Trainer.num_iterations=14'),
        (
            run(FALLING, RISING),
            'overfitting',
            'the mean training reward rose',
            '--data_path=ANOTHER_CORPUS',
        ),
        (run([*RISING, 10, -125]), 'regressed', 'from 10.00%', 'LearningRate.peak'),
        (run(FALLING), 'regressed', 'from 5.00% at iteration 2', 'LearningRate.peak=0.001'),
        (
            run([-2, -1, -1, -1, -1]),
            'regressed',
            'the highest reward is -1.00%',
            '--root_dir=run-2',
        ),
        (run([0, 0.05, 0, 0.02, 0]), 'no_signal', 'nothing to gain', 'doctor'),
        (run(RISING, decisions=3), 'no_signal', 'only 21 decisions', 'doctor'),
        (run(RISING, failed=6), 'no_signal', '42 of 80 compiles failed', 'doctor'),
        (run([0, 0], level_warning='it is at -O2'), 'no_signal', '-O2', 'doctor'),
        (run([0, 2, 4]), 'too_early', 'there are 3', 'Trainer.num_iterations=6'),
        (run([5, 5, 4.9, 5]), 'too_early', '3 iterations are too few', 'num_iterations=6'),
        (run([5, 5, 4.9, 5, 5, 5, 5]), 'no_gain', 'which saves 5.00%', 'evaluate'),
        (run([0, 1, 2, 3, 4, 5, 5, 5, 5]), 'too_early', 'only 3 validations', 'iterations=16'),
        (run(FALLING), 'regressed', 'to 1.00%, the mean of the last two', 'LearningRate'),
        (run([]), 'too_early', 'there are 0', 'compiler-opt train'),
    ],
)
def test_verdicts(case, name, evidence, next_command):
    judged = verdict.judge(*case)
    assert (
        judged.name == name and evidence in judged.evidence and next_command in judged.next_command
    )


def test_a_channel_run_that_breaks_a_constraint_is_sent_to_the_default_run():
    history, summary, root = run([0, 0, 0])
    broken = {'validation_reward': None, 'validation_lost_modules': 9, 'disqualified': 'f grows'}
    judged = verdict.judge(History(row | broken for row in history.rows), summary, root)
    assert judged.name == 'no_signal' and 'f grows' in judged.evidence
    assert judged.next_command == "compiler-opt train --root_dir=run-2 '--data_path=my corpus'"


def test_a_fall_on_the_training_modules_is_not_overfitting():
    history, summary, root = run(FALLING, RISING)
    summary = dataclasses.replace(summary, validates_on_training=True)
    assert verdict.judge(history, summary, root).name == 'regressed'


def test_a_fall_within_the_noise_is_not_overfitting():
    history, summary, root = run([0, 3, 5, 4, 4, 3.5, 3.5, 3.5], RISING)
    assert verdict.judge(history, summary, root).name == 'overfitting'
    history.best.update(validation_low=1, validation_high=9)
    assert verdict.judge(history, summary, root).name == 'converged'


def test_a_larger_program_is_called_a_regression():
    assert 'a regression, 1.00% more linked bytes' in '\n'.join(verdict.describe(*run([-2, -1])))


def test_a_verdict_from_training_rewards_says_so():
    history, summary, root = run(FALLING)
    assert 'held out' not in verdict.judge(history, summary, root).evidence
    history.rows[-1]['judged_by_training'] = True
    assert 'nothing is held out' in verdict.judge(history, summary, root).evidence


def test_a_run_that_patience_stopped_is_never_called_improving():
    history, summary, root = run(RISING)
    text = '\n'.join(verdict.describe(history, summary.ended(('patience', 'no gain of 2')), root))
    assert 'Verdict: stalled' in text and 'improving' not in text and 'min_steps=56' in text


@pytest.mark.parametrize(('scores', 'name'), [([1, 1, 1], 'no_gain'), ([1, 3, 3], 'stalled')])
def test_nor_is_it_called_too_early(scores, name):
    history, summary, root = run(scores)
    assert verdict.judge(history, summary.ended(('patience', 'no gain')), root).name == name


def by_training(scores):
    history, summary, root = run(scores)
    rows = (row | {'judged_by_training': True, 'validation_reward': None} for row in history.rows)
    return verdict.judge(History(rows), summary, root).name


def test_noise_in_the_training_reward_is_no_trend():
    def noisy(seed, slope):
        chance = random.Random(seed)
        return [chance.gauss(4 + slope * i, 2) for i in range(30)]

    assert [by_training(noisy(seed, 0)) for seed in range(200)].count('converged') >= 198
    assert (by_training(noisy(0, 0.4)), by_training(noisy(0, -0.4))) == ('improving', 'regressed')


@pytest.mark.parametrize('scores', [RISING, FALLING])
def test_the_next_command_names_each_thing_once_and_acts_on_this_copy(scores, tmp_path):
    history, summary, _ = run(scores)
    (tmp_path / 'mine.gin').touch()
    bindings = ['Trainer.num_iterations = 3', 'LearningRate.peak=1', 'Trainer.num_iterations=7']
    command = [*summary.command, '--root_dir=/old', '--gin_files=/old/mine.gin']
    command += [f'--gin_bindings={binding}' for binding in bindings]
    judged = verdict.judge(history, dataclasses.replace(summary, command=command), tmp_path)
    for word in ('--root_dir', 'num_iterations', 'LearningRate.peak'):
        assert judged.next_command.count(word) == 1
    assert shlex.split(judged.next_command)[2].startswith(f'--root_dir={tmp_path}')
    assert scores is FALLING or '/old' not in judged.next_command
