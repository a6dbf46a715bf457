"""Runs jobs on a Dask cluster. Workers need clang and this package, but no shared disk.

A job's result depends on nothing but the job, so one may be run twice, or anywhere.
"""

import contextlib
import dataclasses
import functools
import hashlib
import logging
import os
import pickle
import queue
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import compiler_opt
from compiler_opt import interrupts
from compiler_opt.errors import Error, InputError
from compiler_opt.llvm import toolchain
from compiler_opt.llvm.corpus import Module
from compiler_opt.rollout.jobs import Job, Result, T, longest_first

try:
    import distributed
except ImportError:
    raise InputError('--scheduler needs Dask; install it with `pip install ".[dask]"`') from None

_CONNECT_SECONDS = 10
_LEAST_STALL_SECONDS = 10.0
_ATTEMPTS = 5
_MISS = 'miss'


class _Order(NamedTuple):
    """It is pickled before Dask sees it, or Dask would walk through every field."""

    job: Job[Any]
    digest: str
    files: dict[str, bytes] | None
    clang: toolchain.Toolchain
    release: str
    timeout: float


class _Refusal(NamedTuple):
    address: str
    reason: str


@functools.cache
def _own_clang(trainers: str) -> toolchain.Toolchain:
    same_place = toolchain.CLANG_VARIABLE not in os.environ and os.path.exists(trainers)
    return toolchain.find(trainers if same_place else None)


def _work(pickled: bytes) -> Any:
    """Runs on a worker, which keeps each module under its hash for as long as it lives."""
    order: _Order = pickle.loads(pickled)
    worker = distributed.get_worker()
    try:
        own = _own_clang(order.clang.clang)
        mine, wanted = (
            f'"{clang.version}" and compiler-opt {release}'
            for clang, release in ((own, compiler_opt.__version__), (order.clang, order.release))
        )
        if mine != wanted:
            raise InputError(f'it has {mine}, and the trainer has {wanted}')
    except InputError as error:
        return _Refusal(worker.address, f'the worker {worker.name} is refused: {error}')
    folder = Path(worker.local_directory, 'compiler-opt', order.digest)
    if not folder.exists():
        if order.files is None:
            return _MISS
        folder.parent.mkdir(exist_ok=True)
        partial = Path(tempfile.mkdtemp(dir=folder.parent))
        for suffix, content in order.files.items():
            (partial / f'module{suffix}').write_bytes(content)
        with contextlib.suppress(OSError):  # Another thread was first.
            partial.rename(folder)
    job = order.job
    local = dataclasses.replace(job.module, root=str(folder), name='module')
    task = worker.state.tasks.get(worker.get_current_task())
    return pickle.dumps(
        dataclasses.replace(job, module=local).run(
            own.clang, order.timeout, cancelled=lambda: task is None or task.state == 'cancelled'
        )
    )


def _read(module: Module) -> dict[str, bytes]:
    """A missing file is left for the compile to complain about."""
    paths = {suffix: module.path(suffix) for suffix in module.suffixes}
    return {suffix: path.read_bytes() for suffix, path in paths.items() if path.is_file()}


class ClusterExecutor:
    def __init__(
        self, address: str, clang: toolchain.Toolchain, timeout: float, warn: Callable[[str], None]
    ) -> None:
        self._clang, self._timeout, self._warn = clang, timeout, warn
        logging.getLogger('distributed').setLevel(logging.CRITICAL)
        warnings.filterwarnings('ignore', 'Sending large graph')  # Workers share no disk with us.
        try:
            self._client = distributed.Client(
                address, timeout=_CONNECT_SECONDS, set_as_default=False
            )
        except (OSError, ValueError, RuntimeError, TypeError) as error:
            raise InputError(
                f'no Dask scheduler answers at {address} ({error}); start one with `dask scheduler`'
            ) from None
        self._digests: dict[Module, str] = {}
        self._refused: dict[str, str] = {}
        self._stalled: dict[str, Any] = {}  # Worker: a task that it has to finish to be used again.
        self._slowest = 0.0

    def map(
        self, jobs: Sequence[Job[T]], on_result: Callable[[], None] | None = None
    ) -> list[Result[T]]:
        results: dict[int, Result[T]] = {}
        running: dict[Any, int] = {}
        finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        losses = [0] * len(jobs)

        def submit(indices: Sequence[int], with_files: bool = False) -> None:
            orders = [self._order(jobs[index], with_files) for index in indices]
            futures = self._client.map(
                _work, list(map(pickle.dumps, orders)), pure=False, workers=self._usable()
            )
            for future, index in zip(futures, indices, strict=True):
                running[future] = index
                future.add_done_callback(finished.put)

        submit(longest_first(jobs))
        quiet_since, patience = time.monotonic(), max(_LEAST_STALL_SECONDS, 3 * self._slowest)
        while len(results) < len(jobs):
            interrupts.check()
            if self._client.status != 'running':
                raise Error('the Dask scheduler is gone; start it again, then run the same command')
            try:
                future = finished.get(timeout=0.2)
            except queue.Empty:
                if time.monotonic() - quiet_since > patience:
                    self._note_stalls(running)
                    submit(sorted(set(running.values()) - results.keys()), with_files=True)
                    quiet_since, patience = time.monotonic(), 2 * patience
                continue
            index = running.pop(future)
            if index in results:
                continue
            answer = self._answer(future)
            if isinstance(answer, bytes):
                result = dataclasses.replace(pickle.loads(answer), module=jobs[index].module)
                results[index], quiet_since = result, time.monotonic()
                self._slowest = max(self._slowest, result.seconds)
                if on_result:
                    on_result()
                continue
            losses[index] += answer is None
            if losses[index] == _ATTEMPTS:
                raise Error(
                    f"the cluster keeps losing {jobs[index].module.name}; see its workers' logs"
                )
            submit([index], with_files=True)
        return [results[index] for index in range(len(jobs))]

    def _order(self, job: Job[T], with_files: bool) -> _Order:
        files = None
        if with_files or job.module not in self._digests:
            files = _read(job.module)
            self._digests[job.module] = hashlib.sha256(pickle.dumps(files)).hexdigest()
        digest, release = self._digests[job.module], compiler_opt.__version__
        return _Order(job, digest, files, self._clang, release, self._timeout)

    def _answer(self, future: Any) -> Any:
        """A pickled result; anything else means that the job has to be sent again."""
        try:
            answer = future.result(timeout=_LEAST_STALL_SECONDS)
        except (distributed.KilledWorker, distributed.CancelledError, distributed.TimeoutError):
            return None
        except (ImportError, OSError) as error:
            raise Error(f'a Dask worker failed ({error}); give it compiler-opt and disk') from None
        if isinstance(answer, _Refusal) and answer.address not in self._refused:
            self._refused[answer.address] = answer.reason
            self._warn(answer.reason)
        return answer

    def _note_stalls(self, running: dict[Any, int]) -> None:
        futures = {future.key: future for future in running}
        processing = self._client.processing()
        if not processing:
            self._warn('the cluster has no workers; waiting for `dask worker`')
        for worker, keys in processing.items():
            if ours := [futures[key] for key in keys if key in futures]:
                self._stalled[worker] = ours[0]

    def _usable(self) -> list[str] | None:
        """The workers to use, or None for any."""
        self._stalled = {worker: task for worker, task in self._stalled.items() if not task.done()}
        if not (self._refused or self._stalled):
            return None
        present = set(self._client.nthreads())
        if present and present <= self._refused.keys():
            reason = self._refused[min(present)]
            raise InputError(f'{reason}; give the workers the same clang and release')
        accepted = present - self._refused.keys()
        return sorted(accepted - self._stalled.keys() or accepted) or None

    def close(self) -> None:
        """The scheduler cancels a client's tasks when it leaves, and each then ends its clang."""
        with contextlib.suppress(OSError, distributed.TimeoutError):
            self._client.close(timeout=2)
