"""The policy that answers clang one record at a time is the one that is trained in batches."""

import itertools

import numpy as np
import pytest

from compiler_opt.policy import files, folders
from compiler_opt.policy.encoder import Encoder
from compiler_opt.policy.layout import Layout
from compiler_opt.policy.network import Policy


@pytest.mark.parametrize('by_quantile', [False, True])
@pytest.mark.parametrize(('hidden', 'activation'), [((), 'relu'), ((5,), 'tanh'), ((7, 3), 'relu')])
def test_one_record_scores_as_it_does_in_a_batch(hidden, activation, by_quantile):
    shipped, random = files.load(folders.locate('pretrained')), np.random.default_rng(0)
    layout = Layout(shipped.header, shipped.problem)
    numbers = random.integers(-3, 9, (50, len(shipped.header.features))) ** 9
    records = [row.tobytes() for row in numbers]
    decisions = layout.parse(records)
    encoder = Encoder.fit(shipped.encoder.inputs, layout, decisions, by_quantile)
    sizes = [len(encoder.inputs), *hidden, 2]
    shapes = [s for a, b in itertools.pairwise(sizes) for s in ((a, b), (b,))]
    weights = tuple(random.normal(size=shape).astype(np.float32) for shape in shapes)
    policy = Policy(shipped.problem, shipped.header, encoder, weights, activation)

    together = policy.logits(encoder.encode(layout, decisions), layout.masks(decisions))
    np.testing.assert_allclose(list(map(policy.scorer(layout), records)), together, atol=1e-3)
    assert list(map(policy.chooser(layout), records)) == together.argmax(axis=1).tolist()
