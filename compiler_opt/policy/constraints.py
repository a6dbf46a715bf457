"""The constraints that a policy carries, so that a build needs no link to know them."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any


@dataclasses.dataclass(frozen=True)
class Constraints:
    """What the plugin is told, beside what it sees in the IR. Names are as `image.base_name`'s."""

    globs: frozenset[str] = frozenset()  # From `--protect`.
    # Functions that LLVM alone decides, for a reason that only the whole program shows.
    protected: frozenset[str] = frozenset()
    # Functions in which the network broke a constraint. LLVM decides what no pin does.
    unsteered: frozenset[str] = frozenset()
    not_outlined: frozenset[str] = frozenset()  # The machine outliner takes no code from these.
    # The signatures of the modules that were tuned (plugin/scope.h). With none, all are steered.
    sources: frozenset[str] = frozenset()
    # The policy is for one program, and was checked against its link. The plugin then leaves out
    # the precautions that it takes for lack of one.
    is_checked: bool = False
    may_grow_stack: bool = False

    def adding(self, **names: Iterable[str]) -> 'Constraints':
        more: dict[str, Any] = {key: getattr(self, key).union(each) for key, each in names.items()}
        return dataclasses.replace(self, **more)

    def to_json(self) -> dict[str, Any]:
        return {k: sorted(v) if isinstance(v, frozenset) else v for k, v in vars(self).items() if v}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> 'Constraints':
        """Raises TypeError or AttributeError if it is damaged."""
        values: dict[str, Any] = {
            key: frozenset(map(str, value)) if isinstance(getattr(cls, key), frozenset) else value
            for key, value in stored.items()
        }
        return cls(**values)
