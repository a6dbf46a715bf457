"""Learns the orders of register allocation for each target, and writes plugin/orders.def.

An evolution strategy moves the weights of one order, on the larger sample of training code. The
first order is the sample that gave the fewest bytes. Each further one is the sample that saves the
most when every function takes the best of the orders so far. The smaller sample is held out.
"""

import concurrent.futures
import dataclasses
import functools
import subprocess
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks import forced_moves, samples
from benchmarks.workspace import Figures, Workspace
from compiler_opt.execution import local
from compiler_opt.llvm import plugin, sites, toolchain
from compiler_opt.llvm.options import Choice
from compiler_opt.llvm.sites import Phase, Site
from compiler_opt.policy import packed
from compiler_opt.problems.base import Array
from compiler_opt.reward.code_generator import CodeGenerator
from compiler_opt.system import process, storage

_FAMILIES = {'m4': 'arm', 'm0': 'thumb1', 'riscv': 'riscv', 'aarch64': 'aarch64', 'x86-64': 'x86'}
# Close to LLVM's order: hints first, then global ranges by length, then local ones by position.
_START = np.array([6, 3, 1, 0, 0, -2, 0, 0, 0, 0], float)
_SPREAD = np.array([3, 3, 0.7, 0.7, 2, 2, 1, 1, 2, 2])  # Of each weight's first samples.
_STEPS, _POPULATION, _PARENTS, _SHRINKING = 8, 12, 3, 0.88
_HEAD = """\
// The orders of register allocation, best first. `python -m benchmarks orders` writes this file.
//
// ORDER(family of targets, the weights of allocation_order.h's features)

"""


class _Sample:
    """Optimised code for one target."""

    def __init__(self, workspace: Workspace, target: str, sources: dict[str, str]) -> None:
        self._clang = toolchain.find().clang
        self._echo = forced_moves.linear_policy(self._clang, {'llvm_choice': 4}, -1)
        with process.scratch() as folder:
            policy = packed.pack(self._echo, packed.Record.ALL_AND_SNAPSHOT)
            loaded = plugin.place(self._clang, stem := Path(folder, 'policy'), policy)
            module = samples.bitcode(workspace, target, sources)
            words = [*samples.compiler(target), f'-fpass-plugin={loaded}', '-c', str(module)]
            subprocess.run(words, check=True, cwd=folder)
            self._snapshots = plugin.snapshots(stem)
            met = (site for _, some, _ in plugin.records(stem) for site in some)
            self._places = {Site.parse(each).place for each in met}
        self.plain = self._sizes([])

    def _sizes(self, settings: Sequence[str]) -> Array:
        chosen = tuple(Choice(Phase.COMPILE, each) for each in settings)
        generator = CodeGenerator(self._snapshots, dataclasses.replace(self._echo, options=chosen))
        sizes = generator.run(self._clang, self._places, {}).sizes
        return np.array([sizes[place] for place in sorted(sizes)])

    def sizes(self, orders: Sequence[Array]) -> list[Array]:
        """Each function's bytes under each order."""

        def under(weights: Array) -> Array:
            settings = [f'order_weight_{at}={each:.2f}' for at, each in enumerate(weights)]
            return self._sizes(['pass_add_allocation_order=1', *settings])

        with concurrent.futures.ThreadPoolExecutor(local.usable_cores()) as pool:
            return list(pool.map(under, orders))

    def savings(self, sizes: Sequence[Array]) -> Figures:
        """In percent: with the first order everywhere, and with each function's best."""
        best, total = np.min([self.plain, *sizes], axis=0), self.plain.sum()
        return {'first': 100 - 100 * sizes[0].sum() / total, 'best': 100 - 100 * best.sum() / total}


def _learn(workspace: Workspace, target: str) -> Figures:
    sample, random = _Sample(workspace, target, samples.LARGE), np.random.default_rng(0)
    mean, tried, sizes = _START, list[Array](), list[Array]()
    for step in range(_STEPS):
        noise = random.standard_normal((_POPULATION, len(mean))) * _SPREAD * _SHRINKING**step
        tried += list(population := (mean + noise).round(2))
        sizes += (found := sample.sizes(list(population)))
        mean = population[np.argsort([each.sum() for each in found])[:_PARENTS]].mean(axis=0)
    chosen = [int(np.argmin([each.sum() for each in sizes]))]
    while len(chosen) < sites.ORDERS:
        best = np.min([sample.plain, *(sizes[at] for at in chosen)], axis=0)
        totals = {
            at: np.minimum(best, each).sum() for at, each in enumerate(sizes) if at not in chosen
        }
        chosen.append(min(totals, key=totals.__getitem__))
    orders, held_out = [tried[at] for at in chosen], _Sample(workspace, target, samples.SMALL)
    return {
        'orders': [each.tolist() for each in orders],
        'training': sample.savings([sizes[at] for at in chosen]),
        'held_out': held_out.savings(held_out.sizes(orders)),
    }


def run(workspace: Workspace) -> Figures:
    figures, lines = Figures(), list[str]()
    for target, family in _FAMILIES.items():
        found = workspace.once(f'orders-{target}', functools.partial(_learn, workspace, target))
        lines += [f'ORDER({family}, {", ".join(map(str, each))})\n' for each in found.pop('orders')]
        figures[target] = found
    storage.write(plugin.SOURCE / 'orders.def', _HEAD + ''.join(lines))
    return figures
