"""Sends jobs to an executor, counts every compile, and names every failure."""

import concurrent.futures
from collections.abc import Callable, Sequence

from compiler_opt.corpus.corpus import Module
from compiler_opt.execution.compiler import Compiler
from compiler_opt.execution.jobs import Executor, Job, Result, T
from compiler_opt.problems.base import Problem
from compiler_opt.system.terminal import Terminal


class FailureLog:
    """Counts failed compiles, and warns once for each module."""

    def __init__(
        self,
        label: Callable[[Module], str],
        terminal: Terminal,
        warning: str | None = 'skipped a compile of',
    ) -> None:
        self.count, self.last, self.warning = 0, '', warning
        self.label, self._terminal = label, terminal
        self._named: set[Module] = set()

    def note(self, module: Module, error: str) -> None:
        self.count += 1
        self.last = f'{self.label(module)}: {error}'
        if self.warning and module not in self._named:
            self._named.add(module)
            self._terminal.warn(f'{self.warning} {self.last}')


class Runner:
    """Runs tasks on modules, with a progress bar if they have a title."""

    def __init__(
        self, executor: Executor, problem: Problem, failures: FailureLog, terminal: Terminal
    ) -> None:
        self.compiles, self.failures = 0, failures
        self._executor, self._problem, self._terminal = executor, problem, terminal
        self._chore: Callable[[], None] | None = None

    def meanwhile(self, chore: Callable[[], None]) -> None:
        """Runs `chore` in this process while the workers compile the next jobs."""
        self._chore = chore

    def run(
        self, modules: Sequence[Module], task: Callable[[Compiler], T], title: str | None = None
    ) -> list[Result[T]]:
        return self.run_each([Job(self._problem, module, task) for module in modules], title)

    def run_uncounted(
        self, modules: Sequence[Module], task: Callable[[Compiler], T]
    ) -> list[Result[T]]:
        """Runs checks outside the budget, since a resumed run makes more of them."""
        return self._executor.map([Job(self._problem, module, task) for module in modules])

    def map(self, jobs: Sequence[Job[T]], title: str | None = None) -> list[Result[T]]:
        """Runs jobs, and leaves the counting to the caller."""
        with self._terminal.counting(title, len(jobs)) as advance:
            if not (chore := self._chore):
                return self._executor.map(jobs, advance)
            self._chore = None
            with concurrent.futures.ThreadPoolExecutor(1) as thread, self._terminal.held():
                compiling = thread.submit(self._executor.map, jobs, advance)
                chore()
            return compiling.result()

    def run_each(self, jobs: Sequence[Job[T]], title: str | None = None) -> list[Result[T]]:
        results = self.map(jobs, title)
        for result in results:
            self.compiles += result.compiles
            if result.error is not None:
                self.failures.note(result.module, result.error)
        return results
