"""Reading the gain of each move off one build."""

from types import SimpleNamespace
from unittest import mock

from compiler_opt.algorithms import search
from compiler_opt.algorithms.bandit import Bandit
from compiler_opt.llvm import sizes
from compiler_opt.reward import builds, evaluation

CALL = 'to_xml - compile inline render 1'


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
    linked = SimpleNamespace(advisor=None, lto_objects=[])
    return builds.Build(linked, sizes.Program(0, 0, {}, addresses), parts)


def test_static_functions_of_one_name_are_told_apart():
    before = search.Outline.of(build(1, html={'render': 7000}, xml={'to_xml': 1300}), None)
    trial = build(0, html={'render': 6990}, xml={'to_xml': 200, 'render': 1250})
    by_site = {
        site: move for move in Bandit({'gained keep all': 1e6}).choose(before) for site in move.pins
    }
    moves = [by_site[CALL], by_site['render html.c compile skip gvn 1']]
    gains = before.gains(search.Outline.of(trial, None, before), moves)
    assert [gain for gain, _ in gains] == [-150, 10]
