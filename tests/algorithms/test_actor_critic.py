"""PPO with critics on real clang, with the network alone. test_keeping.py has the default run."""

import dataclasses
import shutil

import gin
import numpy as np
import pytest

from compiler_opt.algorithms import critic_data
from compiler_opt.algorithms.actor_critic import ActorCritic
from compiler_opt.errors import InputError
from compiler_opt.llvm import plugin
from compiler_opt.policy import critics, files
from compiler_opt.run_dir import checkpoints
from compiler_opt.run_dir.history import History
from compiler_opt.training import rollback
from compiler_opt.training.callbacks import Callback
from tests import driving, programs
from tests.moves.conftest import evaluate
from tests.plugin import policies

ALONE = 'Trainer.keeps_decisions=False'
SMALL = (ALONE, 'Update.steps_per_iteration=96', 'ActorCritic.rounds=8', 'Critic.steps=100')
FROM_LLVM = (*SMALL, 'Trainer.start=clone', 'Cloning.steps=300')
STEPS = []


@gin.configurable
class KeepSteps(Callback):
    def on_step(self, metrics):
        STEPS.append(metrics)


def train(root, corpus, iterations, *bindings, flags=(), quick=FROM_LLVM):
    limit = f'Trainer.num_iterations={iterations}'
    return driving.train(root, corpus, limit, *bindings, flags=flags, quick=quick).succeeded()


@pytest.fixture(scope='module')
def learned(once, small_corpus):
    return once(
        'actor-critic', lambda root: train(root, small_corpus, 4, 'Checkpoints.keep_latest=4')
    )


def test_its_reward_climbs_and_is_that_of_evaluate(learned, small_corpus, tmp_path):
    rewards = [row['validation_reward'] for row in driving.rows(learned)]
    assert abs(rewards[0]) < 0.1 and max(rewards) > 3
    assert evaluate(learned, small_corpus)['linked_saving_percent'] == pytest.approx(max(rewards))
    driving.call('bundle', '--policy', learned, '--output_dir', tmp_path).succeeded()


def test_tensorboard_opens_on_the_reward(learned):
    assert driving.curve(learned, 'reward/validation') == [0, 1, 2, 3, 4]
    assert (
        min(driving.tags(learned), key=str.lower)
        == min(driving.tags(learned))
        == '0_reward/1_validation'
    )


def test_the_critics_error_falls(learned):
    paths = sorted(learned.glob('checkpoints/*/state.npz'))[-4:]
    saved = [
        {
            name.removeprefix('learner.'): each
            for name, each in files.read_arrays(path, 1 << 30).items()
        }
        for path in paths
    ]
    probes = critic_data.Probes.among(saved[-1])
    unfitted = critics.Critics.initial(5, 64, probes.inputs.shape[1], np.random.default_rng(0))
    ensembles = [unfitted, *map(critics.Critics.among, saved)]
    at_first, after_one, *_, at_last = (critic_data.error(each, probes) for each in ensembles)
    assert at_last < after_one < at_first and at_last < 0.6 * at_first


def test_the_ratio_is_1_at_each_rounds_first_step_and_a_resume_is_exact(
    learned, small_corpus, tmp_path
):
    STEPS.clear()
    for iterations, workers in ((2, 2), (4, 1)):
        train(
            tmp_path,
            small_corpus,
            iterations,
            'Trainer.callbacks=[@KeepSteps()]',
            flags=[f'--num_workers={workers}'],
        )
    assert len(STEPS) == 4 * 96
    assert all(abs(each['kl']) < 1e-6 and not each['clip_fraction'] for each in STEPS[::12])
    assert all(each['kl'] > 1e-6 for each in STEPS[11::12]) and any(
        e['clip_fraction'] for e in STEPS
    )
    assert driving.timeless(tmp_path) == driving.timeless(learned)
    assert driving.contents(tmp_path / 'saved_policy') == driving.contents(learned / 'saved_policy')


def test_a_warmstart_brings_its_critics(learned, small_corpus, tmp_path):
    start = shutil.copytree(learned / 'saved_policy', tmp_path / 'start')
    bindings = (*SMALL, f'Trainer.warmstart_policy_dir={start}')
    train(tmp_path / 'a', small_corpus, 0, quick=bindings)
    assert (tmp_path / 'a/saved_policy/critics.npz').read_bytes() == (
        start / 'critics.npz'
    ).read_bytes()
    (start / 'critics.npz').write_bytes(files.pack_arrays({'critics.0': np.zeros(3)}))
    driving.train(tmp_path / 'b', small_corpus, quick=bindings).refuses('critics.npz', 'damaged')


def test_the_shipped_policy_has_critics():
    inputs = len(files.load(policies.SHIPPED).encoder.inputs)
    assert critics.load(policies.SHIPPED, inputs).count >= 4


@pytest.mark.parametrize('mode', ['full', 'thin'])
def test_it_learns_from_links(clang, tmp_path, mode):
    corpus = driving.linked_corpus(
        tmp_path, clang, programs.write_whole(tmp_path, 2), f'-flto={mode}'
    )
    train(tmp_path / 'run', corpus, 3, 'ActorCritic.probe_builds=8')
    state = checkpoints.load_latest(tmp_path / 'run')
    column = [each.terms for each in state.policy.encoder.inputs].index({'at_link': 1})
    assert len(np.unique(critic_data.Probes.among(state.learner).inputs[:, column])) == 2
    figures = evaluate(tmp_path / 'run', corpus)
    assert figures['linked_saving_percent'] == pytest.approx(state.history.best_reward)
    assert state.history.best_reward > max(state.history.scores[0], 0) + 0.5


def test_if_nothing_beats_llvm_its_choices_are_saved(small_corpus, tmp_path):
    worse = policies.saved(policies.linear(1), tmp_path / 'worse')
    answer = train(
        tmp_path / 'run', small_corpus, 0, quick=[ALONE, f'Trainer.warmstart_policy_dir={worse}']
    )
    assert (
        driving.rows(tmp_path / 'run')[0]['validation_reward'] < 0
        and "Best: LLVM's own" in answer.out
    )
    figures = evaluate(tmp_path / 'run', small_corpus)
    assert driving.status(tmp_path / 'run')['best_reward'] == 0
    assert figures['linked_saving_percent'] == figures['differing_decisions'] == 0


def test_an_update_that_does_harm_is_rolled_back(learned, small_corpus, tmp_path, monkeypatch):
    root, update = shutil.copytree(learned, tmp_path / 'run'), ActorCritic.update

    def harmful_once(self, state, experience, iteration):
        found = update(self, state, experience, iteration)
        if iteration.progress.iteration != 5:
            return found
        *hidden, bias = found.policy.weights
        iteration.learner.set_policy(
            bad := dataclasses.replace(found.policy, weights=(*hidden, bias + np.float32([0, 99])))
        )
        return dataclasses.replace(found, policy=bad)

    monkeypatch.setattr(ActorCritic, 'update', harmful_once)
    train(root, small_corpus, 6)
    *earlier, harmed, recovered = driving.rows(root)
    best = max(row['validation_reward'] for row in earlier)
    assert harmed['validation_reward'] < 0 and not harmed.get('is_best')
    assert recovered['rolled_back'] and recovered['step_size'] <= 0.5
    assert recovered['validation_reward'] > best / 2


def test_falls_shorten_the_step_and_it_recovers():
    def step(*scores):
        return rollback.next_step(History({'validation_reward': each} for each in scores), 0.2)[:2]

    assert [step(2, 1.9), step(2, 1), step(2, 1, 1)] == [(1, False), (0.5, True), (0.25, True)]
    assert step(2, 1, 3) == (0.625, False)


def test_without_the_plugin_it_says_so_and_uses_the_channel(
    small_corpus, tmp_path, monkeypatch, no_export
):
    def missing(clang):
        raise InputError("the plugin needs LLVM's headers")

    with monkeypatch.context() as patch:
        patch.setattr(plugin, 'built', missing)
        answer = train(tmp_path, small_corpus, 0, quick=())
    (line,) = answer.err.splitlines()[:1]
    assert 'over the channel' in line and 'headers' in line
    train(
        tmp_path, small_corpus, 1, quick=()
    )  # It resumes as it began, though the plugin now loads.
    assert files.load(tmp_path / 'saved_policy').problem.name == 'inlining'


def test_a_run_resumes_with_the_algorithm_and_the_reward_that_it_began_with(small_corpus, tmp_path):
    """Release a5d5e30's size.gin chose policy iteration, and it had no `Validation.reward`."""
    flags, quick = ['--gin_files=size.gin'], ['Update.steps_per_iteration=4']
    then = ('Trainer.algorithm=@PolicyIteration()', 'Validation.reward=held_out')
    train(tmp_path, small_corpus, 0, *then, flags=flags, quick=quick)
    lines = (tmp_path / 'config.gin').read_text().splitlines(keepends=True)
    (tmp_path / 'config.gin').write_text(''.join(x for x in lines if 'Validation.reward' not in x))
    train(tmp_path, small_corpus, 1, flags=flags, quick=quick)
    row = driving.rows(tmp_path)[-1]
    assert row['steps'] and 'critic_error' not in row and 'validation_link' not in row


@pytest.mark.parametrize(
    ('bindings', 'reason'),
    [
        (['LossThreshold.loss_threshold=99', 'LossThreshold.window=4'], 'loss_threshold'),
        (['ImprovementPatience.patience=2', 'ImprovementPatience.min_delta=99'], 'patience'),
        (['RewardThreshold.reward_threshold=1'], 'reward_threshold'),
        (['Budget.max_steps=400'], 'max_steps'),
    ],
)
def test_stop_rules_read_its_history(learned, small_corpus, tmp_path, bindings, reason):
    train(root := shutil.copytree(learned, tmp_path / 'run'), small_corpus, 9, *bindings)
    status = driving.status(root)
    assert status['stop_reason'] == reason and status['steps'] == (
        400 if reason == 'max_steps' else 384
    )
