"""A policy as the plugin reads it.

After a first line and the XXH3 of the rest come, in little-endian order: what to record, whether
the activation is tanh, the seed of sampling, the inputs, the layers, the constraints, whether it
follows the plugin's rules, the options, the functions that a trial from a snapshot generates, and
the pins as text. Each list begins with its length.
"""

import enum
import os
import struct
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import xxhash

from compiler_opt.llvm.sites import Site
from compiler_opt.policy.constraints import Constraints
from compiler_opt.policy.layout import Layout
from compiler_opt.policy.network import Choose, Policy
from compiler_opt.policy.pins import Pin
from compiler_opt.problems.base import Array

_FIRST_LINE = b'compiler-opt policy 5\n'


class Record(enum.IntEnum):
    """What the plugin writes down. plugin/policy_file.h has the same numbers."""

    NOTHING = 0
    ALL = 1  # Every decision.
    CALLS_AND_PINS = 2  # Skips are most of a record, and a trial needs only the pinned ones.
    ALL_AND_NOTES = 3  # Also which functions are protected, and which calls were inlined.
    # For a user's build: no record, but the user is told if the policy can have no effect. On bare
    # metal, the plugin then applies only a fitted policy.
    ADVICE = 4
    ALL_AND_SNAPSHOT = 5  # As ALL_AND_NOTES, and the optimised bitcode: see plugin/snapshot.h.


def _floats(array: Array) -> bytes:
    return struct.pack('<I', array.size) + array.astype('<f4').tobytes()


def _network(policy: Policy) -> Iterator[bytes]:
    encoder = policy.encoder
    yield struct.pack('<I', len(encoder.inputs))
    for index, each in enumerate(encoder.inputs):
        yield struct.pack('<I', len(each.terms))
        yield from (n.encode() + struct.pack('<xf', weight) for n, weight in each.terms.items())
        yield struct.pack('<4f', each.low, each.high, encoder.mean[index], encoder.scale[index])
        yield _floats(np.zeros(0) if encoder.quantiles is None else encoder.quantiles[index])
    yield struct.pack('<I', len(policy.weights) // 2)
    yield from map(_floats, policy.weights)


def _strings(texts: Iterable[str]) -> bytes:
    encoded = sorted(map(os.fsencode, texts))
    return struct.pack('<I', len(encoded)) + b''.join(
        struct.pack('<I', len(t)) + t for t in encoded
    )


def _constraints(given: Constraints, needs_fitting: bool) -> bytes:
    sets = [given.globs, given.protected, given.calls_in, given.calls_to]
    sets += [given.unsteered, given.not_outlined, given.sources, given.hosts]
    flags = struct.pack('<???', given.is_checked, given.may_grow_stack, needs_fitting)
    return flags + b''.join(map(_strings, sets))


def head(policy: Policy | None, record: Record = Record.NOTHING, seed: int = 0) -> bytes:
    """Packs everything but the pins, which `with_pins` adds. Many compiles can share the result."""
    body = struct.pack('<B?Q', record, bool(policy and policy.activation == 'tanh'), seed)
    body += b''.join(_network(policy)) if policy else bytes(8)
    needs_fitting = record is Record.ADVICE and not (policy and policy.is_fitted)
    body += _constraints(policy.constraints if policy else Constraints(), needs_fitting)
    body += struct.pack('?', bool(policy and policy.limits_imports))
    return body + _strings(each.for_plugin for each in (policy.options if policy else ()))


def with_pins(start: bytes, pins: Mapping[Site, Pin], generated: Iterable[str] = ()) -> bytes:
    """`generated` are the places of the functions that a trial from a snapshot compiles."""
    lines = (f'{site}\t{p.action}\t{p.size}\t{p.calls}' for site, p in pins.items())
    body = start + _strings(generated) + b'\n'.join(sorted(map(os.fsencode, lines)))
    return _FIRST_LINE + struct.pack('<Q', xxhash.xxh3_64_intdigest(body)) + body


def pack(policy: Policy | None, record: Record = Record.NOTHING, seed: int = 0) -> bytes:
    """With no policy, the plugin echoes LLVM's choices."""
    return with_pins(head(policy, record, seed), policy.pins if policy else {})


class Packed(NamedTuple):
    """A `Decider` for the plugin alone: a policy that is already packed."""

    content: bytes

    def chooser(self, layout: Layout) -> Choose:
        raise TypeError('only the plugin reads a packed policy')
