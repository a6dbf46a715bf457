"""Reading the gain of each move off one build."""

from types import SimpleNamespace
from unittest import mock

import pytest

from compiler_opt.llvm import sizes
from compiler_opt.llvm.sites import Site
from compiler_opt.moves.bandit import Bandit
from compiler_opt.moves.footprint import Footprint
from compiler_opt.moves.program_moves import ProgramMap
from compiler_opt.policy.pins import Edits, Pin
from compiler_opt.reward import evaluation, parts
from compiler_opt.reward.choices import Choices
from compiler_opt.run_dir.search_state import SearchState
from tests.moves import maps

CALL = 'to_xml - compile inline render 1'


def build(inlined, **units_by_module):
    """`render` is static in each module. In xml it has one call, and goes away if that does."""
    made, addresses = {}, {}
    for name, units in units_by_module.items():
        sites = [f'render {name}.c compile skip gvn 1', *[CALL] * (name == 'xml')]
        columns = ([0, inlined], [0, 0], [100, 100], [0.1, 0.1])
        choices = Choices(list(map(Site.parse, sites)), *(each[: len(sites)] for each in columns))
        costs = sizes.Costs(units, local=frozenset(units.keys() & {'render'}))
        module = mock.Mock()
        module.name = name
        made[module] = parts.Part(evaluation.Judged(costs, 0, 0, {}), choices)
        addresses |= {unit: unit for unit in units}
    linked = SimpleNamespace(advisor=None, lto_objects=[], program=b'')
    return parts.Build(linked, sizes.Program(0, 0, {}, addresses), made)


def favouring(kind):
    return Bandit(SearchState(saved_bytes={kind: 1e6}))


def test_static_functions_of_one_name_are_told_apart(monkeypatch):
    monkeypatch.setattr(sizes, 'dynamic_bytes', lambda program: {})
    policy = SimpleNamespace(problem=None, edits=Edits())
    before = ProgramMap.of(build(1, html={'render': 7000}, xml={'to_xml': 1300}), policy)
    trial = build(0, html={'render': 6990}, xml={'to_xml': 200, 'render': 1250})
    by_site = {maps.names(move): move for move in favouring('keep all compile').choose(before)[0]}
    moves = [by_site[CALL,], by_site['render html.c compile skip gvn 1',]]
    gains = before.read(ProgramMap.of(trial, policy, before), moves)
    assert [each.gain for each in gains] == [-150, 10]


def calling(callers):
    """Each caller has one call to `g`, which is kept, and `g` has a pass to skip."""
    calls, passes = {f: maps.call(f) for f in callers}, {'g': maps.skips('g', gvn=1.0)}
    return ProgramMap(calls, passes, Footprint(dict.fromkeys([*callers, 'g'], 100)))


@pytest.mark.parametrize(
    ('favoured', 'count'),
    [
        pytest.param('skip gvn 1 link', 1, id='a changed callee is not copied'),
        pytest.param('inline one link', 6, id='nor a copied one changed'),
    ],
)
def test_moves_that_would_conflict_get_builds_of_their_own(favoured, count):
    (chosen,) = favouring(favoured).choose(calling('abcdef'))
    assert [str(move.kind) for move in chosen] == [favoured] * count


def test_a_move_that_conflicted_reserves_what_it_touched():
    before, after = calling('abcdef'), calling('abcdef')
    before.passes['b'] = maps.skips('b', cse=1.0)
    by_site = {maps.names(move): move for move in maps.moves(before)}
    moves = [by_site['a - link inline g 1',], by_site['b - link skip cse 1',]]
    for caller in 'ab':  # The network inlines the call in b too.
        after.calls[caller] = maps.call(caller, action=1)
        after.footprint.units[caller] = 90
    assert [each.gain for each in before.read(after, moves)] == [None, None]
    assert 'b' in before.reserved(moves[0]) and 'a' not in before.reserved(moves[1])


@pytest.mark.parametrize('phase', ['compile', 'link'])
def test_calls_before_a_link_and_in_it_are_kinds_of_their_own(phase):
    calls = maps.call('f', phase='compile') | maps.call('f', phase='link')
    program = ProgramMap({'f': calls}, {}, Footprint({'f': 100, 'g': 100}))
    [[move]] = favouring(f'inline all {phase}').choose(program)
    assert maps.names(move) == (f'f - {phase} inline g 1',)


def test_only_the_kept_calls_of_a_callee_with_few_are_stabilised():
    program = calling('abcd')
    program.calls['b'] = maps.call('b', action=1)
    program.split.update(maps.call('c'))
    del program.footprint.units['d']
    assert program.stabilising_pins() == dict.fromkeys(maps.call('a'), Pin(0, 100))
    assert not calling([f'f{n}' for n in range(21)]).stabilising_pins()


def test_a_callee_that_is_gone_comes_back_for_all_its_calls_or_none():
    calls = {f: maps.call(f, action=1) for f in 'ab'}
    [move] = ProgramMap(calls, {}, Footprint({'a': 100, 'b': 100})).call_moves()
    assert (str(move.kind), move.region) == ('keep all link', {'a', 'b', 'g'})


def test_an_import_is_no_move(monkeypatch):
    monkeypatch.setattr(sizes, 'dynamic_bytes', lambda program: {})
    program = build(1, html={'render': 7000})
    (part,) = program.parts.values()
    for subject, count in (('gvn', 1), ('import', 0)):
        part.choices.sites[0] = Site.parse(f'render html.c compile skip {subject} 1')
        found = ProgramMap.of(program, SimpleNamespace(problem=None, edits=Edits()))
        assert len(maps.moves(found)) == count
