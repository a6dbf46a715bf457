"""Runs jobs on a Dask cluster. Workers need clang and this package, but no shared disk.

A job's result depends on nothing but the job, so one may be run twice, or anywhere.
"""

import collections
import contextlib
import dataclasses
import functools
import hashlib
import ipaddress
import logging
import pickle
import queue
import sys
import time
import urllib.parse
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic

from compiler_opt.corpus.corpus import Module
from compiler_opt.errors import Error, InputError
from compiler_opt.execution import release
from compiler_opt.execution.jobs import Job, Result, T, longest_first
from compiler_opt.llvm import toolchain
from compiler_opt.system import interrupts, user_modules

try:
    import distributed

    from compiler_opt.execution.cluster_worker import Done, Order, Refusal, work
except ImportError:
    raise InputError('--scheduler needs Dask; install it with `pip install ".[dask]"`') from None

_CONNECT_SECONDS = 10
_FETCH_SECONDS = 10
_STALL_SECONDS = 10.0
_ATTEMPTS = 5  # A job that loses its worker this often is taken to be the cause.
_LOSSES = (distributed.KilledWorker, distributed.CancelledError, distributed.TimeoutError)
_JOBS_PER_MESSAGE = 64  # The first compiles start while the other jobs are packed.


def _read(module: Module) -> dict[str, bytes]:
    """Reads a file. If it is missing, the compile reports that."""
    paths = {suffix: module.path(suffix) for suffix in module.suffixes}
    return {suffix: path.read_bytes() for suffix, path in paths.items() if path.is_file()}


def require_secure(address: str) -> None:
    """Dask runs the code of whoever reaches its port, and the trainer unpickles its answers."""
    try:
        parts = urllib.parse.urlsplit(address if '://' in address else f'tcp://{address}')
        host = parts.hostname or ''
        if parts.scheme == 'tls' or host == 'localhost' or ipaddress.ip_address(host).is_loopback:
            return
    except ValueError:
        pass
    raise InputError(
        f'{address} is another host, and without TLS anyone who reaches it can run code here and '
        'there; give a tls:// address as docs/cluster.md shows, or add --insecure_scheduler'
    )


def _has_tls_key() -> bool:
    return distributed.Security().get_connection_args('client')['ssl_context'] is not None


class _Call(Generic[T]):
    """The progress of one call of `map`."""

    def __init__(self, jobs: Sequence[Job[T]]) -> None:
        self.jobs = jobs
        self.results: dict[int, Result[T]] = {}
        self.running: dict[Any, int] = {}  # Future: the index of its job.
        self.allowed: dict[Any, list[str]] = {}  # Future: the only workers that may run it.
        self.replaced: set[Any] = set()  # Futures whose jobs were sent again.
        self.finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.answered: set[str] = set()  # Workers.
        self.quiet_since = self.checked = time.monotonic()
        self._losses = [0] * len(jobs)

    def wait(self) -> list[Any]:
        """The futures that have finished, after a short wait for the first."""
        try:
            first = self.finished.get(timeout=0.2)
        except queue.Empty:
            return []
        return [first, *(self.finished.get() for _ in range(self.finished.qsize()))]

    def accept(self, index: int, answer: Done) -> Result[T]:
        result = pickle.loads(answer.result)
        self.results[index] = dataclasses.replace(result, module=self.jobs[index].module)
        self.answered.add(answer.address)
        self.quiet_since = time.monotonic()
        return self.results[index]

    def note_loss(self, index: int, lost: bool) -> None:
        self._losses[index] += lost
        if self._losses[index] == _ATTEMPTS:
            name = self.jobs[index].module.name
            raise Error(f"the cluster keeps losing {name}; see its workers' logs")


class ClusterExecutor:
    """An `Executor` on a Dask cluster whose workers may come, go and stall."""

    def __init__(
        self, address: str, clang: toolchain.Toolchain, timeout: float, warn: Callable[[str], None]
    ) -> None:
        self._clang, self._timeout, self._warn = clang, timeout, warn
        logging.getLogger('distributed').setLevel(logging.CRITICAL)
        warnings.filterwarnings('ignore', 'Sending large graph')  # Workers share no disk with us.
        try:
            if address.startswith('tls:') and not _has_tls_key():
                raise ValueError('this process has no key')
            self._client = distributed.Client(
                address, timeout=_CONNECT_SECONDS, set_as_default=False
            )
        except (OSError, ValueError, RuntimeError, TypeError) as error:
            raise InputError(
                f'no Dask scheduler answers at {address} ({error}); start one with `dask scheduler`'
                + ", and check Dask's TLS settings" * address.startswith('tls')
            ) from None
        self._modules = user_modules.sources()
        self._digests: dict[Module, str] = {}
        self._holders: dict[Module, set[str]] = collections.defaultdict(set)
        self._workers: set[str] = set()  # The workers that answered the last call of `map`.
        self._refused: dict[str, str] = {}
        self._stalled: dict[str, Any] = {}  # Worker: a task that it has to finish to be used again.
        self._slowest = 0.0
        self._deserted = False

    @property
    def threads(self) -> int:
        return int(sum(self._client.nthreads().values()))

    def map(
        self, jobs: Sequence[Job[T]], on_result: Callable[[], None] | None = None
    ) -> list[Result[T]]:
        call = _Call(jobs)
        self._submit(call, longest_first(jobs), again=False)
        while len(call.results) < len(jobs):
            interrupts.check()
            if self._client.status != 'running':
                raise Error('the Dask scheduler is gone; start it again, then run the same command')
            if not (ready := call.wait()):
                self._resend_stuck(call)
                continue
            unanswered = []
            for future, answer in zip(ready, self._answers(ready), strict=True):
                if (index := call.running.pop(future)) in call.results:
                    continue
                if not isinstance(answer, Done):
                    self._note_refusal(answer)
                    call.note_loss(index, answer is None)
                    unanswered.append(index)
                    continue
                self._slowest = max(self._slowest, call.accept(index, answer).seconds)
                self._holders[jobs[index].module].add(sys.intern(answer.address))
                if on_result:
                    on_result()
            self._submit(call, unanswered, again=True)
        self._workers = call.answered
        return [call.results[index] for index in range(len(jobs))]

    def _submit(self, call: _Call[T], indices: Sequence[int], again: bool) -> None:
        """Submits a job. A resubmitted job has already waited, so it gets priority."""
        workers = self._usable() if indices else None
        for first in range(0, len(indices), _JOBS_PER_MESSAGE):
            some = indices[first : first + _JOBS_PER_MESSAGE]
            orders = [pickle.dumps(self._order(call.jobs[index], again)) for index in some]
            priority = 1 if again else -first
            futures = self._client.map(work, orders, pure=False, workers=workers, priority=priority)
            for future, index in zip(futures, some, strict=True):
                call.running[future] = index
                call.allowed |= {future: workers} if workers else {}
                future.add_done_callback(call.finished.put)

    def _resend_stuck(self, call: _Call[T]) -> None:
        if (now := time.monotonic()) - max(call.quiet_since, call.checked) > _STALL_SECONDS:
            call.checked = now
            waiting, present = call.running.keys() - call.replaced, set(self._client.nthreads())
            stuck = self._stuck(waiting, now - call.quiet_since)
            # Dask keeps a job for the workers that it was given to, even when they are all gone.
            stuck += [
                f for f in waiting & call.allowed.keys() if present.isdisjoint(call.allowed[f])
            ]
            call.replaced.update(stuck)
            if again := {call.running[future] for future in stuck} - call.results.keys():
                self._submit(call, sorted(again), again=True)
                call.quiet_since = now

    def _order(self, job: Job[T], again: bool) -> Order:
        """Sends a module's files until every worker holds them, since a cache miss costs more."""
        files, holders = None, self._holders[job.module]
        if again or not holders or not holders >= self._workers:
            files = _read(job.module)
            job.module.require_unchanged()
            self._digests[job.module] = hashlib.sha256(pickle.dumps(files)).hexdigest()
        digest, ours = self._digests[job.module], release.digest()
        return Order(
            pickle.dumps(job), self._modules, digest, files, self._clang, ours, self._timeout
        )

    def _answers(self, futures: list[Any]) -> list[Any]:
        """Fetches the results together, or one by one if any has failed. A lost result is None."""
        if all(future.status == 'finished' for future in futures):
            together = functools.partial(self._client.gather, futures, asynchronous=True)
            with contextlib.suppress(*_LOSSES):
                return list(self._client.sync(together, callback_timeout=_FETCH_SECONDS))
        return [self._answer(future) for future in futures]

    def _answer(self, future: Any) -> Any:
        try:
            return future.result(timeout=_FETCH_SECONDS)
        except _LOSSES:
            return None
        except (ImportError, OSError) as error:
            raise Error(
                f'a Dask worker failed ({error}); give it that package, compiler-opt and disk'
            ) from None

    def _note_refusal(self, answer: Any) -> None:
        if isinstance(answer, Refusal) and answer.address not in self._refused:
            self._refused[answer.address] = answer.reason
            self._warn(answer.reason)

    def _stuck(self, running: Iterable[Any], silence: float) -> list[Any]:
        """The futures of workers whose heartbeat lags, or of all after a very long silence.

        A short silence proves nothing: the longest jobs go first, and all at once.
        """
        workers = self._client.scheduler_info(n_workers=-1)['workers']
        if not workers and not self._deserted:
            self._warn('the cluster has no workers; waiting for `dask worker`')
        self._deserted = not workers
        newest = max((each['last_seen'] for each in workers.values()), default=0)
        overdue = silence > max(self._timeout, 3 * self._slowest)
        futures, stuck = {future.key: future for future in running}, []
        for worker, keys in self._client.processing().items():
            lag = newest - workers.get(worker, {}).get('last_seen', newest)
            ours = [futures[key] for key in keys if key in futures]
            if ours and (overdue or lag > _STALL_SECONDS):
                self._stalled[worker] = ours[0]
                stuck += ours
        return stuck

    def _usable(self) -> list[str] | None:
        """The workers to use, or None for any."""
        self._stalled = {worker: task for worker, task in self._stalled.items() if not task.done()}
        if not (self._refused or self._stalled):
            return None
        present = set(self._client.nthreads())
        self._refused = {worker: why for worker, why in self._refused.items() if worker in present}
        if present and present <= self._refused.keys():
            reason = self._refused[min(present)]
            raise InputError(f'{reason}; give the workers the same clang and the same compiler-opt')
        accepted = present - self._refused.keys()
        return sorted(accepted - self._stalled.keys() or accepted) or None

    def close(self) -> None:
        """The scheduler cancels a client's tasks when it leaves, and each then ends its clang."""
        with contextlib.suppress(OSError, distributed.TimeoutError):
            self._client.close(timeout=2)
