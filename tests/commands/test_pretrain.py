"""`pretrain` ships the saved policy of one run, unchanged."""

import pytest

from compiler_opt.commands import extract, pretrain
from compiler_opt.config import config
from compiler_opt.policy import files
from compiler_opt.sample_projects import projects, size_projects
from tests import driving


def test_it_writes_the_saved_policy_and_the_critics_of_one_run(small_corpus, tmp_path, monkeypatch):
    monkeypatch.setitem(pretrain._RECIPES, 'size', ('pretrained-size', projects.TRAINING[:1]))
    monkeypatch.setattr(extract, 'project', lambda *_: small_corpus)
    shorter = [
        'Trainer.num_iterations=1',
        'Sampling.weights=None',
        'smaller_than.size=0',
        'Cloning.steps=200',
        'Critic.steps=100',
        'Update.steps_per_iteration=64',
    ]
    load = config.load
    monkeypatch.setattr(
        config, 'load', lambda names, more, *rest: load(names, [*more, *shorter], *rest)
    )
    driving.call('pretrain', '--problem=size', '--output_dir', tmp_path).succeeded()
    made = driving.contents(tmp_path / 'pretrained-size')
    assert made.keys() == {'policy.npz', 'critics.npz'}
    assert made == driving.contents(tmp_path / 'runs' / 'pretrained-size' / 'saved_policy')
    assert files.load(tmp_path / 'runs' / 'pretrained-size' / 'saved_collect_policy').limits_imports


@pytest.mark.parametrize('problem', ['size', 'inlining'])
def test_no_test_project_is_trained_on(problem):
    trained = {each.requirement for each in pretrain._RECIPES[problem][1]}
    assert trained and trained.isdisjoint(each.requirement for each in projects.TEST)


def test_cortex_m0_and_each_kind_of_lto_are_among_the_projects():
    flags = ' '.join(each.flags for each in size_projects.ALL)
    assert all(word in flags for word in ('cortex-m0plus', '-flto=thin', '-flto=full'))
