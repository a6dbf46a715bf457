"""Ctrl-C, SIGTERM and SIGHUP.

Every write is atomic, so by default a signal ends the process at once. Inside
`deferred()` the first signal only makes `check()` raise, so that the work can be wound up.
An exception raised by the handler itself would not do: TensorFlow swallows or wraps those.
"""

import contextlib
import os
import shlex
import signal
from collections.abc import Iterator, Sequence

_deferring = False
_received: int | None = None
_parting_words = 'Interrupted.'
_whole_command: Sequence[str] = ()
_stderr = 2


class Interrupted(BaseException):
    """A signal has asked the work to stop."""

    def __init__(self, signal_number: int) -> None:
        self.exit_status = 128 + signal_number


def install() -> None:
    global _stderr
    with contextlib.suppress(OSError):
        _stderr = os.dup(2)  # Descriptor 2 is diverted while TensorFlow loads.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _handle)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As under nohup.
        signal.signal(signal.SIGHUP, _handle)


def undiverted_stderr() -> int | None:
    """The real stderr, for a child process. None means that the child can inherit ours."""
    return None if _stderr == 2 else _stderr


def say_on_exit(words: str) -> None:
    global _parting_words
    _parting_words = words


def to_go_on(command: Sequence[str]) -> str:
    return f'To go on: {shlex.join(_whole_command or command)}'


@contextlib.contextmanager
def steps_of(command: Sequence[str]) -> Iterator[None]:
    """Marks runs as steps of a larger command, which is then the one to repeat after Ctrl-C."""
    global _whole_command
    _whole_command = command
    say_on_exit(f'Interrupted. {to_go_on(command)}')
    try:
        yield
    finally:
        _whole_command = ()


def _handle(number: int, _frame: object) -> None:
    global _received
    # A second signal exits at once, except SIGHUP, which a closing terminal sends repeatedly.
    if _deferring and (_received is None or number == signal.SIGHUP):
        _received = _received or number
        return
    with contextlib.suppress(OSError):
        show_cursor = '\x1b[?25h' if os.isatty(_stderr) else ''
        os.write(_stderr, os.fsencode(f'{show_cursor}\n{_parting_words}\n'))
    os._exit(128 + number)


@contextlib.contextmanager
def deferred() -> Iterator[None]:
    global _deferring
    _deferring = True
    try:
        yield
    finally:
        _deferring = False


def check() -> None:
    if _received is not None:
        raise Interrupted(_received)
