"""What a change in one module is worth in the linked program."""

import pytest

from compiler_opt.algorithms import credit
from compiler_opt.corpus.corpus import Module
from compiler_opt.llvm.sizes import Costs
from compiler_opt.reward.link import Change, LinkModel

A, B, ELSEWHERE = Module('p', 'a', 1), Module('p', 'b', 1), Module('q', 'a', 1)
BASELINES = {
    A: Costs({'f': 50, 't': 100}, {'t': 1}),
    B: Costs({'g': 50, 't': 100}, {'t': 3}),
    ELSEWHERE: Costs({'t': 100}, {'t': 9}),
}
MODEL = LinkModel(BASELINES)


@pytest.mark.parametrize(
    ('module', 'change', 'gain'),
    [
        (A, Change('f', 50, 40, None), 10),
        (A, Change('t', 100, 80, 1), 10),
        (A, Change('t', 100, 0, 1), 0),
        (B, Change('t', 100, 0, 3), 100),
        (ELSEWHERE, Change('t', 100, 80, 9), 20),
    ],
)
def test_gain(module, change, gain):
    assert MODEL.gain(module, [change]) == gain


def test_only_the_removal_of_a_template_is_discounted():
    changes = [Change('t', 100, 0, 3), Change('local', 40, 0, None), Change('g', 50, 150, None)]
    assert MODEL.gain(B, changes, discount=0.25) == 75 + 40 - 100


@pytest.mark.parametrize(
    ('after', 'saved'),
    [
        ({A: Costs({'f': 70}), B: BASELINES[B]}, -20),
        ({A: Costs({'f': 70}), B: Costs({'g': 110})}, 20),
        ({A: Costs({'f': 70})}, -20),  # B is not measured, and may well keep the template.
    ],
)
def test_a_template_is_saved_only_when_its_last_copy_goes(after, saved):
    savings = MODEL.savings({module: (BASELINES[module], costs) for module, costs in after.items()})
    assert sum(sum(units.values()) for units in savings.values()) == saved
    assert MODEL.size(A, BASELINES[A]) + MODEL.size(B, BASELINES[B]) == 200


@pytest.mark.parametrize(('object_share', 'gain'), [(0, -30), (0.5, 10), (0.75, 30)])
def test_object_share_credits_a_removal_that_another_module_undoes(object_share, gain):
    changes = [Change('t', 100, 0, 1), Change('f', 50, 80, None)]
    rollout = credit.Rollout(BASELINES[A], changes=[changes])
    ledger = credit.Ledger(A, BASELINES[A], MODEL, {}, 'a')
    chosen = credit.FunctionCredit(removal_discount=0.2, object_share=object_share)
    assert chosen.advantages(rollout, ledger) == [pytest.approx(gain)]
