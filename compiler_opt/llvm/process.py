"""Runs tools with a time limit, and so that they cannot outlive this process.

A clang whose host has died spins for ever. So every tool runs in the process group of a guard,
a tiny process that kills its group when our end of its pipe closes, even after a SIGKILL.
"""

import functools
import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

from compiler_opt.errors import CompileError

_GUARD = """
import os, sys
os.read(0, 1)
import shutil
shutil.rmtree(sys.argv[1], ignore_errors=True)
os.killpg(0, 9)
"""
_CHUNK = 1 << 16
_CANCEL_CHECK_SECONDS = 0.25
_thread = threading.local()


class Outcome(NamedTuple):
    status: int
    output: bytes

    def problem(self) -> str:
        """The status and the most telling line of the output."""
        lines = [line.strip() for line in self.output.decode(errors='replace').splitlines()]
        lines = [line for line in lines if line]
        telling = [line for line in lines if 'error' in line.lower() or 'Running pass' in line]
        how = f'exit status {self.status}'
        if self.status < 0:
            how = f'crashed ({signal.strsignal(-self.status)})'
        return ': '.join([how, *(telling or lines)[:1]])[:300]


def _in_group(group: int) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        return {'process_group': group}  # Unlike preexec_fn, this keeps the fast vfork.
    return {'preexec_fn': functools.partial(os.setpgid, 0, group)}


class _Forked:
    """A guard that is a copy of this process, with as much of `Popen` as is needed."""

    def __init__(self, folder: Path) -> None:
        self.returncode: int | None = None
        watched, self._lifeline = os.pipe()
        self.pid = os.fork()
        if not self.pid:
            try:
                os.setpgid(0, 0)
                os.dup2(watched, 0)
                os.closerange(1, max(map(int, os.listdir('/proc/self/fd'))) + 1)
                os.read(0, 1)
                shutil.rmtree(folder, ignore_errors=True)
                os.killpg(0, signal.SIGKILL)
            finally:
                os._exit(1)
        os.close(watched)
        os.setpgid(self.pid, self.pid)  # A tool may join the group before the copy has run.

    def _reap(self, options: int) -> int | None:
        try:
            if self.returncode is None and os.waitpid(self.pid, options)[0]:
                self.returncode = 1
        except ChildProcessError:  # Our parent left SIGCHLD ignored.
            self.returncode = 1
        return self.returncode

    def poll(self) -> int | None:
        return self._reap(os.WNOHANG)

    def communicate(self) -> None:
        os.close(self._lifeline)
        self._reap(0)


def _spawned(folder: Path) -> 'subprocess.Popen[bytes]':
    return subprocess.Popen(
        [sys.executable, '-I', '-S', '-c', _GUARD, str(folder)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        **_in_group(0),
    )


def _dismiss(process: 'subprocess.Popen[bytes] | _Forked', folder: Path) -> None:
    if process.returncode is None:
        os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    shutil.rmtree(folder, ignore_errors=True)


class _Guard:
    def __init__(self, forked: bool = False) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix='compiler-opt-'))
        self.process: subprocess.Popen[bytes] | _Forked
        self.process = _Forked(self.folder) if forked else _spawned(self.folder)
        self.dismiss = weakref.finalize(self, _dismiss, self.process, self.folder)


def fork_guard() -> None:
    """Makes the guard now. In a small process with one thread, a copy is cheaper than a Python."""
    if os.path.isdir('/proc/self/fd'):
        _thread.guard = _Guard(forked=True)


def _guard() -> _Guard:
    guard: _Guard | None = getattr(_thread, 'guard', None)
    if guard is None or guard.process.poll() is not None:
        guard = _thread.guard = _Guard()
    return guard


def scratch() -> 'tempfile.TemporaryDirectory[str]':
    """A temporary folder that goes away however this process ends."""
    return tempfile.TemporaryDirectory(dir=_guard().folder, ignore_cleanup_errors=True)


def run(
    command: Sequence[str],
    timeout: float,
    *,
    cwd: str | None = None,
    readers: Mapping[int, Callable[[], None]] | None = None,
    stdout: IO[bytes] | None = None,
    keep_output: int = _CHUNK,
    cancelled: Callable[[], bool] | None = None,
    pass_fds: Sequence[int] = (),
) -> Outcome:
    """Runs a command, calling `readers[descriptor]` whenever that descriptor has data.

    The outcome holds the first `keep_output` bytes of stderr, and of stdout if that goes nowhere
    else. After a time-out the thread's scratch folders are gone.
    """
    guard = _guard()
    readers = readers or {}
    ours, theirs = os.pipe()
    try:
        child = subprocess.Popen(
            command,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=stdout or theirs,
            stderr=theirs,
            pass_fds=pass_fds,
            **_in_group(guard.process.pid),
        )
    except (OSError, ValueError) as error:
        os.close(ours)
        raise CompileError(f'cannot run {command[0]}: {error}') from None
    finally:
        os.close(theirs)

    poll = select.poll()
    for descriptor in [ours, *readers]:
        poll.register(descriptor, select.POLLIN)
    output = bytearray()
    deadline = time.monotonic() + timeout
    next_check = 0.0
    try:
        while True:
            now = time.monotonic()
            if now > next_check:
                if now > deadline:
                    raise subprocess.TimeoutExpired(command, timeout)
                if cancelled and cancelled():
                    raise CompileError('cancelled')
                next_check = now + _CANCEL_CHECK_SECONDS
            for descriptor, _ in poll.poll(_CANCEL_CHECK_SECONDS * 1000):
                if descriptor != ours:
                    readers[descriptor]()
                elif chunk := os.read(ours, _CHUNK):
                    output += chunk[: keep_output - len(output)]
                else:
                    return Outcome(_wait(child, deadline), bytes(output))
    except subprocess.TimeoutExpired:
        raise CompileError(f'timed out after {timeout:g} s') from None
    finally:
        os.close(ours)
        if child.returncode is None:
            guard.dismiss()
            child.kill()
            child.wait()


def _wait(child: 'subprocess.Popen[bytes]', deadline: float) -> int:
    """Like `Popen.wait` with a time-out, whose doubling sleeps would idle a core."""
    while (status := child.poll()) is None:
        if time.monotonic() > deadline:
            raise subprocess.TimeoutExpired(child.args, 0)
        time.sleep(0.0001)
    return status
