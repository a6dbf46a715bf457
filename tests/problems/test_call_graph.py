"""Which experiments are worth making around a compile, and where their bytes land."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compiler_opt.llvm.sizes import Costs
from compiler_opt.problems import call_graph
from compiler_opt.problems.base import Probe, Trace


def trace(calls, emitted, local='', shared='', aliases=None):
    """`a+b` is a call of b that is inlined into a, and `a-b` one that is kept."""
    calls = calls.split()
    costs = Costs(
        dict.fromkeys(emitted, 10), dict.fromkeys(shared, 1), aliases or {}, frozenset(local)
    )
    return Trace([(c[0], c[2]) for c in calls], [int(c[1] == '+') for c in calls], costs)


def probes(compiled):
    return {p.decisions: ''.join(sorted(p.region)) for p in call_graph.probes(compiled)}


@pytest.mark.parametrize(
    ('compiled', 'expected'),
    [
        pytest.param(
            trace('a-f b-f', 'abf'), {(0,): 'a', (1,): 'b'}, id='an exported callee stays'
        ),
        pytest.param(trace('a-f b-f', 'abf', local='f'), {(0, 1): 'abf'}, id='a local one can go'),
        pytest.param(trace('a-f b-f', 'abf', shared='f'), {(0, 1): 'abf'}, id='so can a template'),
        pytest.param(
            trace('a-g', 'af', shared='f', aliases={'g': 'f'}), {(0,): 'ag'}, id='or its alias'
        ),
        pytest.param(
            trace('a+f b-f', 'abf', local='f'), {(0,): 'a', (1,): 'bf'}, id='half inlined'
        ),
        pytest.param(trace('a+f b+f', 'ab'), {(0, 1): 'abf', (1,): 'bf'}, id='a callee comes back'),
        pytest.param(
            trace('m-f a+m b+m', 'abf'),
            {(0,): 'ab', (1, 2): 'abm', (2,): 'bm'},
            id='a caller has copies',
        ),
        pytest.param(trace('x-f', 'f'), {}, id='dead code'),
        pytest.param(trace('a+b b+a', 'ab'), {(0,): 'ab', (1,): 'ab'}, id='recursion'),
        pytest.param(
            trace('a-f ' * 13, 'af', local='f'), {(i,): 'a' for i in range(13)}, id='too many calls'
        ),
    ],
)
def test_probes(compiled, expected):
    assert probes(compiled) == expected


@pytest.mark.parametrize(
    ('before', 'after', 'expected'),
    [
        pytest.param(trace('a-f', 'af'), trace('a+f', 'af'), 'a', id='the callee stays'),
        pytest.param(trace('a-f', 'af'), trace('a+f', 'a'), 'af', id='the callee goes'),
        pytest.param(trace('a+f', 'a'), trace('a-f', 'af'), 'af', id='the callee comes back'),
        pytest.param(trace('m-f a+m', 'af'), trace('m+f a+m', 'af'), 'am', id='up to the host'),
        pytest.param(trace('m-f a+m', 'af'), trace('m+f a-m', 'afm'), 'am', id='the host declines'),
        pytest.param(trace('a-f b-f', 'abf'), trace('a+f b+f', 'ab'), 'abf', id='another follows'),
        pytest.param(trace('a-f b-g', 'abfg'), trace('a+f b+g', 'abf'), 'a', id='one is unrelated'),
    ],
)
def test_what_changing_the_first_decision_reached(before, after, expected):
    assert call_graph.reach(before, after, [Probe((0,), frozenset())]) == [set(expected)]


names = st.sampled_from('abcdef')
subsets = st.sets(names).map(''.join)
calls = st.lists(st.tuples(names, st.sampled_from('+-'), names).map(''.join), max_size=11)


def holders(compiled, function):
    """By brute force: the emitted functions that hold its code."""
    found = {function}
    for _ in compiled.edges:
        pairs = zip(compiled.edges, compiled.actions, strict=True)
        found |= {caller for (caller, callee), inlined in pairs if inlined and callee in found}
    return found & compiled.costs.units.keys()


@given(calls, subsets, subsets)
def test_every_live_decision_is_probed_with_all_its_copies(sites, emitted, local):
    compiled = trace(' '.join(sites), emitted, local)
    found = list(call_graph.probes(compiled))
    live = {i for i, (caller, _) in enumerate(compiled.edges) if holders(compiled, caller)}
    assert {index for probe in found for index in probe.decisions} == live
    assert len({probe.decisions[0] for probe in found}) == len(found)
    for decisions, region, _ in found:
        ((callee, _),) = {(compiled.edges[i][1], compiled.actions[i]) for i in decisions}
        copies = set().union(*(holders(compiled, compiled.edges[i][0]) for i in decisions))
        assert region in (copies, copies | {callee})
