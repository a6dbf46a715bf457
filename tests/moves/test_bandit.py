"""Which moves tuning tries next."""

import pytest

from compiler_opt.moves import program_moves
from compiler_opt.moves.bandit import Bandit
from compiler_opt.moves.footprint import Footprint
from compiler_opt.run_dir import upgrades
from compiler_opt.run_dir.history import History
from compiler_opt.run_dir.search_state import SearchState
from tests.moves import maps


def with_passes(**weights):
    return program_moves.ProgramMap({}, {'f': maps.skips('f', **weights)}, Footprint({'f': 1000}))


def tried(bandit, program, results):
    """Goes on until nothing is left. Each trial has what `results` gives, or no effect."""
    order = []
    while trials := bandit.choose(program):
        ((move,),) = trials
        order.append(next(iter(move.pins)).subject)
        bandit.note(move, results.get(order[-1], 0), program.noise)
        assert len(order) < 20
    return order


@pytest.mark.parametrize('results', [{}, {'a': -2, 'c': -4}])
def test_nothing_is_tried_twice_on_the_same_code(results):
    assert tried(Bandit(SearchState()), with_passes(a=9, b=3, c=1), results) == ['a', 'b', 'c']


def test_a_near_miss_is_tried_first_once_its_function_has_changed():
    bandit, program = Bandit(SearchState()), with_passes(a=0.01, b=0.01, c=0.01)
    tried(bandit, program, {'a': -500, 'c': -1})
    program.footprint.units['f'] = 990
    assert tried(Bandit(bandit.state.copy()), program, {})[0] == 'c'


def test_what_failed_the_check_is_never_tried_again():
    bandit, program = Bandit(SearchState()), with_passes(a=9, b=3)
    ((move,),) = bandit.choose(program)
    bandit.note(move, 8)
    bandit.forbid(move)
    assert tried(bandit, program, {'b': -2}) == ['b']


def test_a_gain_within_the_noise_is_measured_again():
    bandit, program = Bandit(SearchState()), with_passes(a=9)
    ((move,),) = bandit.choose(program)
    bandit.note(move, 2, noise=3)
    assert bandit.choose(program) == [[move]]


def test_trials_of_one_wave_differ_and_begin_with_the_best():
    wave = Bandit(SearchState()).choose(with_passes(a=1, b=9, c=3), 4)
    assert [next(iter(move.pins)).subject for (move,) in wave] == ['b', 'c', 'a']


def test_passes_that_will_likely_change_nothing_are_cleared_together():
    bandit, program = Bandit(SearchState()), with_passes(size=20, a=9, b=3, c=1)
    ((move,),) = bandit.choose(program)
    assert len(move.pins) == 3
    bandit.note(move, 0)
    assert bandit.choose(program) == []


def test_a_large_function_takes_its_known_gains_in_one_build():
    bandit, program = Bandit(SearchState()), with_passes(a=9, b=3, c=1)
    for (move,) in bandit.choose(program, 2):
        bandit.postpone(move, 20)
    ((move,),) = bandit.choose(program)
    assert sorted(site.subject for site in move.pins) == ['a', 'b']


def test_the_flat_table_of_a_released_run_is_read():
    flat = {'gained skip gvn 1 link': 9, 'exposed skip gvn 1 link': 2, 'ab12': 1.5, 'ab12 at': 80}
    kind = 'skip gvn 1 link'
    assert upgrades.memories({'credit_memory': flat}, History([{'pins': 3}]))[1] == SearchState(
        {kind: 9}, {kind: 2}, {'ab12': 1.5}, {'ab12': 80}
    )
