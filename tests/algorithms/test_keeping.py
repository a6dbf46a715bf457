"""The default run on one program: PPO learns from the moves, and the run keeps those that paid."""

import dataclasses
import shutil

import numpy as np
import pytest

from compiler_opt.algorithms.actor_critic import ActorCritic
from compiler_opt.config import config
from compiler_opt.policy import critics, files
from compiler_opt.problems import PROBLEMS
from compiler_opt.run_dir import checkpoints, run_files
from tests import driving, programs
from tests.algorithms import costs
from tests.moves.conftest import evaluate
from tests.plugin import policies

SHORT = (*driving.SHORT_TUNE, 'Update.steps_per_iteration=96', 'ActorCritic.rounds=8')
FROM_LLVM = ('Trainer.start=clone', 'Cloning.steps=300', 'Critic.steps=100')


@pytest.fixture(scope='module')
def program(once, clang):
    def make(folder):
        driving.linked_corpus(folder, clang, programs.write_whole(folder, 2), '-flto=full')

    return once('to-keep', make) / 'c'


def train(root, corpus, iterations, *bindings, flags=()):
    limit = [f'Trainer.num_iterations={iterations}'] * (iterations is not None)
    return driving.train(root, corpus, *limit, *bindings, flags=flags, quick=SHORT)


@pytest.fixture(scope='module')
def kept(once, program):
    return once('kept', lambda root: train(root, program, 3, *FROM_LLVM).succeeded())


def test_what_ships_never_grows_and_the_network_learns(kept, program, tmp_path):
    rows = driving.rows(kept)
    shipped, alone = ([row[key] for row in rows] for key in ('validation_reward', 'network_reward'))
    assert shipped == sorted(shipped) and shipped[-1] > shipped[0] + 2
    assert alone == sorted(alone) and alone[-1] > alone[0] + 0.5
    assert rows[-1]['pins'] and rows[-1]['steps'] == 3 * 96
    assert evaluate(kept, program)['linked_saving_percent'] == pytest.approx(shipped[-1])
    network = evaluate(kept / 'saved_collect_policy', program)
    assert 'pins' not in network and network['linked_saving_percent'] == pytest.approx(alone[-1])
    for tag in ('reward/validation', 'reward/network_reward', 'program/bytes'):
        assert driving.curve(kept, tag) == [0, 1, 2, 3]


def test_it_ships_the_learned_network_and_saves_what_tune_does(kept, program, tmp_path):
    state = checkpoints.load_latest(kept)
    assert not np.array_equal(state.best_policy.weights[0], state.policy.weights[0])
    quick = (*driving.SHORT_TUNE, *FROM_LLVM, 'Trainer.num_iterations=3')
    driving.call('tune', *driving.train_flags(tmp_path, program, quick=quick)).succeeded()
    ours, frozen = ([r['program_bytes'] for r in driving.rows(each)] for each in (kept, tmp_path))
    assert ours == frozen


def test_a_resumed_run_equals_an_unbroken_one(kept, program, tmp_path):
    train(tmp_path, program, 1, *FROM_LLVM).succeeded()
    flags = ['--num_workers=1', '--check=test -s {}']  # A check has the saved policy reviewed.
    train(tmp_path, program, 3, *FROM_LLVM, flags=flags).succeeded()
    assert driving.timeless(tmp_path) == driving.timeless(kept)
    assert driving.contents(tmp_path / 'saved_policy') == driving.contents(kept / 'saved_policy')


def test_a_ruined_actor_loses_nothing_and_is_rolled_back(kept, program, tmp_path, monkeypatch):
    root, step = shutil.copytree(kept, tmp_path / 'run'), ActorCritic._step_actor

    def harmful_once(self, state, memory, iteration, random):
        actor, row = step(self, state, memory, iteration, random)
        if iteration.progress.iteration == 4:
            *hidden, bias = actor.weights
            actor = dataclasses.replace(actor, weights=(*hidden, bias + np.float32([0, 99])))
            iteration.learner.set_policy(actor)
        return actor, row

    monkeypatch.setattr(ActorCritic, '_step_actor', harmful_once)
    train(root, program, 5, *FROM_LLVM).succeeded()
    *_, before, harmed, recovered = driving.rows(root)
    assert harmed['network_reward'] < 0 < recovered['network_reward'] and recovered['rolled_back']
    assert harmed['validation_reward'] >= before['validation_reward']


def test_with_no_limit_it_stops_by_its_rate_of_gain(kept, program, tmp_path):
    train(root := shutil.copytree(kept, tmp_path / 'run'), program, None, *FROM_LLVM).succeeded()
    status = driving.status(root)
    assert (status['stop_reason'], status['verdict']) == ('patience', 'converged')


def test_it_takes_the_flags_of_tune(kept, program, tmp_path):
    size = driving.rows(kept)[1]['program_bytes']
    flags = [f'--target_bytes={size}', '--check=test -s {}']
    train(tmp_path / 'a', program, 9, *FROM_LLVM, flags=flags).succeeded()
    assert [driving.status(tmp_path / 'a')[key] for key in ('verdict', 'iteration')] == ['fits', 1]
    train(tmp_path / 'b', program, 1, flags=['--check=false {}']).refuses('without any policy')
    alone = 'Trainer.keeps_decisions=False'
    train(tmp_path / 'c', program, 1, alone, flags=flags).refuses('--check', 'network alone')


def test_several_corpora_train_the_network_alone(kept, program, small_corpus, tmp_path):
    answer = train(tmp_path, [program, small_corpus], 0, f'Trainer.warmstart_policy_dir={kept}')
    assert 'does not read Tuning.sweeps' in answer.succeeded().err
    assert run_files.read_config(tmp_path)['Trainer.keeps_decisions'] == 'False'
    assert files.load(kept / 'saved_policy').pins and not files.load(tmp_path / 'saved_policy').pins


def test_tune_trains_the_critics_and_not_the_actor(program, tmp_path):
    quick = (*driving.SHORT_TUNE, 'Trainer.num_iterations=1')
    driving.call('tune', *driving.train_flags(tmp_path, program, quick=quick)).succeeded()
    folders = (policies.SHIPPED, tmp_path / 'saved_collect_policy')
    before, after = map(files.load, folders)
    np.testing.assert_equal(after.weights, before.weights)
    old, new = (critics.load(each, len(before.encoder.inputs)).weights[0] for each in folders)
    assert np.abs(new - old).max() > 0


@pytest.mark.parametrize(
    ('binding', 'unit'),
    [('Trainer.objective=@FewFunctions()', 'table bytes'), ('Trainer.problem=entries', 'cost')],
)
def test_an_objective_decides_what_is_kept_and_names_it(
    program, tmp_path, monkeypatch, binding, unit
):
    monkeypatch.setitem(PROBLEMS, 'entries', costs.Entries())
    own = ('import tests.algorithms.costs', binding, *FROM_LLVM)
    answer = train(tmp_path, program, 1, *own, flags=['--gin_files=size.gin']).succeeded()
    first, last = driving.rows(tmp_path)
    assert last['is_best'] and last['validation_reward'] > 5
    assert last['program_bytes'] > first['program_bytes']
    assert f'% of {unit} saved' in answer.out and 'linked bytes saved' not in answer.out


@pytest.mark.parametrize(
    'bindings',
    [
        ['Update.blur=2'],
        ['Update.max_advantage=10'],
        ['EvolutionStrategies.noise=0.5'],
        ['Trainer.algorithm=@PPO()', 'Critic.steps=9'],
        ['Trainer.algorithm=@EvolutionStrategies()', 'PPOAgent.policy_l2_reg=0.1'],
        ['Trainer.algorithm=@Tuning()', 'LearningRate.peak=0.1'],
    ],
)
def test_a_binding_that_the_algorithm_ignores_is_refused(small_corpus, tmp_path, bindings):
    name = bindings[-1].partition('=')[0]
    driving.train(tmp_path, small_corpus, quick=bindings).refuses(f'does not read {name}')


def test_a_copy_of_a_shipped_config_is_not_refused(tmp_path):
    copy = shutil.copy(config.shipped_folder() / 'regalloc_eviction.gin', tmp_path / 'mine.gin')
    assert config.load([str(copy)], ['Update.blur=2']).changed == {'Update.blur'}
