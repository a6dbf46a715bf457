"""Reads the policy of a bundle of format 1, which holds it only as its plugin reads it.

After a first line and the XXH3 of the rest come: what to record, whether the activation is tanh,
a seed, the inputs, the layers, and the pins as text. Each list begins with its length.
"""

import io
import os
import struct
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from compiler_opt.errors import InputError
from compiler_opt.llvm.sites import Site
from compiler_opt.policy.encoder import Encoder
from compiler_opt.policy.network import Policy
from compiler_opt.policy.pins import MAX_BYTES, Pin
from compiler_opt.problems.base import Array, Input
from compiler_opt.system import storage

_FIRST_LINE = b'compiler-opt policy 1\n'


class _Reader(io.BytesIO):
    """Reads little-endian fields."""

    def fields(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(f'<{layout}', self.read(struct.calcsize(f'<{layout}')))

    def each(self) -> range:
        return range(*self.fields('I'))

    def floats(self) -> Array:
        return np.frombuffer(self.read(4 * len(self.each())), '<f4').copy()

    def term(self) -> tuple[str, float]:
        name = b''.join(iter(lambda: self.fields('c')[0], b'\0'))
        return name.decode(), self.fields('f')[0]


def load(path: Path, shipped: Policy) -> Policy:
    """The shipped policy supplies what such a file lacks: the problem, and the plugin's header."""
    reader = _Reader(content := storage.read_bytes(path, MAX_BYTES))
    try:
        is_known, (checksum,) = reader.readline() == _FIRST_LINE, reader.fields('Q')
        if not is_known or checksum != xxhash.xxh3_64_intdigest(content[reader.tell() :]):
            raise ValueError
        _, is_tanh, _ = reader.fields('B?Q')
        inputs, scales, quantiles = [], [], []
        for _ in reader.each():
            terms = dict(reader.term() for _ in reader.each())
            low, high, *scaling = reader.fields('4f')
            inputs.append(Input(terms, low, high))
            scales.append(scaling)
            quantiles.append(reader.floats())
        weights: list[Array] = []
        for _ in reader.each():
            kernel, bias = reader.floats(), reader.floats()
            weights += [kernel.reshape(-1, len(bias)), bias]
        lines = (os.fsdecode(line).split('\t') for line in reader.read().splitlines())
        pins = {Site.parse(site): Pin(*map(int, counts)) for site, *counts in lines}
        mean, scale = np.array(scales, np.float32).T
    except (ValueError, TypeError, struct.error):
        raise InputError(f'{path} is damaged; check it out again') from None
    encoder = Encoder(
        tuple(inputs), mean, scale, np.array(quantiles) if len(quantiles[0]) else None
    )
    activation = 'tanh' if is_tanh else 'relu'
    return Policy(shipped.problem, shipped.header, encoder, tuple(weights), activation, pins)
