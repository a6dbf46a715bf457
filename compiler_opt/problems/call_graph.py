"""Where the bytes of an inlining decision end up.

They land in its caller, in whatever that caller was inlined into, and in its callee, which
disappears with its last call.
"""

import collections
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set

from compiler_opt.llvm.references import reachable
from compiler_opt.problems.base import Attribution, Probe, Trace

# The most calls that are inlined in order to remove one callee.
_LARGEST_GROUP = 12


def _inlined(trace: Trace) -> collections.Counter[tuple[str, str]]:
    return collections.Counter(s for s, a in zip(trace.edges, trace.actions, strict=True) if a)


def _hosts(calls: Iterable[tuple[str, str]]) -> dict[str, set[str]]:
    hosts = collections.defaultdict(set)
    for caller, callee in calls:
        hosts[callee].add(caller)
    return hosts


def _emitted(trace: Trace) -> set[str]:
    return {*trace.costs.units, *trace.costs.aliases}


def copies_in(trace: Trace) -> Callable[[str], frozenset[str]]:
    """Gives, for a function, the emitted functions that hold its code."""
    hosts, emitted = _hosts(_inlined(trace)), _emitted(trace)
    return functools.cache(lambda function: frozenset(reachable([function], hosts.get) & emitted))


def probes(trace: Trace) -> Iterator[Probe]:
    """Calls to a callee that can go away are changed together: only the last one pays."""
    copies, emitted, costs = copies_in(trace), _emitted(trace), trace.costs

    def probe(decisions: Sequence[int], *more: str) -> Probe:
        regions = (copies(trace.edges[index][0]) for index in decisions)
        return Probe(tuple(decisions), frozenset(more).union(*regions))

    calls = collections.defaultdict(list)
    for index, (caller, callee) in enumerate(trace.edges):
        if copies(caller):
            calls[callee].append(index)

    for callee, indices in calls.items():
        kept = [index for index in indices if not trace.actions[index]]
        inlined = [index for index in indices if trace.actions[index]]
        removable = callee in costs.local or costs.aliases.get(callee, callee) in costs.shared
        if removable and 0 < len(kept) <= _LARGEST_GROUP:
            yield probe(kept, callee)
        else:
            yield from (probe([index]) for index in kept)
        if kept or callee in emitted:
            yield from (probe([index]) for index in inlined)
        else:
            # Keeping one call brings the callee back, so a fair probe keeps the later ones too.
            starts = range(len(inlined)) if len(inlined) <= _LARGEST_GROUP else [0]
            yield from (probe(inlined[start:], callee) for start in starts)


def reach(before: Trace, after: Trace, tried: Sequence[Probe]) -> list[set[str]]:
    """Follows each probe through the decisions that the policy changed as a result of it."""
    old, new = _inlined(before), _inlined(after)
    came_or_went = _emitted(before) ^ _emitted(after)
    changed = [call for call in old.keys() | new.keys() if old[call] != new[call]]
    edges = _hosts([*old, *new])
    for caller, callee in changed:
        if callee in came_or_went:
            edges[caller].add(callee)
    changed_callers = _hosts(changed)
    probed = {before.edges[index] for probe in tried for index in probe.decisions}
    regions = []
    for probe in tried:
        callee = before.edges[probe.decisions[0]][1]
        starts = {before.edges[index][0] for index in probe.decisions}
        starts |= {c for c in changed_callers.get(callee, ()) if (c, callee) not in probed}
        regions.append(reachable(starts, edges.get))
    return regions


def regions(traces: Sequence[Trace]) -> dict[tuple[str, str], set[str]]:
    """Each call's copies in any of the compiles, and its callee if only some of them emit that."""
    hosts = _hosts(call for trace in traces for call in _inlined(trace))
    emitted = [_emitted(trace) for trace in traces]
    came_or_went = {name for each in emitted for name in each ^ emitted[0]}
    copies = functools.cache(lambda caller: reachable([caller], hosts.get))
    return {
        (caller, callee): copies(caller) | ({callee} & came_or_went)
        for trace in traces
        for caller, callee in trace.edges
    }


class CallGraphAttribution(Attribution):
    """Attributes bytes to inlining decisions by the functions above."""

    def probes(self, trace: Trace) -> Iterable[Probe]:
        return probes(trace)

    def reach(self, before: Trace, after: Trace, probes: Sequence[Probe]) -> list[set[str]]:
        return reach(before, after, probes)

    def regions(self, traces: Sequence[Trace]) -> Mapping[tuple[str, str], Set[str]]:
        return regions(traces)
