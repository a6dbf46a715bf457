"""Learning from builds of a whole program, with real clang and lld."""

import numpy as np
import pytest

from compiler_opt.algorithms.program_probes import plans
from compiler_opt.probes import program_moves
from compiler_opt.probes.footprint import Footprint
from compiler_opt.problems.base import Input
from compiler_opt.run_dir import checkpoints
from tests import driving, programs
from tests.plugin import policies
from tests.probes import maps


def test_each_move_is_planned_once_and_a_callees_calls_go_together():
    calls = maps.call('f', 'leaf', phase='compile') | maps.call(
        'f', 'leaf', phase='compile', number=2
    )
    calls |= maps.call('f', 'leaf')
    passes = {'g': maps.skips('g', gvn=1.0, dse=1.0)}
    outline = program_moves.ProgramMap({'f': calls}, passes, Footprint({'f': 9, 'g': 9, 'leaf': 9}))
    (first, second, at_link), skips = calls, [site for site, _ in passes['g']]

    def planned(**more):
        each_build = plans(outline, np.random.default_rng(0), **more)
        return [[tuple(move.pins) for move in moves] for moves in each_build]

    assert planned(only_link_calls=True) == [[(at_link,)]]
    builds = planned()
    assert list(map(len, builds)) == [2, 2]
    assert {*builds[0], *builds[1]} == {(first, second), (at_link,), (skips[0],), (skips[1],)}


@pytest.fixture(scope='module')
def project(once, clang):
    def make(folder):
        programs.write_project(folder, 1)
        programs.write_main(folder)
        driving.linked_corpus(folder, clang, ['main.cc', 'unit0.cc'], '-flto=thin')
        policies.saved(policies.echo(), folder / 'echo')

    return once('to-probe', make)


def train(root, project, *bindings, configs=('size.gin', 'programs.gin')):
    flags = driving.train_flags(root, project / 'c', *bindings, quick=('Trainer.num_iterations=1',))
    return driving.call('train', *flags, *(f'--gin_files={each}' for each in configs))


def test_choices_before_and_in_the_link_earn_what_the_program_gains(project, tmp_path):
    start = f'Trainer.warmstart_policy_dir={project / "echo"}'
    train(tmp_path, project, start, 'ProgramIteration.probe_builds=16').succeeded()
    state, row = checkpoints.load_latest(tmp_path), driving.rows(tmp_path)[1]
    assert row['steps'] > 0 and row['train_reward'] == 0 < row['regret']

    def flag(name):
        return state.replay.inputs[:, 0, state.policy.encoder.inputs.index(Input({name: 1}))] > 0

    assert flag('thin_lto').all() and set(flag('at_link')) == set(flag('is_pass')) == {False, True}
    assert (state.replay.actions != flag('llvm_choice')).all()
    assert state.replay.advantages.max() > 0


def test_a_resumed_run_equals_an_unbroken_one(project, tmp_path):
    unbroken, resumed = tmp_path / 'unbroken', tmp_path / 'resumed'
    start = f'Trainer.warmstart_policy_dir={project / "echo"}', 'ProgramIteration.probe_builds=3'
    for root, iterations in (unbroken, 2), (resumed, 1), (resumed, 2):
        train(root, project, *start, f'Trainer.num_iterations={iterations}').succeeded()
    first, second = driving.rows(resumed)[1:]
    assert 0 < first['steps'] < second['steps']
    assert driving.timeless(resumed) == driving.timeless(unbroken)
    assert driving.contents(resumed / 'saved_policy') == driving.contents(unbroken / 'saved_policy')


def test_it_needs_the_plugin(project, tmp_path):
    train(tmp_path, project, configs=['inlining.gin', 'programs.gin']).refuses('size.gin')
