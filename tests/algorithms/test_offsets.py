"""The offsets that `pretrained-size` has before an LTO link."""

import numpy as np
import pytest

from compiler_opt.algorithms import offsets
from compiler_opt.policy import files
from tests.plugin import policies

SHIPPED = files.load(policies.SHIPPED)


def odds(policy, **features):
    row = [features.get(name, 0) for name in policy.encoder.features]
    logits = policy.logits(policy.encoder.encode_table(np.array([[row]])), np.ones((1, 2), bool))
    return logits[0, 1] - logits[0, 0]


@pytest.mark.parametrize(
    ('features', 'offset'),
    [
        ({'is_last_call': 1, 'caller_in_std': 1}, 1),
        ({'is_last_call': 1}, -2),
        ({'caller_in_std': 1, 'callee_instructions': 90}, 3),
        ({}, -4),
        ({'at_link': 1}, 0),
        ({'is_pass': 1}, 0),
        ({'llvm_choice': 1}, 0),
        ({'thin_lto': 0}, 0),
        ({'thin_lto': 0, 'full_lto': 1}, 0),
    ],
)
def test_an_offset_moves_its_own_group_alone(features, offset):
    shifted, row = offsets.with_offsets(SHIPPED, 'thin', (1, -2, 3, -4)), {'thin_lto': 1} | features
    assert odds(shifted, **row) - odds(SHIPPED, **row) == pytest.approx(offset, abs=1e-3)


def test_the_search_finds_each_groups_best_offset():
    best = (2, -4, 0, 1)

    def saving(policy):
        rows = [{'full_lto': 1, **group} for group in offsets.GROUPS]
        shifts = np.array([odds(policy, **row) - odds(SHIPPED, **row) for row in rows])
        return -float(abs(shifts - best).sum())

    assert offsets.search(SHIPPED, 'full', saving) == best


@pytest.mark.parametrize('skipped', [(True, False, False, True), (False, True, True, False)])
def test_the_search_finds_which_imports_to_skip_and_moves_nothing_else(skipped):
    def answers(policy):
        common = {'is_pass': 1, 'thin_lto': 1, 'caller_instructions': 500}
        return tuple(odds(policy, **common, **group) > 0 for group in offsets.IMPORTS)

    assert offsets.search_imports(SHIPPED, lambda policy: answers(policy) == skipped) == skipped
    for row in ({'is_pass': 1, 'pass_gvn': 1}, {'is_last_call': 1}, {'llvm_choice': 1}):
        after = odds(offsets.with_imports(SHIPPED, skipped), **row)
        assert after == pytest.approx(odds(SHIPPED, **row), abs=1e-3)
