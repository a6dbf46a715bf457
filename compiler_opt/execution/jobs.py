"""The unit of work that an executor hands to a worker."""

import dataclasses
import time
from collections.abc import Callable, Sequence
from typing import Generic, Protocol, TypeVar

from compiler_opt.corpus.corpus import Module
from compiler_opt.errors import CompileError
from compiler_opt.execution.compiler import Compiler
from compiler_opt.problems.base import Problem

T = TypeVar('T')


@dataclasses.dataclass(frozen=True)
class Result(Generic[T]):
    """A job's value or its error, and what it took."""

    module: Module
    value: T | None
    error: str | None
    compiles: int
    seconds: float


@dataclasses.dataclass(frozen=True)
class Job(Generic[T]):
    """`task` is sent to a worker, so it is a module-level function or a partial of one."""

    problem: Problem
    module: Module
    task: Callable[[Compiler], T]

    def run(
        self, clang: str, timeout: float, cancelled: Callable[[], bool] | None = None
    ) -> Result[T]:
        compiler = Compiler(clang, self.problem, self.module, timeout, cancelled)
        start = time.monotonic()
        try:
            value, error = self.task(compiler), None
        except CompileError as failure:
            value, error = None, str(failure)
        self.module.require_unchanged()
        return Result(self.module, value, error, compiler.compiles, time.monotonic() - start)


class Executor(Protocol):
    """Something that runs jobs."""

    def map(
        self, jobs: Sequence[Job[T]], on_result: Callable[[], None] | None = None
    ) -> list[Result[T]]:
        """The results in the order of the jobs, whichever worker made each and when."""

    def close(self) -> None:
        """Ends the compiles that are still running."""


def longest_first(jobs: Sequence[Job[T]]) -> list[int]:
    """The order that leaves workers idle for the shortest time at the end."""
    return sorted(range(len(jobs)), key=lambda index: -jobs[index].module.size)
