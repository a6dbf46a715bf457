"""The real PPO agent, on real observations."""

import dataclasses

import numpy as np
import pytest

from compiler_opt.agents import factory, settings
from compiler_opt.policy.samples import Batch
from compiler_opt.progress import Progress
from compiler_opt.run_dir import checkpoints

SGD = settings.Optimizer('sgd', beta_1=0, weight_decay=0)
UNCLIPPED = settings.PPOSettings(gradient_clipping=None)


@pytest.fixture(scope='module')
def state(trained):
    return checkpoints.load_latest(trained)


def learner(state, size=256, cloned=True, **chosen):
    return factory.Factory(settings.AgentSettings(**chosen)).learner(state.policy, 0, size, cloned)


def batch(state, start=0, stop=256):
    samples = state.replay.as_pairwise()[np.arange(start, stop) % len(state.replay)]
    samples = samples.with_advantages(samples.advantages / 20)
    return Batch(samples, state.policy.logits(samples.inputs, samples.masks))


def moved(state, policy):
    return np.concatenate(
        [(a - b).ravel() for a, b in zip(policy.weights, state.policy.weights, strict=True)]
    )


@pytest.mark.parametrize('problem', ['inlining', 'regalloc_eviction'])
def test_numpy_agrees_with_the_tf_agents_policy(state, allocators, problem):
    from compiler_opt.agents.runtime import tf_agents

    state = state if problem == 'inlining' else checkpoints.load_latest(allocators / problem)
    agent, seen = learner(state).agent, state.evidence.decisions
    assert isinstance(agent, tf_agents.agents.PPOAgent)
    inputs, masks = state.policy.encoder.encode_table(seen['features']), seen['masks']
    steps = tf_agents.trajectories.restart(
        {'inputs': inputs, 'masks': masks.astype('f')}, len(masks)
    )
    ours = state.policy.logits(inputs, masks)
    np.testing.assert_allclose(
        agent.collect_policy.distribution(steps).action.logits, ours, atol=1e-4
    )
    np.testing.assert_array_equal(agent.policy.action(steps).action, ours.argmax(axis=1))
    # The workers' fast path made these choices with the same weights.
    best = state.best_policy.logits(inputs, masks).argmax(axis=1)
    assert (best == seen['actions']).all() and len(set(best)) > 1


def test_accumulating_4_by_64_gives_the_weights_of_1_by_256(state):
    """Also with the penalties that are not sums over samples."""
    ppo = settings.PPOSettings(policy_l2_reg=0.01, adaptive_kl_target=1e-6, kl_cutoff_factor=2)
    whole, parts = (learner(state, size, optimizer=SGD, ppo=ppo) for size in (256, 64))
    for _ in range(3):
        loss = whole.step([batch(state)], 0.01, Progress())['loss']
        quarters = [batch(state, start, start + 64) for start in range(0, 256, 64)]
        assert parts.step(quarters, 0.01, Progress())['loss'] == pytest.approx(loss, rel=1e-4)
    change = moved(state, whole.policy(False))
    assert np.abs(change).max() > 1e-4
    np.testing.assert_allclose(moved(state, parts.policy(False)), change, atol=1e-6)


def test_the_drift_penalty_holds_the_odds_of_samples_that_have_no_advantage(state):
    taught, held = batch(state, 0, 128), batch(state, 128, 256)
    held = Batch(held.samples.with_advantages(np.zeros(128, np.float32)), held.old_logits)
    drifts = []
    for penalty in (0.0, 10.0):
        each = learner(state, optimizer=settings.Optimizer(drift_penalty=penalty))
        for _ in range(40):
            each.step([taught, held], 0.001, Progress())
        change = (
            each.policy(False).logits(held.samples.inputs, held.samples.masks) - held.old_logits
        )
        drifts.append(np.abs(np.diff(change)).mean())
    assert drifts[1] < drifts[0] / 3


def test_warming_up_changes_nothing(state):
    cold, warm = learner(state), learner(state)
    warm.warm_up()
    for each in (cold, warm):
        each.step([batch(state)], 0.01, Progress())
    np.testing.assert_equal(warm.state(), cold.state())


def test_the_average_follows_the_weights_and_decay_pulls_them_back(state):
    decaying = dataclasses.replace(SGD, weight_decay=10)
    agent = learner(
        state,
        optimizer=decaying,
        ppo=settings.PPOSettings(entropy_regularization=0),
        average=settings.WeightAverage(0.05),
    )
    agent.step([batch(state)], 0.05, Progress())
    first = moved(state, agent.policy(False))
    np.testing.assert_allclose(moved(state, agent.policy(True)), 0.95 * first, atol=1e-6)
    idle = batch(state)
    agent.step(
        [Batch(idle.samples.with_advantages(np.zeros(256)), idle.old_logits)], 0.05, Progress()
    )
    np.testing.assert_allclose(moved(state, agent.policy(False)), first / 2, atol=1e-6)
    assert np.abs(first).max() > 1e-4


@pytest.mark.parametrize(('cloned', 'share'), [(True, 0.9), (False, 0.25)])
def test_the_average_leaves_a_clone_faster_than_a_trained_start(state, cloned, share):
    agent = learner(state, cloned=cloned, optimizer=SGD, average=settings.WeightAverage(0.75))
    agent.step([batch(state)], 0.05, Progress())
    step = moved(state, agent.policy(False))
    np.testing.assert_allclose(moved(state, agent.policy(True)), share * step, atol=1e-6)
    assert np.abs(step).max() > 1e-4


def test_entropy_weight_and_clip_range_follow_their_schedules(state):
    ppo = settings.PPOSettings({0: 1e-4, 10: 0.9}, {0: 0.2, '4 epochs': 0})
    agent, stale = learner(state, ppo=ppo), batch(state)
    stale = Batch(stale.samples, stale.old_logits * 0.9)
    early, late = (agent.step([stale], 0, Progress(iteration=i, epochs=i / 5)) for i in (0, 10))
    assert early['entropy_regularization_loss'] == pytest.approx(-0.2 * early['entropy'], rel=1e-4)
    assert late['entropy_regularization_loss'] == pytest.approx(-0.1 * late['entropy'], rel=1e-4)
    assert early['clip_fraction'] > 0.5 and late['clip_fraction'] == 0
    assert early['policy_gradient_loss'] > late['policy_gradient_loss']


def test_a_scheduled_clip_gives_the_step_of_an_agent_that_was_built_with_it(state):
    stale = batch(state)
    stale, changes = Batch(stale.samples, stale.old_logits * 0.7), []
    for clip in (0.05, {0: 0.05, 10: 0.5}, 0.5):
        agent = learner(state, optimizer=SGD, ppo=settings.PPOSettings(clip))
        agent.step([stale], 0.1, Progress())
        changes.append(moved(state, agent.policy(False)))
    np.testing.assert_allclose(changes[1], changes[0], atol=1e-6)
    assert np.abs(changes[2] - changes[0]).max() > 1e-4


def test_gradient_clipping_and_the_kl_penalty(state):
    ppo = settings.PPOSettings(initial_adaptive_kl_beta=2, gradient_clipping=0.01)
    agent, stale = learner(state, optimizer=SGD, ppo=ppo), batch(state)
    metrics = agent.step([Batch(stale.samples, stale.old_logits / 2)], 1, Progress())
    assert np.linalg.norm(moved(state, agent.policy(False))) == pytest.approx(0.01, rel=0.01)
    assert (
        metrics['kl_penalty_loss'] == pytest.approx(2 * metrics['kl'], rel=1e-3) and metrics['kl']
    )


def test_one_legal_action_gives_finite_gradients(state):
    samples = batch(state).samples
    samples = dataclasses.replace(samples, masks=np.eye(2, dtype=bool)[samples.actions])
    agent = learner(
        state, ppo=settings.PPOSettings(entropy_regularization=1, initial_adaptive_kl_beta=1)
    )
    metrics = agent.step(
        [Batch(samples, state.policy.logits(samples.inputs, samples.masks))], 1, Progress()
    )
    assert np.isfinite(list(metrics.values())).all() and metrics['entropy'] == 0
    assert np.isfinite(moved(state, agent.policy(False))).all()


def test_the_exploration_bonus_prefers_what_is_new_and_is_saved(state):
    novelty = settings.RandomNetworkDistillation(weight=0.5, steps=100, learning_rate=0.01)
    agent, seen = learner(state, novelty=novelty), batch(state, 0, 32).samples
    agent.add_bonus(seen, Progress())
    restored = learner(state, novelty=novelty)
    restored.restore(agent.state())
    mixed = seen.join([seen, dataclasses.replace(seen, inputs=-seen.inputs)])
    bonus, again = (
        each.add_bonus(mixed, Progress())[0].advantages - mixed.advantages
        for each in (agent, restored)
    )
    assert bonus[32:].mean() > 5 * bonus[:32].mean() and (bonus == again).all()
    assert bonus.mean() == pytest.approx(0.5 * np.abs(mixed.advantages).mean(), rel=1e-4)


@pytest.mark.parametrize(('stale', 'weight'), [(1, 1 / 1.5), (0.1, 1.5)])
def test_the_kl_weight_adapts_and_the_cutoff_bites(state, stale, weight):
    ppo = settings.PPOSettings(
        initial_adaptive_kl_beta=1, adaptive_kl_target=0.01, kl_cutoff_factor=2
    )
    fresh = batch(state)
    metrics = learner(state, ppo=ppo).step(
        [Batch(fresh.samples, fresh.old_logits * stale)], 0, Progress()
    )
    cutoff = 1000 * max(metrics['kl'] - 0.02, 0) ** 2
    assert metrics['kl_weight'] == pytest.approx(weight) and (cutoff > 0) == (stale != 1)
    assert metrics['kl_penalty_loss'] == pytest.approx(metrics['kl'] + cutoff, rel=1e-3, abs=1e-6)


def test_l2_is_on_the_kernels(state):
    plain, l2 = (
        learner(state, ppo=settings.PPOSettings(policy_l2_reg=each)).step(
            [batch(state)], 0, Progress()
        )
        for each in (0, 0.01)
    )
    squares = sum(np.square(kernel).sum() for kernel in state.policy.weights[::2])
    assert l2['loss'] - plain['loss'] == pytest.approx(0.01 * squares, rel=1e-3)
