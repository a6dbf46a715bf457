"""A linked program's call graph, with the stack that each function holds at each of its calls.

Frames and calls are read from the instructions. For the code that LLVM compiled under the plugin,
LLVM's own figure replaces a frame that was read too small. LLVM also tells which calls through a
register are direct, as at -Oz on Arm, where it loads the address of a much-called function once.
"""

import collections
import dataclasses
import functools
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

import networkx

from compiler_opt.llvm.image import CallSite, Function, Image
from compiler_opt.llvm.plugin import Note
from compiler_opt.system import storage


class Node(NamedTuple):
    """One function's use of the stack, with that of the outlined code that it calls."""

    frame: int
    calls: Mapping[str, int]  # By the callee's key: the depth at the call. 0 is a tail call.
    # In ascending order, the depth at each place that takes an unknown amount of stack: an indirect
    # call, a call to a shared library, or an instruction whose effect is not known.
    unknown: tuple[int, ...]
    owner: str  # The key by which calls name it. Its aliases have nodes of their own.
    counts: Mapping[str, int] = {}  # By the callee's key: how many calls it makes.
    unread: str = ''  # If its frame is not known, a digest of its instructions.


@dataclasses.dataclass
class _Compiled:
    """What LLVM says of the functions with one symbol. Several modules may have one."""

    frames: set[int] = dataclasses.field(default_factory=set)
    calls_indirectly: bool = False
    # The functions whose addresses it takes.
    taken: set[str] = dataclasses.field(default_factory=set)


class _NodeReader:
    """Makes the nodes of one image."""

    def __init__(self, image: Image, notes: Iterable[Note], is_hosted: bool) -> None:
        self._image, self._is_hosted = image, is_hosted
        self._compiled: dict[str, _Compiled] = collections.defaultdict(_Compiled)
        for note in (each for each in notes if each.kind == 'frame'):
            (frame, calls, *taken), known = note.other.split(), self._compiled[note.function]
            known.frames.add(int(frame))
            known.calls_indirectly |= calls == 'indirect'
            known.taken.update(taken)

    def _said_of(self, function: Function) -> _Compiled | None:
        return next(filter(None, map(self._compiled.get, function.symbols)), None)

    def _called_by_address(self, function: Function) -> set[Function]:
        """The functions whose address it loads only to call them."""
        said = self._said_of(function)
        if self._is_hosted or not said:  # A call through a register may be to a shared library.
            return set()
        return {each for each in function.pointers if said.taken.isdisjoint(each.names)}

    def pointed_to(self) -> set[Function]:
        users = ((self._image.at(at), each) for at, each in self._image.pointers.items())
        direct = functools.cache(self._called_by_address)
        return {each for user, each in users if not (user and each in direct(user))}

    def node(self, function: Function) -> Node:
        frame, sites, is_decoded, is_exact = 0, list[CallSite](), True, True
        pending = [(function, 0)]
        for part, above in pending:
            frame = max(frame, above + part.usage.frame)
            is_decoded &= part.usage.is_decoded
            is_exact &= part.usage.is_exact
            for each in part.calls:
                if each.callee and each.callee.is_outlined:
                    pending.append((each.callee, above + each.depth))
                else:
                    sites.append(each._replace(depth=max(above + each.depth, 0)))
        said, missed = self._said_of(function), 0
        if said:
            missed = max(min(said.frames) + self._image.return_address_bytes - frame, 0)
        sites = [each._replace(depth=each.depth + missed * (not each.is_tail)) for each in sites]
        depths = [each.depth for each in sites if each.is_indirect]
        if said and depths and (direct := self._called_by_address(function)):
            if is_decoded and is_exact and not said.calls_indirectly:
                sites, direct = [each for each in sites if not each.is_indirect], function.pointers
            sites += [CallSite(f, max(depths), False, False) for f in direct if not f.is_outlined]
        unknown = sorted(each.depth for each in sites if not each.callee)
        by_key = sorted((each.callee.keys[0], each.depth) for each in sites if each.callee)
        # A function that LLVM gave no figure for was precompiled, so no policy can change it.
        may_change = said or not self._compiled
        is_read = is_decoded and (is_exact or self._is_hosted or (said and len(said.frames) == 1))
        unread = ''
        if may_change and not is_read:
            unread = storage.digest_of(ascii(self._image.instructions(function)).encode())
        counts = collections.Counter(key for key, _ in by_key)
        return Node(frame + missed, dict(by_key), tuple(unknown), function.keys[0], counts, unread)


class Path(NamedTuple):
    """A call path, as a linked list."""

    bytes: int
    function: str
    rest: 'Path | None' = None

    def steps(self) -> Iterator[tuple[str, str | None, int]]:
        """Each function, the next one, and the bytes that it holds meanwhile."""
        at: Path | None = self
        while at:
            yield (
                at.function,
                at.rest and at.rest.function,
                at.bytes - (at.rest.bytes if at.rest else 0),
            )
            at = at.rest


def _deepest(paths: Iterable[Path]) -> Path:
    return max(paths, key=lambda each: each.bytes)


@dataclasses.dataclass(frozen=True)
class CallGraph:
    """A program's functions, by key."""

    nodes: Mapping[str, Node]
    pointed_to: frozenset[str]  # Functions whose address is taken, as an RTOS task's is.
    entries: frozenset[str]  # `pointed_to`, and every function that outside code can call.

    @classmethod
    def of(
        cls,
        image: Image,
        is_library: bool = False,
        notes: Iterable[Note] = (),
        is_hosted: bool = False,
    ) -> 'CallGraph':
        """In a library, any function that is not local may be called. Notes give LLVM's frames."""
        functions = [f for f in image.functions if not (f.is_outlined or f.is_save_routine)]
        reader = _NodeReader(image, notes, is_hosted)
        nodes = {key: node for f in functions for node in [reader.node(f)] for key in f.keys}
        called = {key for node in nodes.values() for key in node.calls if key != node.owner}
        pointed_to = reader.pointed_to().intersection(functions)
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
            frozenset(each.keys[0] for each in pointed_to),
            frozenset(key for each in entries for key in each.keys),
        )

    def taking(self, other: 'CallGraph', keys: Collection[str]) -> 'CallGraph':
        """A copy with these functions taken from another build, along with their new callees."""
        nodes, pending = dict(self.nodes), [key for key in keys if key in other.nodes]
        for key in pending:
            nodes[key] = other.nodes[key]
            new = [each for each in (*nodes[key].calls, nodes[key].owner) if each not in nodes]
            pending += new
            nodes |= {each: other.nodes[each] for each in new}
        return dataclasses.replace(self, nodes=nodes)

    def with_frames_grown(self, growth: Mapping[str, int]) -> 'CallGraph':
        """A copy in which the named functions hold more bytes. No frame is made smaller."""
        grown = {
            key: node._replace(
                frame=node.frame + more,
                calls={callee: depth and depth + more for callee, depth in node.calls.items()},
                unknown=tuple(depth and depth + more for depth in node.unknown),
            )
            for key, node in self.nodes.items()
            if (more := growth.get(key.partition(' ')[0], 0)) > 0
        }
        return dataclasses.replace(self, nodes={**self.nodes, **grown}) if grown else self

    @functools.cached_property
    def components(self) -> list[list[str]]:
        """The strongly connected components, callees first."""
        graph = networkx.DiGraph({key: list(node.calls) for key, node in self.nodes.items()})
        condensed = networkx.condensation(graph)
        order = reversed(list(networkx.topological_sort(condensed)))
        return [sorted(condensed.nodes[each]['members']) for each in order]

    @functools.cached_property
    def component(self) -> dict[str, list[str]]:
        return {key: members for members in self.components for key in members}

    @functools.cached_property
    def callers(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {key: [] for key in self.nodes}
        for key, node in self.nodes.items():
            for callee in node.calls:
                found[callee].append(key)
        return found

    @functools.cached_property
    def recursive(self) -> dict[str, int]:
        """For each function in a recursion: the bytes that it holds while the recursion goes on."""
        found: dict[str, int] = {}
        for members in self.components:
            inside = set(members)
            held = {
                key: max((d for c, d in self.nodes[key].calls.items() if c in inside), default=0)
                for key in members
            }
            found |= held if any(held.values()) else {}  # A cycle of tail calls takes no stack.
        return found

    def is_recursive(self, key: str) -> bool:
        return key in self.nodes and self.nodes[key].owner in self.recursive

    @property
    def paths(self) -> dict[str, Path]:
        """Each function's deepest path. A cycle of calls is counted once."""
        return self._paths[0]

    @property
    def leaving(self) -> dict[str, Path]:
        """Each function's deepest path that calls nothing in the function's own cycle."""
        return self._paths[1]

    @functools.cached_property
    def _paths(self) -> tuple[dict[str, Path], dict[str, Path]]:
        whole, leaving = dict[str, Path](), dict[str, Path]()
        for members in self.components:
            for key in members:
                node = self.nodes[key]
                onward = ((depth, whole[c]) for c, depth in node.calls.items() if c in whole)
                longer = (Path(depth + rest.bytes, key, rest) for depth, rest in onward)
                leaving[key] = _deepest([Path(node.frame, key), *longer])
            path = _deepest(map(leaving.__getitem__, members))
            for key in members if members[0] in self.recursive else ():
                if key != path.function:
                    path = Path(path.bytes + self.recursive[key], key, path)
            whole |= dict.fromkeys(members, path)
        return whole, leaving

    def deepest_path(self) -> Path | None:
        return _deepest(self.paths[key] for key in sorted(self.entries)) if self.entries else None

    @functools.cached_property
    def _by_owner(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for key, node in self.nodes.items():
            found.setdefault(node.owner, []).append(key)
        return found

    def aliases(self, key: str) -> list[str]:
        return self._by_owner[self.nodes[key].owner]

    def counterpart(self, key: str, other: 'CallGraph') -> str | None:
        """The function's key in another build, if that has it."""
        return next((each for each in (key, *self.aliases(key)) if each in other.nodes), None)
