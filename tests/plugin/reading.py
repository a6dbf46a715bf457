"""Reads what the `build` fixture leaves."""

import numpy as np

from compiler_opt.llvm import plugin
from compiler_opt.policy import packed

SITE = '_Z11crowded_100Pii - compile skip early_cse 1'  # In the `compiler` fixture.


def made(answer, folder):
    answer.succeeded()
    return (folder / 'out').read_bytes()


def recorded(build, folder, source, *flags, policy=None):
    """Each site's features and its action."""
    (folder / 'a.c').write_text(source)
    build(packed.pack(policy, record=packed.Record.ALL), *flags, 'a.c').succeeded()
    found = {}
    for names, sites, rows in plugin.records(folder / 'p'):
        table = np.frombuffer(rows, np.int32).reshape(-1, len(names) + 2).tolist()
        keys = [*names, 'action']
        found |= {s: dict(zip(keys, r, strict=False)) for s, r in zip(sites, table, strict=True)}
    return found
