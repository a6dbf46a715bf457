"""The probe engine: many experiments share one build, as long as they touch different functions.

`pack` picks experiments that should not interfere. After the build, `contested` shows which did
interfere after all, and their results are discarded. `module_probes` runs this on one compile, and
`program_moves` on a whole program with its link.
"""

import collections
from collections.abc import Callable, Collection, Iterable, Sequence, Set
from typing import TypeVar

T = TypeVar('T')


def pack(
    candidates: Iterable[T],
    writes: Callable[[T], Set[str]],
    reads: Callable[[T], Collection[str]] = lambda candidate: (),
) -> tuple[list[T], list[T]]:
    """Greedily takes each candidate that conflicts with none before it. Returns the rest too.

    Args:
      writes: the functions that a candidate may change.
      reads: the functions that it copies. Others may copy them too, but not change them.
    """
    written, read, chosen, rest = set[str](), set[str](), [], []
    for each in candidates:
        own = writes(each)
        if written.isdisjoint(own) and read.isdisjoint(own) and written.isdisjoint(reads(each)):
            written |= own
            read.update(reads(each))
            chosen.append(each)
        else:
            rest.append(each)
    return chosen, rest


def contested(changed: Sequence[Collection[str]]) -> list[set[str]]:
    """For each experiment's changed functions: those that another experiment changed too."""
    claims = collections.Counter(name for names in changed for name in names)
    return [{name for name in names if claims[name] > 1} for names in changed]
