"""Static stack analysis: how deep each entry point's call paths go, and which have grown.

Nobody knows how much stack lies behind an indirect call or inside a recursion. So beside each entry
point's deepest path, the depth at each such place is compared by itself: see `unknown_depths.py`.
"""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

from compiler_opt.constraints import unknown_depths
from compiler_opt.constraints.call_graph import CallGraph, Node, Path


class Allowance(NamedTuple):
    """The bytes by which the stack may grow."""

    path: int
    recursive_frame: int


BARE_METAL, HOSTED = Allowance(0, 0), Allowance(4096, 64)


class Growth(NamedTuple):
    """A use of the stack that is over its limit."""

    message: str
    suspects: frozenset[str]  # The keys of the functions that caused it.


@dataclasses.dataclass(frozen=True)
class _Comparison:
    """Two builds of one program."""

    plain: CallGraph
    other: CallGraph
    allowance: Allowance

    def unread(self) -> Iterator[Growth]:
        for key, node in self.other.nodes.items():
            old = self.plain.nodes.get(self.other.counterpart(key, self.plain) or '')
            if key == node.owner and node.unread != (old.unread if old else ''):
                yield Growth(f'{key} changes, and its stack cannot be read', frozenset([key]))

    def entries(self) -> Iterator[tuple[str, str | None]]:
        """Each entry point, with its key in the plain build if it is one there."""
        plain, other = self.plain, self.other
        for key in sorted((plain.entries & other.nodes.keys()) | other.pointed_to):
            known = [each for each in other.aliases(key) if each in plain.nodes]
            known = [each for each in known if self.allowance.path or each in plain.entries]
            yield key, key if key in known else known[0] if known else None

    def recursive_frames(self) -> Iterator[Growth]:
        plain, other = self.plain, self.other
        for key, held in other.recursive.items():
            known = other.counterpart(key, plain)
            old = plain.nodes[known] if known else Node(0, {}, (), key)
            cycle, frame = other.component[key], other.nodes[key].frame
            was_held = plain.recursive.get(old.owner, 0)
            callers = [each for each in cycle if key in other.nodes[each].calls and not known]
            if not any(map(plain.is_recursive, cycle)):
                yield Growth(f'{key} becomes recursive', frozenset(cycle))
            elif max(frame - old.frame, held - was_held) > self.allowance.recursive_frame:
                sizes = (old.frame, frame) if frame > old.frame else (was_held, held)
                message = 'the frame of {}, which is recursive, grows from {:,} to {:,} bytes'
                yield Growth(message.format(key, *sizes), frozenset([key, *callers]))

    def recursions(self) -> Iterator[tuple[str, str | None]]:
        """Each function that is recursive in both builds. Paths start again from it."""
        for key in self.other.recursive:
            if (known := self.other.counterpart(key, self.plain)) and self.plain.is_recursive(
                known
            ):
                yield key, self.plain.nodes[known].owner

    def longer(self, before: int, now: Path, end: str = '') -> Iterator[Growth]:
        if now.bytes > before + self.allowance.path:
            change = f'grows from {before:,} to {now.bytes:,} bytes of stack'
            suspects = self._holding_more(now, bool(end)) or [key for key, *_ in now.steps()]
            yield Growth(f'the deepest path from {now.function}{end} {change}', frozenset(suspects))

    def _holding_more(self, path: Path, ends_unknown: bool) -> list[str]:
        """The functions that hold more stack on this path than they do in the plain build."""
        found, nodes = [], self.plain.nodes
        for key, callee, held in path.steps():
            if not (node := nodes.get(key)):
                is_suspect = True
            elif callee:
                is_suspect = held > node.calls.get(
                    nodes[callee].owner if callee in nodes else '', -1
                )
            else:
                is_moved = ends_unknown and node.unknown != self.other.nodes[key].unknown
                is_suspect = held > node.frame or is_moved
            found += [key] * is_suspect
        return found


def growths(plain: CallGraph, other: CallGraph, allowance: Allowance) -> Iterator[Growth]:
    """Each way in which another build can take more stack than the plain one."""
    both = _Comparison(plain, other, allowance)
    yield from both.unread()
    entries, recursions = dict(both.entries()), dict(both.recursions())
    for key, known in entries.items():
        yield from both.longer(plain.paths[known].bytes if known else 0, other.paths[key])
    yield from both.recursive_frames()
    for key, known in recursions.items():
        yield from both.longer(plain.leaving[known or key].bytes, other.leaving[key])
    roots = {
        other.nodes[key].owner: known and plain.nodes[known].owner
        for key, known in (entries | recursions).items()
        if other.paths[key].bytes > allowance.path
    }
    for before, path, end in unknown_depths.deeper(plain, other, roots, allowance.path):
        yield from both.longer(before, path, end)


def frames_grown(plain: CallGraph, other: CallGraph) -> list[tuple[str, int, int]]:
    """Each function that both builds have and whose frame grew, with both sizes, most first."""
    grown = [
        (key, plain.nodes[key].frame, node.frame)
        for key, node in other.nodes.items()
        if key == node.owner and key in plain.nodes and node.frame > plain.nodes[key].frame
    ]
    return sorted(grown, key=lambda each: (each[1] - each[2], each))
