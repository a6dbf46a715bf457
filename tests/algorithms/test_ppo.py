"""On-policy PPO, with real clang and the real agent."""

import dataclasses

import numpy as np
import pytest

from compiler_opt.algorithms import credit
from compiler_opt.corpus import corpus as corpora
from compiler_opt.execution.compiler import Compiler
from compiler_opt.llvm.sizes import Costs
from compiler_opt.policy.network import probabilities
from compiler_opt.reward.link import LinkModel
from compiler_opt.run_dir import checkpoints
from tests import driving
from tests.moves.test_modules import NEVER, Model

PPO = ['--gin_files=ppo.gin']


def test_the_ratio_is_1_at_each_iterations_first_step_and_it_learns(
    small_corpus, tmp_path, monkeypatch, no_export
):
    """With a clip range of 1e-4, `clip_fraction` is the share of ratios that are not 1."""
    from compiler_opt.agents.ppo import PPOLearner

    steps, step = {}, PPOLearner.step

    def watched(learner, batches, rate, progress):
        metrics = step(learner, batches, rate, progress)
        steps.setdefault(progress.iteration, []).append(metrics['clip_fraction'])
        return metrics

    driving.train(tmp_path, small_corpus, 'Trainer.num_iterations=12', flags=PPO).succeeded()
    assert driving.status(tmp_path)['best_reward'] > 1
    regrets = [row['regret'] for row in driving.rows(tmp_path)[1:]]
    assert sum(regrets[:3]) > sum(regrets[-3:]) >= 0
    assert checkpoints.load_latest(tmp_path).replay is None
    monkeypatch.setattr(PPOLearner, 'step', watched)
    more = ['Trainer.num_iterations=15', 'PPOAgent.importance_ratio_clipping=1e-4']
    driving.train(tmp_path, small_corpus, *more, flags=PPO).succeeded()
    assert [(steps[i][0], steps[i][1] > 0.5) for i in (13, 14, 15)] == [(0, True)] * 3


def test_samples_carry_the_probabilities_that_they_were_drawn_with(trained, clang, small_corpus):
    policy = checkpoints.load_latest(trained).collect_policy
    compiler = Compiler(clang, policy.problem, corpora.load(small_corpus).modules[0], 300)
    advisor = compiler.run(policy).advisor
    layout, decisions = advisor.layout, advisor.layout.parse(advisor.records)
    trained_on = policy.logits(policy.encoder.encode(layout, decisions), layout.masks(decisions))
    np.testing.assert_allclose(
        list(map(policy.scorer(layout), advisor.records)), trained_on, atol=1e-4
    )
    choose = credit.Stochastic(policy, np.random.default_rng(0)).chooser(layout)
    drawn = [np.mean([choose(record) for _ in range(2000)]) for record in advisor.records[:5]]
    np.testing.assert_allclose(drawn, probabilities(trained_on)[:5, 1], atol=0.04)


@pytest.mark.parametrize('seed', range(5))
def test_a_decision_earns_its_own_functions_bytes(seed):
    growth = {name: 10 * (index - 8.5) for index, name in enumerate('abcdefghijklmnopqrst')}
    model = Model([(name, 1, each) for name, each in growth.items()])
    chosen = credit.SampledFunctionCredit(power=1)
    rollout = chosen.explore(model, NEVER, np.random.default_rng(seed))
    ledger = credit.Ledger(corpora.Module('', '', 0), Costs({}), LinkModel({}), {}, '')
    differing = [growth[change.unit] for (change,) in rollout.changes]
    signs = 1 - 2 * rollout.samples.actions
    assert chosen.advantages(rollout, ledger) == list(signs * differing) and len(differing) < 40
    assert chosen.regret(rollout, ledger) == np.abs(differing).sum() / 4


def test_a_sure_decision_is_a_sample_with_no_advantage():
    sure = dataclasses.replace(NEVER, weights=(*NEVER.weights[:-1], np.float32([30, 0])))
    ledger = credit.Ledger(corpora.Module('', '', 0), Costs({}), LinkModel({}), {}, '')
    chosen, model = credit.SampledFunctionCredit(), Model([(name, 1, 10) for name in 'abc'])
    rollout = chosen.explore(model, sure, np.random.default_rng(0))
    assert list(rollout.samples.actions) == chosen.advantages(rollout, ledger) == [0, 0, 0]


def test_the_trainer_rolls_any_algorithm_back_and_halves_its_rate(fake):
    fake.rewards = [0, 10, -125]
    fake.train('Trainer.num_iterations=3', 'LearningRate.power=0', 'Trainer.rolls_back=True')
    assert [row['rolled_back'] for row in fake.rows[1:]] == [False, False, True]
    assert [each['age'] for each in fake.steps[::4]] == [0, 4, 4]
    assert fake.steps[-1]['rate'] == fake.steps[0]['rate'] / 2


def test_the_adaptive_kl_weight_survives_a_resume(small_corpus, tmp_path, no_export):
    for name, stops in (('whole', [2]), ('broken', [1, 2])):
        for stop in stops:
            bindings = [f'Trainer.num_iterations={stop}', 'Cloning.confidence=1.5']
            driving.train(
                tmp_path / name, small_corpus, *bindings, flags=['--gin_files=mlgo_recipe.gin']
            ).succeeded()
    whole, broken = (checkpoints.load_latest(tmp_path / n).learner for n in ('whole', 'broken'))
    np.testing.assert_equal(broken, whole)
    assert whole['kl_weight_0'] != 1
