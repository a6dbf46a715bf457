"""Runs jobs in worker processes on this machine.

`ProcessPoolExecutor` will not do: it cannot end a running job, it breaks when one worker dies,
and its workers outlive a parent that is killed.
"""

import collections
import contextlib
import dataclasses
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from multiprocessing import connection
from pathlib import Path
from typing import Any

import compiler_opt
from compiler_opt.execution import sharing
from compiler_opt.execution.jobs import Job, Result, T, longest_first
from compiler_opt.system import interrupts

_ATTEMPTS = 3  # A job that loses its worker this often is taken to be the cause.
_DIED = 'its worker died'


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == 'linux' else os.cpu_count() or 1


class _Worker:
    """A worker process, and our end of its socket."""

    def __init__(self, clang: str, timeout: float, core: int | None) -> None:
        self.core = core
        self.channel, theirs = connection.Pipe()
        paths = [str(Path(compiler_opt.__file__).parent.parent), *filter(None, sys.path)]
        arguments = [str(theirs.fileno()), clang, str(timeout)]
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, '-m', 'compiler_opt.execution.worker', *arguments],
                stdin=subprocess.PIPE,
                stderr=interrupts.undiverted_stderr(),
                pass_fds=[theirs.fileno()],
                cwd='/',
                env=os.environ
                | {'OPENBLAS_NUM_THREADS': '1', 'PYTHONPATH': os.pathsep.join(paths)},
                start_new_session=True,  # Only the parent handles Ctrl-C.
            )
        if core is not None:
            with contextlib.suppress(OSError):
                os.sched_setaffinity(self._process.pid, [core])
                # Batch scheduling stops a worker and its clang from pre-empting each other.
                os.sched_setscheduler(self._process.pid, os.SCHED_BATCH, os.sched_param(0))

    def end(self) -> None:
        self._process.kill()
        self._process.communicate()
        self.channel.close()


@dataclasses.dataclass
class _Assignment:
    """What a busy worker does: a job, or a part that it has borrowed from one."""

    worker: _Worker
    index: int  # The job's index.
    borrowed: tuple[sharing.Shared, int] | None = None
    offered: sharing.Shared | None = None


class LocalExecutor:
    """An `Executor` with worker processes on this machine."""

    def __init__(self, clang: str, timeout: float, workers: int) -> None:
        self._clang = clang
        self._timeout = timeout
        # A worker and its clang take turns, thousands of times a second, which is far cheaper on
        # one core. With fewer workers than cores, pinning could crowd two runs onto the same ones.
        self._unstarted: list[int | None] = [None] * workers
        if sys.platform == 'linux' and workers == usable_cores():
            self._unstarted = list(os.sched_getaffinity(0))
        self._idle: list[_Worker] = []
        self._busy: dict[Any, _Assignment] = {}

    def map(
        self, jobs: Sequence[Job[T]], on_result: Callable[[], None] | None = None
    ) -> list[Result[T]]:
        waiting = collections.deque(longest_first(jobs))
        results: dict[int, Result[T]] = {}
        deaths: collections.Counter[int] = collections.Counter()
        try:
            while len(results) < len(jobs):
                interrupts.check()
                self._hand_out(jobs, waiting)
                for channel in connection.wait(list(self._busy), timeout=0.2):
                    index = (work := self._busy[channel]).index
                    if (result := self._receive(work, jobs[index])) is None:
                        continue
                    if work.borrowed:
                        work.borrowed[0].take_back(work.borrowed[1], result)
                        continue
                    deaths[index] += result.error == _DIED
                    if result.error == _DIED and deaths[index] < _ATTEMPTS:
                        waiting.appendleft(index)
                        continue
                    results[index] = result
                    self._hand_out(jobs, waiting)
                    if on_result:
                        on_result()
        finally:
            while self._busy:
                self._retire(self._busy.popitem()[1].worker)
        return [results[index] for index in range(len(jobs))]

    def _receive(self, work: _Assignment, job: Job[T]) -> Result[T] | None:
        """Reads one message of a busy worker. Returns the result, if its work has ended."""
        channel = work.worker.channel
        try:
            message = channel.recv()
        except (EOFError, OSError):
            self._retire(self._busy.pop(channel).worker)
            return Result(job.module, None, _DIED, 0, 0.0)
        if isinstance(message, Exception):
            raise message
        if isinstance(message, Result):
            self._idle.append(self._busy.pop(channel).worker)
            return message
        if isinstance(message, sharing.Offer):
            work.offered = sharing.Shared(job, message, channel)
        assert work.offered is not None
        work.offered.ask()
        return None

    def _hand_out(self, jobs: Sequence[Job[T]], waiting: collections.deque[int]) -> None:
        while self._unstarted and len(self._idle) < len(waiting):
            self._idle.append(_Worker(self._clang, self._timeout, self._unstarted.pop()))
        # Small jobs are kept to fill the end with. Until then an owner keeps a part for itself,
        # so that it does not wait for the borrower.
        self._lend(kept=1)
        while waiting and self._idle:
            index = waiting.popleft()
            self._assign(_Assignment(self._idle.pop(), index), jobs[index])
        self._lend(kept=0)

    def _lend(self, kept: int) -> None:
        for work in list(self._busy.values()):
            while self._idle and work.offered and work.offered.spare > kept:
                number, part = work.offered.lend()
                borrowed = (work.offered, number)
                self._assign(_Assignment(self._idle.pop(), work.index, borrowed), part)

    def _assign(self, work: _Assignment, job: Job[T]) -> None:
        self._busy[work.worker.channel] = work
        with contextlib.suppress(OSError):  # A dead worker is noticed when we read from it.
            work.worker.channel.send(job)

    def _retire(self, worker: _Worker) -> None:
        worker.end()
        self._unstarted.append(worker.core)

    def close(self) -> None:
        while self._idle:
            self._retire(self._idle.pop())
