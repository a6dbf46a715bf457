"""Keeps commands out of each other's way, with `flock`. A lock ends with its process."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path


def _is_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False


@contextlib.contextmanager
def held(
    path: Path, shared: bool = False, wait: bool = True, create: bool = False
) -> Iterator[None]:
    """Locks a file or a folder. Without `wait`, raises BlockingIOError if another has it."""
    mode = (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB)
    while True:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT if create else os.O_RDONLY, 0o666)
        try:
            try:
                fcntl.flock(descriptor, mode)
            except OSError as error:  # NFS cannot lock a folder exclusively.
                if create or isinstance(error, BlockingIOError):
                    raise
            if _is_at(descriptor, path):  # Its last holder may have replaced or removed it.
                yield
                return
        finally:
            os.close(descriptor)


@contextlib.contextmanager
def name(path: Path, wait: bool = True) -> Iterator[None]:
    """Locks a path that need not exist yet."""
    lock = path.with_name(f'.{path.name}.lock')
    with held(lock, wait=wait, create=True):
        try:
            yield
        finally:
            lock.unlink(missing_ok=True)
