"""Probing, on a model compiler in which the worth of each decision is known."""

import dataclasses
import types

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from compiler_opt.errors import CompileError
from compiler_opt.execution.compiler import Episode
from compiler_opt.llvm.sizes import Costs
from compiler_opt.moves import module_probes
from compiler_opt.policy import files, folders
from compiler_opt.policy.advisor import Advisor
from compiler_opt.policy.layout import Layout

SHIPPED = files.load(folders.locate('pretrained'))
# It keeps every call, and is not sure.
NEVER = dataclasses.replace(
    SHIPPED, weights=(*(0 * w for w in SHIPPED.weights[:-1]), np.array([1, 0], 'f'))
)


def record(mark):
    names = SHIPPED.header.names
    return np.array([mark * (name == 'callsite_cost') for name in names], np.int64).tobytes()


class Model:
    """Each call is its caller, its look to the policy, and what inlining adds to that caller."""

    problem = SHIPPED.problem

    def __init__(self, calls, later=None):
        self._calls, self._later, self.compiles = calls, later or calls, 0

    def run(self, decider, edges):
        calls, self.compiles = self._later if self.compiles else self._calls, self.compiles + 1
        if calls == 'crash':
            raise CompileError('crashed')
        advisor, sizes = Advisor(self.problem, decider), {}
        advisor.begin(SHIPPED.header)
        for caller, mark, growth in calls:
            advisor.advise(record(mark), caller)
            sizes[caller] = sizes.get(caller, 1000) + growth * advisor.actions[-1]
        return Episode(b'', Costs(sizes), advisor, [(c, f'callee{m}') for c, m, _ in calls])


def explore(model, rounds, seed=0):
    return module_probes.explore(
        model, NEVER, model.run(NEVER, True), rounds, np.random.default_rng(seed)
    )


def measured(found):
    return sorted((c.unit, c.after - c.before) for changes in found.changes for c in changes)


@pytest.mark.parametrize(
    ('calls', 'later', 'rounds', 'expected', 'compiles'),
    [
        pytest.param([('a', 1, 5), ('b', 2, -7)], None, 9, [('a', 5), ('b', -7)], 2, id='apart'),
        pytest.param([('a', 1, 5), ('a', 2, -7)], None, 9, [('a', -7), ('a', 5)], 3, id='together'),
        pytest.param([('a', 1, 5), ('b', 1, -7)], None, 9, [('a', 5), ('b', -7)], 2, id='alike'),
        pytest.param([('a', 1, 5)], [('z', 9, 3), ('a', 1, 5)], 1, [('a', 5)], 2, id='one is new'),
        pytest.param([('a', 1, 5), ('b', 2, 3)], [('b', 2, 3)], 1, [('b', 3)], 2, id='one is gone'),
        pytest.param([('a', 1, 5)], [('z', 1, 3), ('a', 1, 5)], 1, [], 2, id='one is mistaken'),
    ],
)
def test_what_is_read_off(calls, later, rounds, expected, compiles):
    model = Model(calls, later)
    assert (measured(explore(model, rounds)), model.compiles) == (expected, compiles)


def test_a_crash_costs_only_its_own_probes():
    found = explore(Model([('a', 1, 5), ('a', 2, 5)], 'crash'), 5)
    assert found.failures == ['crashed'] * 2 and not len(found.samples)


@pytest.mark.parametrize(
    ('moved', 'odds', 'expected'),
    [('node_count', 5, 0), ('node_count', 0.1, 1), ('callee_users', 5, 1)],
)
def test_a_sure_answer_is_repeated_if_only_the_modules_size_has_moved(moved, odds, expected):
    class Shifted(Model):
        def run(self, decider, edges):
            self.compiles += 1
            advisor, names = Advisor(self.problem, decider), SHIPPED.header.names
            advisor.begin(SHIPPED.header)
            shift = (np.array(names) == moved) * (self.compiles > 1)
            for mark in (1, 2):
                advisor.advise((np.frombuffer(record(mark), np.int64) + shift).tobytes(), 'a')
            self.inlined = sum(advisor.actions)
            return Episode(b'', Costs({'a': 9}), advisor, [('a', 'one'), ('a', 'two')])

    def chooser(layout):
        return lambda each: int(layout.features(each)[moved][0])

    def logits(inputs, masks):
        return np.array([[odds, 0.0]] * 2)

    policy = types.SimpleNamespace(**vars(NEVER), chooser=chooser, logits=logits)
    model = Shifted([])
    module_probes.explore(model, policy, model.run(policy, True), 1, np.random.default_rng(0))
    assert model.inlined == 1 + expected  # One of the two is the probe.


def test_no_decisions():
    assert explore(Model([]), 3) is None


def test_uncertain_decisions_are_probed_first():
    def logits(inputs, masks):
        return np.array([[9.0, 0], [0.1, 0]])

    unsure = types.SimpleNamespace(**vars(NEVER), chooser=NEVER.chooser, logits=logits)
    model, tried = Model([('a', 1, 1), ('a', 2, 2)]), []
    for seed in range(20):
        greedy = model.run(NEVER, True)
        tried += measured(
            module_probes.explore(model, unsure, greedy, 1, np.random.default_rng(seed))
        )
    assert len(tried) == 20 and tried.count(('a', 2)) >= 18


calls = st.lists(
    st.tuples(st.sampled_from('abcd'), st.integers(1, 3), st.integers(1, 99)),
    min_size=1,
    max_size=12,
)


@given(calls, st.integers(0, 99))
def test_enough_rounds_measure_each_decision_once_and_exactly(calls, seed):
    model = Model(calls)
    found = explore(model, 12, seed)
    assert measured(found) == sorted((caller, growth) for caller, _, growth in calls)
    assert model.compiles == 1 + max(sum(c[0] == name for c in calls) for name in 'abcd')
    assert (found.samples.actions == 1).all() and (found.samples.alternatives == 0).all()
    layout = Layout(SHIPPED.header, SHIPPED.problem)
    for inputs, (change,) in zip(found.samples.inputs, found.changes, strict=True):
        marks = [m for c, m, g in calls if (c, g) == (change.unit, change.after - change.before)]
        looks = NEVER.encoder.encode(layout, layout.parse([record(mark) for mark in marks]))
        assert any(np.allclose(inputs, look) for look in looks)
