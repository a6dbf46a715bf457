"""Compares the depth at each indirect call, and at the start of each recursion, in two builds.

Each may go on to any depth, so one that gets deeper is a fault even if another is deeper still.
Inlining moves an indirect call from one function to another, and the machine code does not say
which call is which. So a call is compared with the shallowest of those that it could be.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from compiler_opt.constraints.call_graph import CallGraph, Path
from compiler_opt.problems.base import Array

_UNREACHED = -(1 << 30)  # It stays negative when the frames of a path are added to it.


class _Heights:
    """For each function, a vector: the most stack that is in use when each root reaches it."""

    def __init__(self, graph: CallGraph, roots: Sequence[str | None]) -> None:
        self.graph, self.unreached = graph, np.full(len(roots), _UNREACHED, np.int32)
        # The heights on entering each component from outside, keyed by its first member.
        self.entering: dict[str, Array] = {}
        self._heights: dict[str, Array] = {}
        columns: dict[str | None, list[int]] = {}
        for column, root in enumerate(roots):
            columns.setdefault(root, []).append(column)
        for members in reversed(graph.components):
            for key in members:
                height = self.entering.get(members[0])
                # In a cycle of tail calls, each member is reached with no more stack.
                alike = [key] if key in graph.recursive else members
                if own := [column for each in alike for column in columns.get(each, ())]:
                    height = (self.unreached if height is None else height).copy()
                    height[own] = 0
                if height is not None:
                    self._heights[key] = height
                    self._pass_on(key, height)

    def _pass_on(self, key: str, height: Array) -> None:
        component = self.graph.component
        for callee, depth in self.graph.nodes[key].calls.items():
            if component[callee] is not component[key]:
                first = component[callee][0]
                self.entering[first] = np.maximum(
                    self.entering.get(first, self.unreached), height + depth
                )

    def __getitem__(self, key: str) -> Array:
        return self._heights.get(self.graph.nodes[key].owner, self.unreached)

    def into(self, key: str) -> Array:
        """The height on entering the function's recursion from outside."""
        return self.entering.get(
            self.graph.component[self.graph.nodes[key].owner][0], self.unreached
        )

    def path(self, column: int, key: str, depth: int) -> Path:
        """The deepest path from one root, which ends `depth` bytes into this function."""
        graph, path = self.graph, Path(depth, key)
        while (height := self.into(path.function)[column]) >= 0:
            members = graph.component[path.function]
            caller, held = next(
                (caller, held)
                for member in members
                for caller in graph.callers[member]
                for held in [graph.nodes[caller].calls[member]]
                if graph.component[caller] is not members
                and self._heights.get(caller, self.unreached)[column] + held == height
            )
            path = Path(path.bytes + held, caller, path)
        return path


class _Origins:
    """Finds where in the plain build a function's indirect calls may have been."""

    def __init__(self, plain: CallGraph, other: CallGraph) -> None:
        self._plain, self._other = plain, other

    def _calls(self, graph: CallGraph, caller: str, callee: str) -> int:
        if caller not in graph.nodes or callee not in graph.nodes:
            return 0
        return graph.nodes[caller].counts.get(graph.nodes[callee].owner, 0)

    def absorbed(self, key: str) -> list[str]:
        """The functions with indirect calls that are now inlined into this function."""
        plain, other = self._plain, self._other
        callees = plain.nodes[key].calls if key in plain.nodes else {}
        found = [c for c in callees if self._calls(other, key, c) < self._calls(plain, key, c)]
        for each in found:
            found += [
                c
                for c in plain.nodes[each].calls
                if c not in found and not self._calls(other, key, c)
            ]
        return [each for each in found if plain.nodes[each].unknown]

    def holders(self, key: str) -> list[str]:
        """The functions with indirect calls that used to inline this function, and now call it."""
        plain, other, found = self._plain, self._other, [key]
        for each in found:
            if each == key or each not in plain.nodes:
                found += [
                    caller
                    for caller in other.callers[each]
                    if caller not in found
                    and self._calls(other, caller, each) > self._calls(plain, caller, each)
                ]
        return [each for each in found[1:] if each in plain.nodes and plain.nodes[each].unknown]


def deeper(
    plain: CallGraph, other: CallGraph, roots: Mapping[str, str | None], allowance: int
) -> Iterator[tuple[int, Path, str]]:
    """Yields the plain depth, the new path and its end in words, for each place that is deeper.

    `roots` gives the key in the plain build, if any, of each function at which paths start.
    """
    if not roots:
        return
    old, new = _Heights(plain, list(roots.values())), _Heights(other, list(roots))
    origins = _Origins(plain, other)

    def compared(
        key: str, depth: int, now: Array, limit: Array, end: str
    ) -> Iterator[tuple[int, Path, str]]:
        for column in np.flatnonzero(now > np.maximum(limit, 0) + allowance).tolist():
            # The original call was at least as deep as the last function that both paths share.
            path = new.path(column, key, depth)
            shared = (old[each][column] for each, *_ in path.steps() if each in plain.nodes)
            floor = [0, *(height for height in shared if height >= 0)][-1]
            if now[column] > (before := int(max(limit[column], floor))) + allowance:
                yield before, path, end
                return

    for key, node in other.nodes.items():
        if key != node.owner or not node.unknown:
            continue
        known = other.counterpart(key, plain)
        own = plain.nodes[known].unknown if known else ()
        held = [old[each] + plain.nodes[each].unknown[-1] for each in origins.holders(key)]
        moved = [
            old[each] + plain.nodes[each].unknown[0] for each in origins.absorbed(known or key)
        ]
        for depth in sorted(set(node.unknown)):
            # Calls are paired from the shallowest up, so a tail call that becomes a call is seen.
            paired = own[: node.unknown.index(depth) + 1]
            limits = [*held, old[known or key] + paired[-1]] if paired else held
            limit = np.max(limits or moved or [old.unreached], axis=0)
            for each in moved:
                limit = np.where((each >= 0) & ((each < limit) | (limit < 0)), each, limit)
            end = f' to an indirect call in {key}'
            yield from compared(key, depth, new[key] + depth, limit, end)
    for members in other.components:
        if known_ones := [
            key for key in members if key in other.recursive and plain.is_recursive(key)
        ]:
            limit = np.max([old.into(key) for key in known_ones], axis=0)
            end = f' into the recursion of {members[0]}'
            yield from compared(members[0], 0, new.into(members[0]), limit, end)
