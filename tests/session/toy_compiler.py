"""A compiler that takes no time, under the real `extract`, `train` and `evaluate`.

A source is a list of numbers. Each is a function with one call, whose inlining changes its size.
"""

import dataclasses
import struct
import tempfile
from pathlib import Path

import gin

from compiler_opt import api
from compiler_opt.agents import factory
from compiler_opt.commands import workers
from compiler_opt.corpus import capture
from compiler_opt.execution import capabilities
from compiler_opt.execution.compiler import Compiled, Compiler
from compiler_opt.llvm import disassembly, elf, sizes, toolchain
from compiler_opt.policy.advisor import Advisor
from compiler_opt.system import interrupts, process, seeds, storage
from tests.moves.test_modules import SHIPPED, record


@gin.configurable
class Wander(api.Algorithm):
    """Each iteration's policy is a random one."""

    def collect(self, state, iteration):
        interrupts.check()
        return api.Experience(None, 100, [], {})

    def update(self, state, experience, iteration):
        random = seeds.generator(iteration.seed, iteration.progress.iteration)
        weights = tuple(random.normal(size=each.shape).astype('f') for each in state.policy.weights)
        iteration.count_step(loss=1.0)
        return api.Improvement(dataclasses.replace(state.policy, weights=weights))


def _object(size):
    """An ELF file whose one section is of that size."""
    header = b'\x7fELF\2\1'.ljust(40, b'\0') + struct.pack('<Q12xHH', 64, 1, 0)
    return header + struct.pack('<II4QII2Q', 8, 1, elf.SHF_ALLOC, 0, 0, size, 0, 0, 0, 0)


def _link(linker, objects):
    return _object(sum(elf.Elf(each).stored_bytes for each in objects))


class ToyCompiler:
    """It is the executor too. `effect` is called at every compile and before every rename."""

    def __init__(self, patch):
        self.effect = lambda: None
        self.padding = 0  # Of each function.
        for owner, name, value in (
            (toolchain, 'find', lambda path: toolchain.Toolchain(path, 'clang version 22', 22)),
            (toolchain.Toolchain, 'linker', lambda _: ''),
            (toolchain.Toolchain, 'objdump', lambda _: ''),
            (disassembly, 'instructions', lambda *_: []),
            (process, 'run', lambda *_: process.Outcome(1, b'')),
            (process, 'scratch', tempfile.TemporaryDirectory),
            (capture, 'capture', self._capture),
            (capabilities, 'detect', lambda *_: capabilities.Capabilities(SHIPPED.header, False)),
            (Compiler, '_compile', lambda compiler, decider, *_: self._compile(compiler, decider)),
            (sizes, 'stand_in', _link),
            (storage, 'sync', lambda path: self.effect()),
            (workers, 'executor', lambda *_: self),
            (factory.Factory, 'load', lambda _: None),
            (factory.Factory, 'export', staticmethod(lambda *_: None)),
        ):
            patch.setattr(owner, name, value)

    def _capture(self, clang, compile_, level, root, name, timeout):
        self.effect()
        root.mkdir(exist_ok=True)
        (root / f'{name}.bc').write_bytes(Path(compile_.path).read_bytes())
        (root / f'{name}.cmd').write_bytes(b'-cc1\0-Oz\0')
        return capture.Captured('-Oz', ())

    def _compile(self, compiler, decider):
        self.effect()
        compiler.compiles += 1
        units, advisor = {}, decider and Advisor(compiler.problem, decider)
        for index, number in enumerate(map(int, compiler.module.path('.bc').read_text().split())):
            units[f'f{index}'] = 20 + number + self.padding
            if advisor:
                advisor.begin(SHIPPED.header)
                advisor.advise(record(10 * number), f'f{index}')
                units[f'f{index}'] -= advisor.actions[-1] * (number - 3)
        return Compiled(_object(sum(units.values())), sizes.Costs(units)), advisor, b''

    def map(self, jobs, on_result=None):
        return [job.run('', 0) for job in jobs]

    def close(self):
        pass
