"""Compiles one module, plainly or under a decider."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from compiler_opt.corpus.corpus import Module
from compiler_opt.errors import CompileError, InputError
from compiler_opt.execution import routes
from compiler_opt.llvm import cc1, remarks, toolchain
from compiler_opt.llvm.sizes import Costs
from compiler_opt.policy.advisor import Advisor
from compiler_opt.policy.network import Decider
from compiler_opt.problems.base import ChannelProblem, Problem, Trace
from compiler_opt.problems.objectives import LinkedSize
from compiler_opt.system import process

_OBJECT, _REMARKS = 'module.o', 'remarks.yaml'

# A compile is short, so glibc may take its heap in huge pages and never give it back.
_MALLOC = {
    'GLIBC_TUNABLES': ':'.join(
        f'glibc.malloc.{each}'
        for each in (
            'hugetlb=1',
            'tcache_count=500',
            f'top_pad={8 << 20}',
            f'mmap_threshold={32 << 20}',
            f'trim_threshold={256 << 20}',
        )
    )
}


@dataclasses.dataclass(frozen=True)
class Compiled:
    """An object file and what it costs."""

    object_file: bytes
    costs: Costs


@dataclasses.dataclass(frozen=True)
class Episode(Compiled):
    """A compile under a decider, with its decisions."""

    advisor: Advisor
    edges: list[tuple[str, str]]  # See `Trace`. It is empty unless it was asked for.

    @property
    def trace(self) -> Trace:
        return Trace(self.edges, self.advisor.actions, self.costs)


@dataclasses.dataclass
class Compiler:
    """Raises CompileError for a compile that fails, and counts every compile."""

    clang: str
    problem: Problem
    module: Module
    timeout: float
    cancelled: Callable[[], bool] | None = None
    compiles: int = 0
    as_linked: bool = True  # Costs are without what the corpus's link is known to drop or fold.
    _optimised: str | None = dataclasses.field(default=None, init=False)  # See `past_optimiser`.

    def plain(self) -> Compiled:
        return self._compile(None, False, False)[0]

    def run(self, decider: Decider, edges: bool = False, with_default: bool = False) -> Episode:
        """With `edges`, it also finds where each decision was made, which slows the channel."""
        compiled, advisor, written = self._compile(decider, edges, with_default)
        assert advisor is not None
        found = self.problem.edges(advisor.contexts, written) if edges else []
        return Episode(compiled.object_file, compiled.costs, advisor, found)

    @contextlib.contextmanager
    def past_optimiser(self) -> Iterator[None]:
        """Optimises the module once. Until it ends, a compile runs the code generator alone."""
        module, arguments = self.module, self.module.replay_arguments()
        is_ordinary = not (module.thinlto or module.merged or module.override or module.pre_link)
        with process.scratch() as folder:
            if (
                is_ordinary
                and isinstance(self.problem, ChannelProblem)
                and '-emit-obj' in arguments
            ):
                arguments[arguments.index('-emit-obj')] = '-emit-llvm-bc'
                self.compiles += 1
                # The order of a value's uses affects register allocation, so it is kept.
                self._execute(
                    [self.clang, *arguments, '-emit-llvm-uselists', '-o', _OBJECT], folder
                )
                self._optimised = f'{folder}/{_OBJECT}'
            try:
                yield
            finally:
                self._optimised = None

    def _compile(
        self, decider: Decider | None, edges: bool, with_default: bool
    ) -> tuple[Compiled, Advisor | None, bytes]:
        arguments = self.module.replay_arguments()
        cc1.require_elf(cc1.triple(arguments))
        self.compiles += 1
        with process.scratch() as folder:
            with routes.connect(self.clang, self.problem, decider, folder, with_default) as way:
                self._call(arguments, way, folder, edges)
            output, record = Path(folder, _OBJECT), Path(folder, _REMARKS)
            if not output.exists():
                raise CompileError('its command writes no object; extract the corpus again')
            object_file = output.read_bytes()
            written = record.read_bytes() if record.exists() else b''
        return Compiled(object_file, self._costs(object_file, written)), way.advisor, written

    def _call(self, arguments: list[str], way: routes.Connection, folder: str, edges: bool) -> None:
        problem, own = self.problem, []
        if not isinstance(objective := problem.objective, LinkedSize) and (
            reports := objective.reports(self.module.has_profile, tools_of(self.clang).major)
        ):
            own += [*remarks.flags(f'{folder}/{_REMARKS}', reports.remark_passes), *reports.flags]
        elif edges and isinstance(problem, ChannelProblem):
            own += remarks.flags(f'{folder}/{_REMARKS}', problem.remark_pass)
        if arguments[0] != '-cc1':  # A corpus's override may be a command for the driver.
            own = [word for flag in own for word in ('-Xclang', flag)]
            own += ['-c', '-fno-crash-diagnostics']
        if self._optimised:
            arguments = [*arguments[:-1], '-disable-llvm-passes', self._optimised]
        command = [self.clang, *arguments, *own, *way.flags.for_compile()]
        if self.module.merged:  # Only a linker has the pipeline of full LTO.
            command = [tools_of(self.clang).linker(), '-r', arguments[-1], *way.flags.for_linker()]
        self._execute([*command, '-o', f'{folder}/{_OBJECT}'], folder, way.readers)

    def _execute(
        self, command: list[str], folder: str, readers: routes.Readers | None = None
    ) -> None:
        outcome = process.run(
            command,
            self.timeout,
            cwd=folder,
            readers=readers,
            cancelled=self.cancelled,
            environment=_MALLOC | os.environ,
        )
        if outcome.status:
            raise CompileError(outcome.problem())

    def _costs(self, object_file: bytes, written: bytes) -> Costs:
        if self.module.pre_link:  # Bitcode has no size until it is linked.
            return Costs({})
        try:
            costs = self.problem.objective.costs(object_file, written)
            shipping = (
                self.module.shipping()
                if self.as_linked and self.problem.objective.is_linked
                else None
            )
        except InputError as error:
            raise CompileError(f'its output is {error}') from None
        return shipping.apply(object_file, costs) if shipping else costs


@functools.cache
def tools_of(clang: str) -> toolchain.Toolchain:
    return toolchain.find(clang)
