"""The constraints that a policy carries, so that a build needs no link to know them."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any


@dataclasses.dataclass(frozen=True)
class Constraints:
    """What the plugin cannot see in the IR. Names are in the form of `image.base_name`."""

    globs: frozenset[str] = frozenset()  # From `--protect`.
    # Functions that LLVM alone decides, for a reason that only the whole program shows.
    protected: frozenset[str] = frozenset()
    # LLVM decides every call in the first functions, and every call to the second. See
    # reward/inlining_rules.py.
    calls_in: frozenset[str] = frozenset()
    calls_to: frozenset[str] = frozenset()
    # Functions in which the network or an option broke a constraint. Only pins apply to these.
    unsteered: frozenset[str] = frozenset()
    not_outlined: frozenset[str] = frozenset()  # The machine outliner takes no code from these.
    # The signatures of the measured modules (plugin/scope.h). With none, all are steered.
    sources: frozenset[str] = frozenset()
    # In an LTO link, only the functions of those modules are steered, and these others, into which
    # LLVM inlines some of them.
    hosts: frozenset[str] = frozenset()
    # Whether the names above come from one program's link. If so, the plugin drops the precautions
    # that it takes without a link.
    is_checked: bool = False
    may_grow_stack: bool = False
    # For firmware with its own link: the modules that clang builds. None means all eligible ones.
    clang_sources: frozenset[str] | None = None

    def adding(self, **names: Iterable[str]) -> 'Constraints':
        more: dict[str, Any] = {key: getattr(self, key).union(each) for key, each in names.items()}
        return dataclasses.replace(self, **more)

    def for_any_program(self) -> 'Constraints':
        """Without what was learned from one program."""
        return Constraints(self.globs, may_grow_stack=self.may_grow_stack)

    def to_json(self) -> dict[str, Any]:
        given = {k: v for k, v in vars(self).items() if v != getattr(Constraints, k)}
        return {k: sorted(v) if isinstance(v, frozenset) else v for k, v in given.items()}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> 'Constraints':
        """Raises TypeError or AttributeError if it is damaged."""
        values: dict[str, Any] = {
            key: frozenset(map(str, value)) if not isinstance(getattr(cls, key), bool) else value
            for key, value in stored.items()
        }
        return cls(**values)
