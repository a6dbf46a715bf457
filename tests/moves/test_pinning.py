"""The pins that `tune` saves."""

from unittest import mock

import pytest

from compiler_opt.llvm.sites import Site
from compiler_opt.moves import pinning
from compiler_opt.policy.pins import Pin
from compiler_opt.reward.choices import Choices
from tests.plugin import policies

A, B, EVERY_CALL = (
    Site.parse('a - compile inline g 1'),
    Site.parse('b - compile inline g 1'),
    Site.parse('* * compile inline g *'),
)
GVN, LICM = Site.parse('a - compile skip gvn 1'), Site.parse('a - compile skip licm 1')
OTHERS = {Site.parse('a - link inline g 1'): (0, 10, 1), GVN: (1, 0, 0)}


def module(decisions, size=50):
    """From each site's action, and its callee's size and calls. Every function has this size."""
    count, rows = len(decisions), decisions.values()
    actions, callees = [row[0] for row in rows], [row[1:] for row in rows]
    return Choices(list(decisions), actions, [1] * count, [size] * count, [0.9] * count, callees)


def test_calls_that_went_one_way_share_a_pin_which_fits_each_module():
    skip = {GVN: Pin(1, 50)}
    choices = [module({A: (1, 10, 2), **OTHERS}), module({B: (1, 12, 3)})]
    assert pinning.by_callee({A: Pin(1, 50), **skip}, choices) == {
        EVERY_CALL: Pin(1, 12, 3),
        **skip,
    }


@pytest.mark.parametrize('other', [(0, 10, 2), (1, 16, 2)], ids=['kept', 'a namesake'])
def test_they_do_not_if_that_would_change_the_build(other):
    choices = [module({A: (1, 10, 2)}), module({B: other})]
    assert pinning.by_callee({A: Pin(1, 50)}, choices) == {A: Pin(1, 50)}


def test_a_search_gets_a_pin_for_each_call_again():
    build = mock.Mock()
    build.choices.return_value = [('m', module({A: (1, 10, 2), B: (1, 10, 2), **OTHERS}))]
    policy = policies.echo().pinned({EVERY_CALL: Pin(1, 10, 2)})
    assert pinning.by_site(policy, build).pins == {A: Pin(1, 50), B: Pin(1, 50)}


def test_a_large_functions_skip_is_saved_with_its_others_that_are_in_doubt():
    apart = [
        A,
        Site.parse('a - link skip licm 1'),
        Site.parse('a a.c compile skip licm 1'),
        Site.parse('b - compile skip licm 1'),
    ]
    choices = [module({GVN: (1, 0, 0)} | dict.fromkeys([LICM, *apart], (0, 0, 0)), 500)]
    assert pinning.with_other_skips({GVN: Pin(1)}, choices) == {GVN: Pin(1), LICM: Pin(0, 500)}
    sure = choices[0]._replace(uncertainties=[0.01] * len(choices[0].sites))
    assert pinning.with_other_skips({GVN: Pin(1)}, [sure]) == {GVN: Pin(1)}


@pytest.mark.parametrize(('size', 'copies'), [(50, 1), (500, 2)], ids=['small', 'in two modules'])
def test_another_functions_skip_is_saved_alone(size, copies):
    choices = [module({GVN: (1, 0, 0), LICM: (action, 0, 0)}, size) for action in range(copies)]
    assert pinning.with_other_skips({GVN: Pin(1)}, choices) == {GVN: Pin(1)}
