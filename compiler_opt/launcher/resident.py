"""Lets a finished launcher answer for the next ones, which then need not import NumPy.

A resident serves one launcher at a time and keeps nothing between them. It only answers: the
launcher still starts the compiler. If anything goes wrong with it, the launcher answers itself.
"""

import contextlib
import gc
import json
import os
import select
import signal
import socket
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from compiler_opt import __version__
from compiler_opt.errors import CompileError
from compiler_opt.launcher.advice import PolicyFlags, Readers, Request, Source

_REPLY_SECONDS = 10
_MAX_MESSAGE_BYTES = 1 << 16


class Lost(Exception):
    """The resident has gone, or has met a fault."""


def _meeting_place() -> tuple[str, str]:
    """A folder of the user's, and a prefix for those that run this code and see these files."""
    root = os.stat('/')
    kin = [__version__, __file__, sys.executable, os.readlink('/proc/self/ns/mnt'), root.st_ino]
    folder = os.path.join(tempfile.gettempdir(), f'compiler-opt-launchers-{os.geteuid()}')
    return folder, f'{zlib.crc32(ascii(kin).encode()):08x}-'


@contextlib.contextmanager
def _private(folder: str) -> Iterator[str]:
    """Yields a name for it that is short enough for a socket, unless others can use it."""
    descriptor = os.open(folder, os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        status = os.fstat(descriptor)
        if status.st_uid != os.geteuid() or status.st_mode & 0o077:
            raise PermissionError(f'others can use {folder}')
        yield f'/proc/self/fd/{descriptor}'
    finally:
        os.close(descriptor)


def _socket() -> socket.socket:
    return socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)


def _receive(connection: socket.socket) -> Any:
    connection.settimeout(_REPLY_SECONDS)
    return json.loads(connection.recv(_MAX_MESSAGE_BYTES))


class Resident:
    """The launcher's end."""

    def __init__(self, connection: socket.socket, places: Sequence[Path]) -> None:
        self._connection, self._places = connection, places

    def _ask(self, message: object) -> Any:
        try:
            self._connection.send(json.dumps(message).encode())
            return _receive(self._connection)
        except (OSError, ValueError):
            raise Lost from None

    @contextlib.contextmanager
    def answering(self, request: Request) -> Iterator[tuple[PolicyFlags, Readers]]:
        def hung_up() -> None:
            raise Lost

        with self._connection:
            flags = PolicyFlags(*self._ask([list(map(str, self._places)), request]))
            try:
                yield flags, {self._connection.fileno(): hung_up}
            except CompileError:
                self._ask(None)  # If it has gone, the compiler is not to blame.
                raise


def _take(folder: str, name: str) -> socket.socket | None:
    """Only one launcher can rename a socket."""
    taken, connection = f'{folder}/.{name}', _socket()
    with contextlib.suppress(OSError):
        os.rename(f'{folder}/{name}', taken)
        try:
            connection.connect(taken)
            return connection
        finally:
            os.unlink(taken)
    connection.close()
    return None


def claim(places: Sequence[Path]) -> Resident | None:
    """An idle resident, if there is one."""
    with contextlib.suppress(OSError):
        place, prefix = _meeting_place()
        with _private(place) as folder:
            for name in os.listdir(folder):
                if name.startswith(prefix) and (connection := _take(folder, name)):
                    return Resident(connection, places)
    return None


def linger(seconds: float, load: Callable[[list[Path]], Source]) -> None:
    """Leaves a copy of this process behind, until nobody has needed it for `seconds`."""
    with contextlib.suppress(OSError):
        if os.fork():
            return
        try:
            _detach()
            while connection := _await_launcher(seconds):
                with connection:
                    _serve(connection, load)
        finally:
            os._exit(0)


def _detach() -> None:
    """A build waits for whoever holds its pipes."""
    os.setsid()
    os.chdir('/')
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)
    os.closerange(0, max(map(int, os.listdir('/proc/self/fd'))) + 1)
    for _ in range(3):
        os.open(os.devnull, os.O_RDWR)
    gc.freeze()  # Or an inherited object might close a descriptor that is now another's.
    gc.enable()


def _await_launcher(seconds: float) -> socket.socket | None:
    place, prefix = _meeting_place()
    os.makedirs(place, 0o700, exist_ok=True)
    with _private(place) as folder, _socket() as listener:
        path = f'{folder}/{prefix}{os.urandom(4).hex()}'
        listener.bind(path)
        listener.listen()
        listener.settimeout(seconds)
        with contextlib.suppress(TimeoutError):
            return listener.accept()[0]
        os.unlink(path)
    os.rmdir(place)  # It fails unless this is the last one.
    return None


def _serve(connection: socket.socket, load: Callable[[list[Path]], Source]) -> None:
    """Answers until the launcher hangs up, or asks whether all went well here."""
    places, request = _receive(connection)
    with load(list(map(Path, places))).answering(Request(*request)) as (flags, readers):
        connection.send(json.dumps(flags).encode())
        poll, launcher = select.poll(), connection.fileno()
        for descriptor in (launcher, *readers):
            poll.register(descriptor, select.POLLIN)
        while True:
            for descriptor, _ in poll.poll():
                if descriptor == launcher:
                    if connection.recv(_MAX_MESSAGE_BYTES):
                        connection.send(b'true')
                    return
                readers[descriptor]()
