"""Static stack analysis: how deep each entry point's call paths go, and which have grown.

A path that ends in an indirect call, or that enters a recursion, goes on to a depth that nobody
knows. So each function has three depths, and a build is safe only if none of them has grown: of its
deepest path, of its deepest path to an unknown callee, and of its deepest path into a recursion.
"""

import dataclasses
import functools
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

import networkx

from compiler_opt.llvm.image import Function, Image

_ENDS = ('', ' to an indirect call', ' into a recursion')  # The kinds of path, in words.
_ANY, _TO_UNKNOWN, _TO_RECURSION = range(len(_ENDS))


class Allowance(NamedTuple):
    """The bytes by which the stack may grow."""

    path: int
    recursive_frame: int


BARE_METAL, HOSTED = Allowance(0, 0), Allowance(4096, 64)


class Node(NamedTuple):
    """One function's use of the stack, with that of the outlined code that it calls."""

    frame: int
    calls: Mapping[str, int]  # By the callee's key: the depth at the call. 0 is a tail call.
    unknown_call: int | None  # The same, for a callee that is not known statically.
    owner: str  # The key by which calls name it. Its aliases have nodes of their own.

    @classmethod
    def of(cls, function: Function) -> 'Node':
        frame, calls = 0, dict[str | None, int]()
        pending = [(function, 0)]
        for each, above in pending:
            frame = max(frame, above + each.usage.frame)
            for callee, depth in each.callees.items():
                if callee and callee.is_outlined:
                    pending.append((callee, above + depth))
                else:
                    key = callee.keys[0] if callee else None
                    calls[key] = max(calls.get(key, 0), above + depth)
        known = {key: depth for key, depth in calls.items() if key is not None}
        return cls(frame, known, calls.get(None), function.keys[0])


class Path(NamedTuple):
    """A call path, as a linked list."""

    bytes: int
    function: str
    rest: 'Path | None' = None

    def steps(self) -> Iterator[tuple[str, str | None, int]]:
        """Each function, the next one, and the bytes that it holds meanwhile."""
        at: Path | None = self
        while at:
            yield at.function, at.rest and at.rest.function, at.bytes - _bytes(at.rest)
            at = at.rest


_Paths = list[Path | None]  # The deepest of each kind.


def _bytes(path: Path | None) -> int:
    return path.bytes if path else 0


def _deepest(paths: Iterable[Path | None]) -> Path | None:
    return max(filter(None, paths), key=_bytes, default=None)


class Growth(NamedTuple):
    """A use of the stack that is over its limit."""

    message: str
    suspects: frozenset[str]  # The keys of the functions that caused it.


@dataclasses.dataclass(frozen=True)
class CallGraph:
    """A program's functions, by key."""

    nodes: Mapping[str, Node]
    pointed_to: frozenset[str]  # Functions whose address is taken, as an RTOS task's is.
    entries: frozenset[str]  # Those, and all that the outside world can call.

    @classmethod
    def of(cls, image: Image, is_library: bool = False) -> 'CallGraph':
        """In a library, any function that is not local may be called."""
        functions = [each for each in image.functions if not each.is_outlined]
        nodes = {key: node for f in functions for node in [Node.of(f)] for key in f.keys}
        called = {key for node in nodes.values() for key in node.calls if key != node.owner}
        pointed_to = set(image.pointers.values())
        entries = [
            each
            for each in functions
            if each in pointed_to
            or each is image.entry
            or (each.is_global if is_library else each.is_exported)
            or each.keys[0] not in called
        ]
        return cls(
            nodes,
            frozenset(each.keys[0] for each in pointed_to if not each.is_outlined),
            frozenset(key for each in entries for key in each.keys),
        )

    def taking(self, other: 'CallGraph', keys: Collection[str]) -> 'CallGraph':
        """With these functions as they are in another build, and any that only they call there."""
        nodes, pending = dict(self.nodes), [key for key in keys if key in other.nodes]
        for key in pending:
            nodes[key] = other.nodes[key]
            pending += [each for each in nodes[key].calls if each not in nodes]
            nodes |= {each: other.nodes[each] for each in nodes[key].calls if each not in nodes}
        return dataclasses.replace(self, nodes=nodes)

    @functools.cached_property
    def _components(self) -> list[list[str]]:
        """The strongly connected ones, callees first."""
        graph = networkx.DiGraph({key: list(node.calls) for key, node in self.nodes.items()})
        condensed = networkx.condensation(graph)
        order = reversed(list(networkx.topological_sort(condensed)))
        return [sorted(condensed.nodes[each]['members']) for each in order]

    @functools.cached_property
    def recursive(self) -> dict[str, int]:
        """For each function in a recursion: the bytes that it holds while the recursion goes on."""
        found: dict[str, int] = {}
        for members in self._components:
            inside = set(members)
            held = {
                key: max((d for c, d in self.nodes[key].calls.items() if c in inside), default=0)
                for key in members
            }
            found |= held if any(held.values()) else {}  # A cycle of tail calls takes no stack.
        return found

    @functools.cached_property
    def _paths(self) -> tuple[dict[str, _Paths], dict[str, _Paths]]:
        """Each function's deepest paths, and those of them that call nothing in its own cycle."""
        whole, leaving = dict[str, _Paths](), dict[str, _Paths]()
        for members in self._components:
            for key in members:
                leaving[key] = self._paths_leaving(key, whole)
            deepest = [_deepest(kind) for kind in zip(*map(leaving.get, members), strict=True)]
            if members[0] in self.recursive:  # A recursion is counted once round.
                for key in members:
                    if (path := deepest[_ANY]) and key != path.function:
                        deepest[_ANY] = Path(path.bytes + self.recursive[key], key, path)
                deepest[_TO_RECURSION] = deepest[_TO_RECURSION] or Path(0, members[0])
            whole |= dict.fromkeys(members, deepest)
        return whole, leaving

    def _paths_leaving(self, key: str, known: Mapping[str, _Paths]) -> _Paths:
        node = self.nodes[key]
        found: _Paths = [Path(node.frame, key), None, None]
        if node.unknown_call is not None:
            found[_TO_UNKNOWN] = Path(node.unknown_call, key)
        for callee, depth in node.calls.items():
            for kind, rest in enumerate(known.get(callee, ())):
                if rest and not ((best := found[kind]) and best.bytes >= depth + rest.bytes):
                    found[kind] = Path(depth + rest.bytes, key, rest)
        return found

    def deepest_path(self) -> Path | None:
        return _deepest(self._paths[0][key][_ANY] for key in sorted(self.entries))

    def growths(self, plain: 'CallGraph', allowance: Allowance) -> Iterator[Growth]:
        """Each way in which this build can take more stack than the plain one."""
        for key in sorted((plain.entries & self.nodes.keys()) | self.pointed_to):
            known = [each for each in self._aliases(key) if each in plain.nodes]
            known = [each for each in known if allowance.path or each in plain.entries]
            before = plain._paths[0][key if key in known else known[0]] if known else None
            yield from self._longer(key, before, self._paths[0][key], plain, allowance)
        for key, held in self.recursive.items():
            known = [each for each in self._aliases(key) if each in plain.nodes]
            old = plain.nodes[known[0]] if known else Node(0, {}, None, key)
            cycle = next(each for each in self._components if key in each)
            frame, was_held = self.nodes[key].frame, plain.recursive.get(old.owner, 0)
            callers = [each for each in cycle if key in self.nodes[each].calls and not known]
            if not any(plain._is_recursive(each) for each in cycle):
                yield Growth(f'{key} becomes recursive', frozenset(cycle))
            elif max(frame - old.frame, held - was_held) > allowance.recursive_frame:
                sizes = (old.frame, frame) if frame > old.frame else (was_held, held)
                message = 'the frame of {}, which is recursive, grows from {:,} to {:,} bytes'
                yield Growth(message.format(key, *sizes), frozenset([key, *callers]))
            elif old.owner in plain.recursive:
                before, now = plain._paths[1][old.owner], self._paths[1][key]
                yield from self._longer(key, before, now, plain, allowance)

    def _is_recursive(self, key: str) -> bool:
        return key in self.nodes and self.nodes[key].owner in self.recursive

    @functools.cached_property
    def _by_owner(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for key, node in self.nodes.items():
            found.setdefault(node.owner, []).append(key)
        return found

    def _aliases(self, key: str) -> list[str]:
        return self._by_owner[self.nodes[key].owner]

    def _longer(
        self, key: str, before: _Paths | None, now: _Paths, plain: 'CallGraph', allowance: Allowance
    ) -> Iterator[Growth]:
        for end, old, new in zip(_ENDS, before or [None] * len(now), now, strict=True):
            if new and new.bytes > _bytes(old) + allowance.path:
                change = f'grows from {_bytes(old):,} to {new.bytes:,} bytes of stack'
                suspects = plain._exceeded_by(new) or frozenset(each for each, *_ in new.steps())
                yield Growth(f'the deepest path from {key}{end} {change}', suspects)

    def _exceeded_by(self, path: Path) -> frozenset[str]:
        """The functions that hold more on that path than they do in this build."""
        found = set()
        for key, callee, held in path.steps():
            node = self.nodes.get(key)
            target = self.nodes[callee].owner if callee and callee in self.nodes else None
            if not node or held > (node.calls.get(target or '', -1) if callee else node.frame):
                found.add(key)
        return frozenset(found)


def frames_grown(plain: CallGraph, other: CallGraph) -> list[tuple[str, int, int]]:
    """Each function that both builds have and whose frame grew, with both sizes, most first."""
    grown = [
        (key, plain.nodes[key].frame, node.frame)
        for key, node in other.nodes.items()
        if key == node.owner and key in plain.nodes and node.frame > plain.nodes[key].frame
    ]
    return sorted(grown, key=lambda each: (each[1] - each[2], each))
