"""Adds up what `evaluate` reports, from plain builds and builds under a policy."""

import dataclasses

import numpy as np

from compiler_opt.corpus.corpus import Corpus
from compiler_opt.problems.base import Array
from compiler_opt.reward.parts import Build


@dataclasses.dataclass(frozen=True)
class Totals:
    """The figures of one program or, by adding, of several. An array is [plain, policy]."""

    linked: Array
    objects: Array
    cost: Array
    ram: Array
    modules: int
    failed: int
    decisions: int
    differences: int
    functions: list[tuple[str, int, int]]  # Each function whose size changed, with both sizes.
    links: list[str]  # Each is 'real' or 'stand-in'.
    pinned: list[str]  # The sites at which a pin applied.

    @classmethod
    def of(cls, corpus: Corpus, plain: Build, steered: Build) -> 'Totals':
        sides, parts = (plain, steered), [*steered.parts.values(), steered.at_link]
        return cls(
            linked=np.array([each.program.stored for each in sides]),
            objects=np.array(list(map(_object_bytes, sides))),
            cost=np.array(list(map(_cost, sides))),
            ram=np.array([each.program.ram for each in sides]),
            modules=len(steered.parts) or len(corpus.units),
            failed=len(corpus.link_inputs) - len(steered.parts),
            decisions=sum(part.judged.decisions for part in parts),
            differences=sum(part.judged.differences for part in parts),
            functions=plain.program.changes(steered.program),
            links=[corpus.link_kind],
            pinned=[site for part in parts for site in part.pinned],
        )

    def __add__(self, other: 'Totals') -> 'Totals':
        return Totals(**{name: mine + vars(other)[name] for name, mine in vars(self).items()})


def _cost(build: Build) -> float:
    """The cost that a run's reward measures."""
    if build.objective.is_linked:
        return build.rank.cost
    return sum(part.judged.costs.total for part in build.parts.values())


def _object_bytes(build: Build) -> int:
    return sum(part.object_bytes for part in (*build.parts.values(), *build.lto_parts))
