"""What a run that keeps decisions has learned about its moves. Each checkpoint saves it."""

import dataclasses


@dataclasses.dataclass
class SearchState:
    """The statistics of `moves.bandit`."""

    # By kind of move: the bytes that such moves saved, and the total weight of those tried.
    saved_bytes: dict[str, float] = dataclasses.field(default_factory=dict)
    tried_weight: dict[str, float] = dataclasses.field(default_factory=dict)
    # By the digest of a move's sites: its penalty, and its region's bytes when it was last tried.
    penalties: dict[str, float] = dataclasses.field(default_factory=dict)
    region_bytes: dict[str, float] = dataclasses.field(default_factory=dict)

    # By kind: how many moves changed any size, and the instructions of all that were tried.
    changes: dict[str, float] = dataclasses.field(default_factory=dict)
    tried_instructions: dict[str, float] = dataclasses.field(default_factory=dict)
    # By the digest of a move's sites: a gain that was measured, and gave way to a larger one.
    known_gains: dict[str, float] = dataclasses.field(default_factory=dict)
    # The gain of each option that was tried.
    option_gains: dict[str, float] = dataclasses.field(default_factory=dict)

    def copy(self) -> 'SearchState':
        return SearchState(**{name: dict(table) for name, table in vars(self).items()})
