"""All randomness derives from the run's seed and from what it is used for."""

import hashlib

import numpy as np


def stable_hash(*parts: object) -> int:
    """A 64-bit number that is the same in every process and release."""
    text = '\0'.join(map(str, parts)).encode('utf-8', 'backslashreplace')
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), 'little')


def generator(*parts: object) -> np.random.Generator:
    return np.random.default_rng(stable_hash(*parts))
