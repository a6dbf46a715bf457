"""Each rule, as a function of the history."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compiler_opt.run_dir.history import History
from compiler_opt.training import suggestion
from compiler_opt.training.budget import Budget, outlook
from compiler_opt.training.callbacks import (
    Annealing,
    ImprovementPatience,
    LossThreshold,
    RewardThreshold,
)
from compiler_opt.training.trainer import Trainer


def history(key, values):
    counters = {'steps': 4, 'epochs': 0.5, 'decisions': 100, 'compiles': 10, 'seconds': 60}
    return History(
        {'iteration': i, **{name: i * each for name, each in counters.items()}, key: value}
        for i, value in enumerate(values)
    )


def first_stop(rule, key, values):
    stops = (i for i in range(len(values)) if rule.should_stop(history(key, values[: i + 1])))
    return next(stops, None)


@pytest.mark.parametrize(
    ('threshold', 'window', 'losses', 'expected'),
    [
        (None, 1, [None, -9, -9], None),
        (0.5, 1, [None, 1, 0.5, 0.4], 3),
        (0.5, 3, [None, 0, 0], None),
        (0.5, 3, [None, 0, 0, 0], 3),
        (0.5, 2, [None, 2, 0, 2, 0], None),
        (0, 2, [None, 1, -0.5, -0.5], 3),
        (-1, 2, [None, -0.5, -1, -1, -2], 4),
        (0.5, 2, [None, 0, None, 0], 3),
    ],
)
def test_loss_threshold(threshold, window, losses, expected):
    assert first_stop(LossThreshold(threshold, window, 'loss'), 'loss', losses) == expected


@pytest.mark.parametrize(
    ('threshold', 'metric', 'key'),
    [(-1, None, 'loss'), (0, None, 'regret'), (0.5, None, 'regret'), (-1, 'kl', 'kl')],
)
def test_which_key_a_threshold_reads(threshold, metric, key):
    rule = LossThreshold(threshold, 1, metric)
    stops = {each: first_stop(rule, each, [9, -9]) for each in ('loss', 'regret', 'kl')}
    assert stops == dict.fromkeys(stops) | {key: 1}


@pytest.mark.parametrize(
    ('regrets', 'expected'),
    [
        ([2] * 10 + [1] * 20, (1.2, 18)),
        ([2] * 10 + [1] * 9, None),
        ([2] * 10 + [1.5] * 20, None),
        ([0] * 30, None),
    ],
)
def test_a_suggested_threshold_stops_the_run_where_it_says(regrets, expected):
    found = suggestion.suggest(history('regret', regrets))
    assert (found and (found.threshold, found.iteration)) == expected
    assert not found or first_stop(LossThreshold(found.threshold), 'regret', regrets) == expected[1]


@pytest.mark.parametrize(
    ('settings', 'rewards', 'expected'),
    [
        ({}, [0, 0, 0, 0], None),
        ({'patience': 2}, [0, 1, 2, 3], None),
        ({'patience': 2}, [0, 0, 0], 2),
        ({'patience': 2}, [0, 1, 0, 2, 1, 1], 5),
        ({'patience': 2}, [-3, -2, -2.5, -2], 3),
        ({'patience': 2}, [0, None, 0, None, None, 0], 5),
        ({'patience': 2, 'min_delta': 0.5}, [0, 0.5, 1], 2),
        ({'patience': 2, 'min_delta': 0.5}, [0, 0.6, 1.2, 1.3], None),
        ({'patience': 2, 'start_after': 3}, [0] * 6, 4),
        ({'patience': 1, 'start_after': '2 epochs'}, [0] * 6, 4),
    ],
)
def test_patience(settings, rewards, expected):
    assert first_stop(ImprovementPatience(**settings), 'validation_reward', rewards) == expected


@pytest.mark.parametrize(
    ('threshold', 'rewards', 'expected'),
    [(None, [9], None), (2, [0, 1.9, None, 2], 3), (0, [0], 0), (-1, [-3, -1], 1), (5, [4], None)],
)
def test_reward_threshold(threshold, rewards, expected):
    assert first_stop(RewardThreshold(threshold), 'validation_reward', rewards) == expected


@pytest.mark.parametrize(
    ('most', 'rewards', 'expected'),
    [(None, [0] * 9, None), (0, [0] * 9, 2), (2, [0] * 9, 6), (1, [0, 0, 0, 1, 1, 1], 5)],
)
def test_max_anneals(most, rewards, expected):
    assert first_stop(Annealing(2, max_anneals=most), 'validation_reward', rewards) == expected


def test_outlook_follows_the_nearest_limit():
    trainer = Trainer(num_iterations=100, budget=Budget(max_steps=40, max_time='2h'))
    assert outlook(trainer.limits(), history('loss', [0] * 6)) == (0.5, 300)


rewards = st.lists(st.none() | st.integers(-5, 5), min_size=1, max_size=25)


@given(rewards, st.integers(1, 5))
def test_patience_stops_that_many_validations_after_the_best(values, patience):
    scores = [value for value in values if value is not None]
    expected = bool(scores) and len(scores) - 1 - scores.index(max(scores)) >= patience
    recorded = history('validation_reward', values)
    for each in (recorded, History.parse(recorded.text(), 'text')):
        assert bool(ImprovementPatience(patience).should_stop(each)) == expected


@given(rewards, st.integers(1, 100), st.integers(0, 100))
def test_a_maximum_always_wins_and_a_minimum_always_holds(values, most, least):
    budget = Budget(min_steps=min(least, most), max_steps=most)
    recorded = history('validation_reward', values)
    stop = Trainer(budget=budget, reward_threshold=RewardThreshold(-9)).should_stop(recorded)
    if recorded.progress.steps >= most:
        assert stop.reason == 'max_steps'
    else:
        assert bool(stop) == (recorded.progress.steps >= budget.min_steps and bool(recorded.scores))


def test_a_suggested_threshold_fires_on_other_seeds():
    def noisy(seed):
        """Regret falls from 3 to about 1, and each seed settles at a level of its own."""
        chance = random.Random(seed)
        level = chance.uniform(0.85, 1.15)
        regrets = [(level + 2 * 0.85**at) * chance.lognormvariate(0, 0.25) for at in range(40)]
        return History({'iteration': at, 'regret': each} for at, each in enumerate(regrets))

    def fires(threshold, rows):
        rule = LossThreshold(loss_threshold=threshold)
        return any(rule.should_stop(History(rows[:end])) for end in range(len(rows) + 1))

    suggested = [
        found.threshold for seed in range(20) if (found := suggestion.suggest(noisy(seed)))
    ]
    assert len(suggested) >= 15
    assert all(fires(each, noisy(100 + at).rows) for at, each in enumerate(suggested))
