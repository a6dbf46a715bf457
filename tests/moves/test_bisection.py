"""The one bisection."""

from compiler_opt.system import bisection


def test_it_finds_each_culprit_and_keeps_the_rest():
    kept, culprits = bisection.sift(range(100), lambda some: {7, 61}.isdisjoint(some))
    assert sorted(culprits) == [7, 61] and sorted(kept) == sorted(set(range(100)) - {7, 61})


def test_of_two_that_fail_only_together_one_is_kept():
    kept, culprits = bisection.sift('abcd', lambda some: not {'a', 'd'} <= set(some))
    assert (sorted(kept), culprits) == (['a', 'b', 'c'], ['d'])


def test_what_was_not_tried_is_neither_kept_nor_blamed():
    assert bisection.sift(range(8), lambda some: 7 not in some, most_tries=2) == ([0, 1, 2, 3], [])


def test_one_misread_gain_does_not_lose_the_others():
    real = {'misread': -400, 'a': 30, 'b': 20, 'c': 10, 'd': 5}
    shrinks = bisection.improving(lambda some: 1000 - sum(map(real.get, some)))
    assert sorted(bisection.sift(list(real), shrinks, 8)[0]) == ['a', 'b', 'c', 'd']
