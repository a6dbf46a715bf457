"""Reading the gain of each move off one build."""

from types import SimpleNamespace
from unittest import mock

import pytest

from compiler_opt.algorithms import search
from compiler_opt.algorithms.bandit import Bandit
from compiler_opt.algorithms.footprint import Footprint
from compiler_opt.llvm import references, sizes
from compiler_opt.policy.pins import Edits, Pin
from compiler_opt.reward import builds, evaluation

CALL = 'to_xml - compile inline render 1'
ONE = 'inline one link'


def build(inlined, **units_by_module):
    """`render` is static in each module. In xml it has one call, and goes away if that does."""
    parts, addresses = {}, {}
    for name, units in units_by_module.items():
        sites = [f'render {name}.c compile skip gvn 1', *[CALL] * (name == 'xml')]
        columns = ([0, inlined], [0, 0], [100, 100], [0.1, 0.1])
        choices = builds.Choices(sites, *(each[: len(sites)] for each in columns))
        costs = sizes.Costs(units, local=frozenset(units.keys() & {'render'}))
        module = mock.Mock()
        module.name = name
        parts[module] = builds.Part(evaluation.Judged(costs, 0, 0, {}), choices)
        addresses |= {unit: unit for unit in units}
    linked = SimpleNamespace(advisor=None, lto_objects=[], program=b'')
    return builds.Build(linked, sizes.Program(0, 0, {}, addresses), parts)


def test_static_functions_of_one_name_are_told_apart(monkeypatch):
    monkeypatch.setattr(references, 'dynamic_bytes', lambda program: {})
    policy = SimpleNamespace(problem=None, edits=Edits())
    before = search.Outline.of(build(1, html={'render': 7000}, xml={'to_xml': 1300}), policy)
    trial = build(0, html={'render': 6990}, xml={'to_xml': 200, 'render': 1250})
    chosen = Bandit({'gained keep all compile': 1e6}).choose(before)
    by_site = {site: move for move in chosen for site in move.pins}
    moves = [by_site[CALL], by_site['render html.c compile skip gvn 1']]
    gains = before.read(search.Outline.of(trial, policy, before), moves)
    assert [each.gain for each in gains] == [-150, 10]


def calling(callers):
    """Each caller has one call to `g`, which is kept, and `g` has a pass to skip."""
    calls = {f: {f'{f} - link inline g 1': search.Site('g', 0, 100, 0.1)} for f in callers}
    passes = {'g': {'gvn': search.Skip('gvn', 'skip gvn', Pin(1), 1.0)}}
    return search.Outline(calls, passes, Footprint(dict.fromkeys([*callers, 'g'], 100)))


@pytest.mark.parametrize(
    ('callers', 'favoured', 'expected'),
    [
        pytest.param('abcdef', 'skip gvn', ['skip gvn'], id='a changed callee is not copied'),
        pytest.param('abcdef', ONE, [ONE] * 6, id='nor a copied one changed'),
    ],
)
def test_moves_that_would_run_together_get_builds_of_their_own(callers, favoured, expected):
    chosen = Bandit({f'gained {favoured}': 1e6}).choose(calling(callers))
    assert [move.kind for move in chosen] == expected


def test_a_move_that_ran_into_another_gets_more_room():
    before, after = calling('abcdef'), calling('abcdef')
    before.passes['b'] = {'cse': search.Skip('cse', 'skip cse', Pin(1), 1.0)}
    by_site = {tuple(move.pins): move for move in before.moves(lambda skips, _: skips[0])}
    moves = [by_site['a - link inline g 1',], by_site['cse',]]
    for caller in 'ab':  # The network follows suit in b.
        after.calls[caller] = {f'{caller} g': search.Site('g', 1, 100, 0.1)}
        after.footprint.units[caller] = 90
    assert [each.gain for each in before.read(after, moves)] == [None, None]
    assert 'b' in before.room(moves[0]) and 'a' not in before.room(moves[1])


@pytest.mark.parametrize('phase', ['compile', 'link'])
def test_calls_before_a_link_and_in_it_are_kinds_of_their_own(phase):
    sites = {
        f'f - {each} inline g 1': search.Site('g', 0, 100, 0.1) for each in ('compile', 'link')
    }
    outline = search.Outline({'f': sites}, {}, Footprint({'f': 100, 'g': 100}))
    [move] = Bandit({f'gained inline all {phase}': 1e6}).choose(outline)
    assert list(move.pins) == [f'f - {phase} inline g 1']


def test_only_the_kept_calls_of_a_callee_with_few_are_steadied():
    outline = calling('abcd')
    outline.calls['b']['b - link inline g 1'] = search.Site('g', 1, 100, 0.1)
    outline.split.add('c - link inline g 1')
    del outline.footprint.units['d']
    assert outline.steadying_pins() == {'a - link inline g 1': Pin(0, 100)}
    assert not calling([f'f{n}' for n in range(21)]).steadying_pins()


def test_a_callee_that_is_gone_comes_back_for_all_its_calls_or_none():
    calls = {f: {f'{f} - link inline g 1': search.Site('g', 1, 100, 0.1)} for f in 'ab'}
    [move] = search.Outline(calls, {}, Footprint({'a': 100, 'b': 100})).moves(None)
    assert (move.kind, move.region) == ('keep all link', {'a', 'b', 'g'})


def test_an_import_is_no_move(monkeypatch):
    monkeypatch.setattr(references, 'dynamic_bytes', lambda program: {})
    program = build(1, html={'render': 7000})
    (part,) = program.parts.values()
    for subject, count in (('gvn', 1), ('import', 0)):
        part.choices.sites[0] = f'render html.c compile skip {subject} 1'
        outline = search.Outline.of(program, SimpleNamespace(problem=None, edits=Edits()))
        assert len(list(outline.moves(lambda skips, _: skips[0]))) == count
