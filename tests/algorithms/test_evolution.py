"""Evolution strategies, with real clang."""

import numpy as np
import pytest

from compiler_opt.algorithms import evolution
from compiler_opt.corpus import corpus as corpora
from compiler_opt.execution.compiler import Compiler
from compiler_opt.policy import files
from compiler_opt.run_dir import checkpoints
from compiler_opt.system import seeds
from tests import driving

pytestmark = pytest.mark.usefixtures('no_export')


def train(root, corpus, *bindings, first=(), flags=()):
    flags = [*(f'--gin_files={each}' for each in (*first, 'es.gin')), *flags]
    return driving.train(root, corpus, *bindings, flags=flags).succeeded()


def test_it_learns(small_corpus, tmp_path):
    bindings = (
        'EvolutionStrategies.pairs_per_module=3',
        'Trainer.num_iterations=8',
        'EvolutionStrategies.noise=0.15',
        'LearningRate.peak=0.06',
    )
    train(tmp_path, small_corpus, *bindings)
    first, *_, last = driving.rows(tmp_path)
    assert last['validation_reward'] > first['validation_reward'] + 0.5
    assert last['samples'] == 12 and last['regret'] >= 0 and last['steps'] == 8


def test_a_resumed_run_equals_an_unbroken_one(small_corpus, tmp_path):
    whole, broken = tmp_path / 'whole', tmp_path / 'broken'
    train(whole, small_corpus, 'Trainer.num_iterations=2')
    train(broken, small_corpus, 'Trainer.num_iterations=1')
    early = driving.contents(broken / 'saved_collect_policy')
    train(broken, small_corpus, 'Trainer.num_iterations=2', flags=['--num_workers=1'])
    assert driving.timeless(broken) == driving.timeless(whole)
    latest = [driving.contents(each / 'saved_collect_policy') for each in (whole, broken)]
    assert latest[0] == latest[1] != early


@pytest.mark.parametrize('problem', ['size', 'regalloc_priority'])
def test_it_serves_other_problems(problem, small_corpus, fast_corpus, tmp_path):
    corpus = small_corpus if problem == 'size' else fast_corpus
    bindings = ('Trainer.num_iterations=1', 'EvolutionStrategies.noise=0.3')
    train(tmp_path, corpus, *bindings, first=[f'{problem}.gin'])
    assert driving.rows(tmp_path)[-1]['regret'] > 0


@pytest.mark.parametrize('problem', ['regalloc_eviction', 'regalloc_priority'])
def test_a_functions_cost_is_that_of_its_own_noise(problem, clang, allocators, fast_corpus):
    policy, changed = files.load(allocators / problem / 'saved_policy'), 0
    compiler = Compiler(clang, policy.problem, corpora.load(fast_corpus).modules[0], 300)
    pairs = evolution._pairs(compiler, policy, [1, 2], 1.0, None)
    assert (len(pairs), compiler.compiles) == (2, 6)
    for seed, plus, minus, baseline, _ in pairs:
        assert baseline == compiler.plain().costs
        for function, *_ in evolution._changes(minus, plus)[:2]:
            noise = evolution._noise(policy, seeds.stable_hash(seed, function))
            for costs, sign in ((plus, 1), (minus, -1)):
                alone = compiler.run(evolution._moved(policy, sign * noise)).costs
                assert alone.units.get(function) == costs.units.get(function)
            changed += 1
    assert changed


def test_a_module_that_noise_does_not_move_gets_one_pair(clang, allocators, fast_corpus):
    policy = files.load(allocators / 'regalloc_eviction' / 'saved_policy')
    compiler = Compiler(clang, policy.problem, corpora.load(fast_corpus).modules[0], 300)
    assert len(evolution._pairs(compiler, policy, [1, 2, 3], 1e-9, None)) == 1


def test_noise_moves_an_ordered_choice_along_its_scale(allocators):
    policy = files.load(allocators / 'regalloc_priority' / 'saved_policy')
    inputs = np.random.default_rng(0).normal(size=(20, 1, len(policy.encoder.inputs)))
    moved, masks = evolution._moved(policy, evolution._noise(policy, 1)), np.ones((20, 8), bool)
    slopes = np.diff(moved.logits(inputs, masks) - policy.logits(inputs, masks), axis=1)
    assert np.allclose(slopes, slopes[:, :1], atol=1e-4) and slopes[:, 0].std() > 0.1


def test_noise_tries_each_trend_alike_and_spares_the_first_round(allocators):
    policy = files.load(allocators / 'regalloc_priority' / 'saved_policy')
    features, shifts = policy.problem.trends()
    table = np.stack([features[name] for name in policy.encoder.features], axis=1)
    inputs, masks = policy.encoder.encode_table(table), np.ones((len(table), 8), bool)
    moved = (evolution._moved(policy, evolution._noise(policy, seed)) for seed in range(200))
    tilts = np.array([m.logits(inputs, masks) - policy.logits(inputs, masks) for m in moved])
    tilts = tilts[..., 1] - tilts[..., 0]
    spreads = np.linalg.lstsq(shifts, tilts.T, rcond=None)[0].std(axis=1)
    assert spreads.min() > 0.6 * spreads.max()
    assert tilts[:, features['stage'] < 2].std() < 0.01 * tilts.std()


def test_allocation_validates_an_average_and_resumes_exactly(fast_corpus, tmp_path):
    def state(name, iterations):
        bindings = (f'Trainer.num_iterations={iterations}', 'EvolutionStrategies.more_pairs=1')
        train(tmp_path / name, fast_corpus, *bindings, first=['regalloc_eviction.gin'])
        found = checkpoints.load_latest(tmp_path / name)
        return found.policy.weights[0], found.collect_policy.weights[0]

    (first, same), (average, second) = state('broken', 1), state('broken', 2)
    assert np.array_equal(first, same) and not np.allclose(first, second)
    assert np.allclose(average, 0.2 * first + 0.8 * second, atol=1e-6)
    assert np.array_equal(state('whole', 2), (average, second))
