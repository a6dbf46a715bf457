"""Compiles one module, plainly or with a decider answering the channel."""

import contextlib
import dataclasses
from collections.abc import Callable
from pathlib import Path

from compiler_opt.errors import CompileError, InputError
from compiler_opt.llvm import cc1, process, remarks
from compiler_opt.llvm.channel import Channel
from compiler_opt.llvm.corpus import Module
from compiler_opt.llvm.sizes import Costs
from compiler_opt.policy.advisor import Advisor
from compiler_opt.policy.network import Decider
from compiler_opt.problems.base import Problem, Trace


@dataclasses.dataclass(frozen=True)
class Compiled:
    object_file: bytes
    costs: Costs


@dataclasses.dataclass(frozen=True)
class Episode(Compiled):
    advisor: Advisor
    sites: list[tuple[str, str]]  # Empty unless they were asked for.

    @property
    def trace(self) -> Trace:
        return Trace(self.sites, self.advisor.actions, self.costs)


@dataclasses.dataclass
class Compiler:
    """Raises CompileError for a compile that fails, and counts every compile."""

    clang: str
    problem: Problem
    module: Module
    timeout: float
    cancelled: Callable[[], bool] | None = None
    compiles: int = 0

    def plain(self) -> Compiled:
        return self._compile(None, False, False)[0]

    def run(self, decider: Decider, sites: bool = False, with_default: bool = False) -> Episode:
        """Knowing each decision's site takes remarks, which slow the compile."""
        advisor = Advisor(self.problem, decider)
        compiled, written = self._compile(advisor, sites, with_default)
        found = self.problem.sites(advisor.contexts, written) if sites else []
        return Episode(compiled.object_file, compiled.costs, advisor, found)

    def _compile(
        self, advisor: Advisor | None, sites: bool, with_default: bool
    ) -> tuple[Compiled, bytes]:
        arguments = self.module.replay_arguments()
        cc1.require_elf(cc1.triple(arguments))
        self.compiles += 1
        with process.scratch() as folder, contextlib.ExitStack() as stack:
            output, record = Path(folder, 'module.o'), Path(folder, 'remarks.yaml')
            own = []
            if sites or not self.problem.measures_size:
                own += remarks.flags(str(record), self.problem.remark_pass)
                own += [] if self.problem.measures_size else ['-fdiagnostics-show-hotness']
            if arguments[0] != '-cc1':  # A corpus's override may be a command for the driver.
                own = [word for flag in own for word in ('-Xclang', flag)]
                own += ['-c', '-fno-crash-diagnostics']
            readers = {}
            if advisor is not None:
                channel = Channel(f'{folder}/channel', advisor)
                stack.callback(channel.close)
                readers[channel.questions] = channel.answer
                for option in self.problem.options(f'{folder}/channel', with_default):
                    own += ['-mllvm', option]
            outcome = process.run(
                [self.clang, *arguments, *own, '-o', str(output)],
                self.timeout,
                cwd=folder,
                readers=readers,
                cancelled=self.cancelled,
            )
            if outcome.status:
                raise CompileError(outcome.problem())
            if advisor is not None and channel.reader.mid_message:
                raise CompileError('the compiler ended in the middle of a record')
            if not output.exists():
                raise CompileError('its command writes no object; extract the corpus again')
            object_file = output.read_bytes()
            written = record.read_bytes() if record.exists() else b''
        try:
            return Compiled(object_file, self.problem.costs(object_file, written)), written
        except InputError as error:
            raise CompileError(f'its output is {error}') from None
