"""Runs jobs in worker processes on this machine.

`ProcessPoolExecutor` will not do: it cannot end a running job, it breaks when one worker dies,
and its workers outlive a parent that is killed.
"""

import collections
import contextlib
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from multiprocessing import connection
from pathlib import Path
from typing import Any

import compiler_opt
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
        self._busy: dict[Any, tuple[_Worker, int]] = {}  # By channel, with its job's index.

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
                    worker, index = self._busy[channel]
                    result = self._receive(worker, jobs[index])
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
                self._retire(self._busy.popitem()[1][0])
        return [results[index] for index in range(len(jobs))]

    def _receive(self, worker: _Worker, job: Job[T]) -> Result[T]:
        try:
            message: Result[T] | Exception = worker.channel.recv()
        except (EOFError, OSError):
            self._retire(self._busy.pop(worker.channel)[0])
            return Result(job.module, None, _DIED, 0, 0.0)
        if isinstance(message, Exception):
            raise message
        self._idle.append(self._busy.pop(worker.channel)[0])
        return message

    def _hand_out(self, jobs: Sequence[Job[T]], waiting: collections.deque[int]) -> None:
        while self._unstarted and len(self._idle) < len(waiting):
            self._idle.append(_Worker(self._clang, self._timeout, self._unstarted.pop()))
        while waiting and self._idle:
            worker, index = self._idle.pop(), waiting.popleft()
            self._busy[worker.channel] = worker, index
            with contextlib.suppress(OSError):  # A dead worker is noticed when we read from it.
                worker.channel.send(jobs[index])

    def _retire(self, worker: _Worker) -> None:
        worker.end()
        self._unstarted.append(worker.core)

    def close(self) -> None:
        while self._idle:
            self._retire(self._idle.pop())
