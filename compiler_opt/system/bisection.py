"""Bisection: finds the changes that are to blame when a set of them fails together."""

import collections
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from compiler_opt.system import interrupts

T = TypeVar('T')
# Enough to find three culprits among 1,000 changes. With more, the cause is not a few bad changes.
MOST_TRIES = 64


def sift(
    items: Sequence[T], accepts: Callable[[list[T]], bool], most_tries: int = MOST_TRIES
) -> tuple[list[T], list[T]]:
    """Returns a subset that is accepted, and the items that fail when added to it one at a time.

    The whole must be known to fail. What has not been tried after `most_tries` is in neither list.
    """
    kept, culprits, parts = list[T](), list[T](), collections.deque[Sequence[T]]()

    def split(part: Sequence[T]) -> None:
        middle = len(part) // 2
        parts.extend([part[:middle], part[middle:]] if middle else [])
        culprits.extend([] if middle else part)

    split(items)
    for _ in range(most_tries):
        if not parts:
            break
        interrupts.check()
        if accepts([*kept, *(part := parts.popleft())]):
            kept += part
        else:
            split(part)
    return kept, culprits


def improving(cost: Callable[[list[Any]], Any]) -> Callable[[list[Any]], bool]:
    """A test for `sift`: a set must cost less than the empty set and every earlier set."""
    least = cost([])

    def accepts(some: list[Any]) -> bool:
        nonlocal least
        earlier, least = least, min(least, cost(some))
        return bool(least < earlier)

    return accepts
