"""What a Dask worker is sent, what it does with it, and what it answers."""

import contextlib
import dataclasses
import functools
import os
import pickle
import tempfile
import threading
from pathlib import Path
from typing import Any, NamedTuple

import distributed

from compiler_opt.errors import InputError
from compiler_opt.execution import release
from compiler_opt.execution.jobs import Job
from compiler_opt.llvm import toolchain
from compiler_opt.system import user_modules

MISS = 'miss'
_INSTALLING = threading.Lock()


class Order(NamedTuple):
    """A job for a worker.

    It is pickled beforehand, since Dask would otherwise traverse every field.
    """

    job: bytes  # Pickled by itself, since it may need `modules`.
    modules: dict[str, bytes]  # See `user_modules.sources`.
    digest: str
    files: dict[str, bytes] | None
    clang: toolchain.Toolchain
    release: str
    timeout: float


class Done(NamedTuple):
    """A worker's answer to a job that it ran."""

    address: str
    result: bytes  # Pickled.


class Refusal(NamedTuple):
    """A worker's answer when its compiler or release is not the trainer's."""

    address: str
    reason: str


@functools.cache
def _own_clang(trainers: str) -> toolchain.Toolchain:
    same_place = toolchain.CLANG_VARIABLE not in os.environ and os.path.exists(trainers)
    return toolchain.find(trainers if same_place else None)


@functools.lru_cache(1)
def _install(files: tuple[tuple[str, bytes], ...], directory: str) -> None:
    if files:
        user_modules.install(dict(files), Path(tempfile.mkdtemp(dir=directory)))


def work(pickled: bytes) -> Done | Refusal | str:
    """Runs an `Order`. The worker keeps each module under its hash for as long as it lives."""
    order: Order = pickle.loads(pickled)
    worker = distributed.get_worker()
    try:
        own = _own_clang(order.clang.clang)
        mine, wanted = (
            f'"{clang.version}" and compiler-opt sources {digest}'
            for clang, digest in ((own, release.digest()), (order.clang, order.release))
        )
        if mine != wanted:
            raise InputError(f'it has {mine}, and the trainer has {wanted}')
    except InputError as error:
        return Refusal(worker.address, f'the worker {worker.name} is refused: {error}')
    folder = Path(worker.local_directory, 'compiler-opt', order.digest)
    if not folder.exists():
        if order.files is None:
            return MISS
        folder.parent.mkdir(exist_ok=True)
        partial = Path(tempfile.mkdtemp(dir=folder.parent))
        for suffix, content in order.files.items():
            (partial / f'module{suffix}').write_bytes(content)
        with contextlib.suppress(OSError):  # Another thread was first.
            partial.rename(folder)
    with _INSTALLING:
        _install(tuple(order.modules.items()), worker.local_directory)
        job: Job[Any] = pickle.loads(order.job)
    local = dataclasses.replace(job.module, root=str(folder), name='module')
    task = worker.state.tasks.get(worker.get_current_task())
    result = dataclasses.replace(job, module=local).run(
        own.clang, order.timeout, cancelled=lambda: task is None or task.state == 'cancelled'
    )
    return Done(worker.address, pickle.dumps(result))
