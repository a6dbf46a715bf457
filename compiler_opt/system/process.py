"""Runs tools with a time limit, and so that they cannot outlive this process.

A clang that is waiting on the channel spins for ever if we die. So every tool runs in the process
group of a guard, a tiny process that kills its group when our end of its pipe closes, even after a
SIGKILL.

SIGTERM comes first, so that clang removes its half-written object. A child of the guard leaves the
group to send it, and to see when the group is empty.
"""

import contextlib
import functools
import math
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
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

from compiler_opt.errors import CompileError
from compiler_opt.system import interrupts

_GUARD = """
import os, sys
os.read(0, 1)
import shutil, time
group = os.getpid()
if os.fork():
    os.read(os.pipe()[0], 1)
os.setsid()
try:
    os.killpg(group, 15)
    for _ in range(100):
        time.sleep(0.02)
        os.killpg(group, 0)
    os.killpg(group, 9)
finally:
    shutil.rmtree(sys.argv[1], ignore_errors=True)
"""
_CHUNK = 1 << 16  # The capacity of a pipe on Linux.
_CANCEL_CHECK_SECONDS, _EXIT_CHECK_SECONDS = 0.25, 0.001
_LONGEST_GAP = 0.5  # Seconds. A longer gap means that we were suspended, so it is not counted.
_thread = threading.local()


class Outcome(NamedTuple):
    """A tool's exit status and the start of its output."""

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


class _Guard:
    """The process that kills a thread's tools, and removes its scratch folder, when we are gone."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix='compiler-opt-'))
        self.process = subprocess.Popen(
            [sys.executable, '-I', '-S', '-c', _GUARD, str(self.folder)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            **_in_group(0),
        )
        self.dismiss = weakref.finalize(self, _dismiss, self.process, self.folder)


def _dismiss(process: 'subprocess.Popen[bytes]', folder: Path) -> None:
    if process.returncode is None:
        os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    shutil.rmtree(folder, ignore_errors=True)


def _guard() -> _Guard:
    guard: _Guard | None = getattr(_thread, 'guard', None)
    if guard is None or guard.process.poll() is not None:
        guard = _thread.guard = _Guard()
    return guard


def scratch() -> 'tempfile.TemporaryDirectory[str]':
    """A temporary folder that goes away however this process ends."""
    return tempfile.TemporaryDirectory(dir=_guard().folder, ignore_cleanup_errors=True)


_lasting_guard = functools.cache(_Guard)  # This guard runs no tool, so no timeout ends it.


class LastingScratch:
    """A temporary folder that lives as long as this object, also after a tool has timed out."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(dir=_lasting_guard().folder))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


def stop_tools_with_us() -> None:
    """Has Ctrl-Z stop this thread's tools too. They are not in the terminal's process group."""

    def stop(number: int, _frame: object) -> None:
        group = _guard().process.pid
        os.killpg(group, signal.SIGSTOP)
        os.kill(os.getpid(), signal.SIGSTOP)
        os.killpg(group, signal.SIGCONT)

    if signal.getsignal(signal.SIGTSTP) == signal.SIG_DFL:
        signal.signal(signal.SIGTSTP, stop)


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
    environment: Mapping[str, str] | None = None,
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
            env=environment,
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
    output, patience = bytearray(), _CANCEL_CHECK_SECONDS
    last_check = time.monotonic()
    deadline, next_check = last_check + timeout, 0.0
    try:
        while True:
            now = time.monotonic()
            if now > next_check:
                deadline += max(0, now - last_check - _LONGEST_GAP)
                last_check = now
                if now > deadline:
                    raise subprocess.TimeoutExpired(command, timeout)
                if cancelled and cancelled():
                    raise CompileError('cancelled')
                next_check = now + _CANCEL_CHECK_SECONDS
            for descriptor, _ in poll.poll(patience * 1000):
                if descriptor != ours:
                    readers[descriptor]()
                elif chunk := os.read(ours, _CHUNK):
                    output += chunk[: keep_output - len(output)]
                # A wrapper script may close its output while its compiler still asks questions.
                elif readers:
                    poll.unregister(ours)
                    patience = _EXIT_CHECK_SECONDS
                else:
                    return Outcome(_wait(child, deadline), bytes(output))
            if patience == _EXIT_CHECK_SECONDS and child.poll() is not None:
                for descriptor, _ in poll.poll(0):
                    readers[descriptor]()
                return Outcome(child.returncode, bytes(output))
    except subprocess.TimeoutExpired:
        raise CompileError(f'timed out after {timeout:g} s') from None
    finally:
        os.close(ours)
        if child.returncode is None:
            child.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(_CANCEL_CHECK_SECONDS)
            guard.dismiss()
            child.kill()
            child.wait()


def run_alone(
    command: Sequence[str],
    timeout: float,
    stdout: IO[bytes] | None = None,
    environment: Mapping[str, str] | None = None,
) -> tuple[Outcome, float]:
    """Runs a user's command, and returns its outcome and its seconds.

    The command is over when its own process is. What it leaves in the background is then ended, or
    the next run could talk to a server that still runs this one's program.
    """
    guard = _Guard()
    with contextlib.ExitStack() as stack:
        stack.callback(guard.dismiss)
        output = stack.enter_context(tempfile.TemporaryFile(dir=guard.folder))
        began, ended = time.monotonic(), list[float]()
        try:
            child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=stdout or output,
                stderr=output,
                env=environment,
                **_in_group(guard.process.pid),
            )
        except (OSError, ValueError) as error:
            raise CompileError(f'cannot run {command[0]}: {error}') from None
        stack.callback(child.kill)
        waiter = threading.Thread(target=_note_end, args=(child, ended), daemon=True)
        waiter.start()
        for _ in range(math.ceil(timeout / _CANCEL_CHECK_SECONDS)):  # A pause is not counted.
            waiter.join(_CANCEL_CHECK_SECONDS)
            interrupts.check()
            if ended:
                output.seek(0)
                return Outcome(child.returncode, output.read(_CHUNK)), ended[0] - began
    raise CompileError(f'timed out after {timeout:g} s')


def _note_end(child: 'subprocess.Popen[bytes]', ended: list[float]) -> None:
    child.wait()
    ended.append(time.monotonic())


def _wait(child: 'subprocess.Popen[bytes]', deadline: float) -> int:
    """Like `Popen.wait` with a time-out, whose doubling sleeps would idle a core."""
    while (status := child.poll()) is None:
        if time.monotonic() > deadline:
            raise subprocess.TimeoutExpired(child.args, 0)
        time.sleep(0.0001)
    return status


def quoted(words: Iterable[object]) -> str:
    """The words as LLVM's tools read them from a response file."""
    escaped = (str(word).replace('\\', '\\\\').replace('"', '\\"') for word in words)
    return ''.join(f'"{word}"\n' for word in escaped)


def response_file(path: Path, words: Iterable[object]) -> str:
    """Writes the words, and returns the argument that stands for them."""
    path.write_bytes(os.fsencode(quoted(words)))
    return f'@{path}'
