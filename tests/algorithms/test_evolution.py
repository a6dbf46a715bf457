"""Evolution strategies, with real clang."""

import pytest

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
