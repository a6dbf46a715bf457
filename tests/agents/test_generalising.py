"""The fit that makes `pretrained-size`, on samples whose best answers are known."""

import dataclasses

import numpy as np

from compiler_opt.agents import generalising
from compiler_opt.policy.encoder import Encoder
from compiler_opt.policy.samples import Samples
from compiler_opt.problems.base import Input
from tests.plugin import policies

NAMES = (
    'is_pass',
    'llvm_choice',
    'caller_instructions',
    'callee_instructions',
    'is_last_call',
    'at_link',
)


def test_each_kind_keeps_its_own_trend():
    """Small callees are worth inlining, and large functions a skip. So is any last call."""
    random, count = np.random.default_rng(0), 3000
    kind, caller = np.arange(count) % 4, random.integers(20, 400, count)
    small = random.integers(2, 12, count)
    callee = np.choose(kind, [0, random.integers(2, 60, count), small, small])
    gains = np.choose(kind, [np.sign(caller - 100), np.sign(20 - callee), 1, 1]).astype(np.float32)
    encoder = Encoder(tuple(Input({name: 1}) for name in NAMES), np.zeros(6), np.ones(6))
    table = np.stack([kind == 0, kind == 2, caller, callee, kind == 3, 0 * kind], axis=1)[:, None]
    ones = np.ones(count, int)
    samples = Samples(encoder.encode_table(table), np.ones((count, 2), bool), ones, 0 * ones, gains)
    kinds = [each._replace(teachers=1, steps=300) for each in generalising.KINDS]
    start = dataclasses.replace(policies.echo(), encoder=encoder)
    made = generalising.refit(start, samples, kinds)
    assert len(made.weights[1]) == 64

    def logits(*row):
        inputs = made.encoder.encode_table(np.array([[row]], float))
        return made.logits(inputs, np.ones((1, 2), bool))[0].tolist()

    rows = [(1, 0, 30, 0, 0), (1, 0, 300, 0, 0), (0, 0, 200, 6, 0), (0, 0, 200, 50, 0)]
    rows += [(0, 1, 200, 50, 0), (0, 0, 200, 50, 1)]
    assert [np.argmax(logits(*row, 0)) for row in rows] == [0, 1, 1, 0, 1, 1]
    assert logits(*rows[0], 1) == logits(*rows[0], 0)  # No sample was at a link.
