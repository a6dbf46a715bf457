"""Generated programs give the same checksums when passes are skipped, and calls inlined, by lot."""

import concurrent.futures
import contextlib
import itertools
import subprocess
from pathlib import Path

import numpy as np

from benchmarks.workspace import Figures, Workspace
from compiler_opt.execution import capabilities, local
from compiler_opt.llvm import plugin, toolchain
from compiler_opt.policy import packed
from compiler_opt.policy.encoder import Encoder
from compiler_opt.policy.network import Policy
from compiler_opt.problems import PROBLEMS
from compiler_opt.problems.base import Input
from compiler_opt.system import process

_PROGRAMS = 500


def _try(seed: int, clang: str, coin: bytes) -> tuple[bool, bool] | None:
    """Whether the checksums agree, and whether the files differ. None if the program never ends.

    The right checksum is that of -O0. Some programs loop for ever with no effect, which C leaves
    undefined: plain -Oz may drop such a loop, and then prints anything or nothing.
    """
    with process.scratch() as name:
        folder = Path(name)
        subprocess.run(['csmith', '--seed', str(seed), '-o', 'a.c'], check=True, cwd=folder)
        command = [clang, '-Oz', '-w', '-I/usr/include/csmith', '-fuse-ld=lld', 'a.c', '-o']
        subprocess.run([*command, 'reference', '-O0'], check=True, cwd=folder)
        try:
            expected = subprocess.check_output([folder / 'reference'], timeout=0.5)
        except subprocess.SubprocessError:
            return None
        subprocess.run([*command, 'plain'], check=True, cwd=folder)
        flag = f'-fpass-plugin={plugin.place(clang, folder / "policy", coin)}'
        subprocess.run([*command, 'ours', flag], check=True, cwd=folder)
        output = None
        with contextlib.suppress(subprocess.SubprocessError):
            output = subprocess.check_output([folder / 'ours'], timeout=60)
        return output == expected, (folder / 'ours').read_bytes() != (folder / 'plain').read_bytes()


def _even_odds(clang: str) -> Policy:
    """It has an input for every listed pass, or it would not be asked about them all."""
    problem = PROBLEMS['size']
    header = capabilities.detect(clang, problem).header
    count = len(inputs := tuple(Input({name: 1}) for name in header.names))
    encoder = Encoder(inputs, np.zeros(count), np.ones(count))
    return Policy(problem, header, encoder, (np.zeros((count, 2)), np.zeros(2)), 'relu')


def run(workspace: Workspace) -> Figures:
    clang = toolchain.find().clang
    even_odds = _even_odds(clang)
    seeds, results = itertools.count(1), dict[int, tuple[bool, bool]]()
    with concurrent.futures.ThreadPoolExecutor(local.usable_cores()) as pool:
        while batch := list(itertools.islice(seeds, _PROGRAMS - len(results))):
            tried = pool.map(lambda s: _try(s, clang, packed.pack(even_odds, seed=s)), batch)
            results |= {seed: each for seed, each in zip(batch, tried, strict=True) if each}
    return {
        'programs': len(results),
        'changed': sum(changed for _, changed in results.values()),
        'wrong': [seed for seed, (same, _) in results.items() if not same],
    }
