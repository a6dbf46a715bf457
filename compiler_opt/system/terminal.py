"""What people see: a progress bar on a terminal, and plain lines anywhere else."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TextIO

_SECONDS_BETWEEN_LINES = 10
_CONTROLS = {c: repr(chr(c))[1:-1] for c in (*range(9), *range(11, 32), *range(127, 160))}


def _print(text: str, stream: TextIO) -> None:
    """Shows control characters as text. A reader that has gone away does not stop the work."""
    try:
        print(text.translate(_CONTROLS), file=stream, flush=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def say(*lines: str) -> None:
    _print('\n'.join(lines), sys.stdout)


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    """The rows as lines, in columns that are as wide as their widest cell."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ['  '.join(map(str.ljust, row, widths)).rstrip() for row in rows]


def complain(kind: str, message: str) -> None:
    _print(f'{kind}: {" ".join(message.splitlines())}', sys.stderr)


class Terminal:
    """Shows one bar at a time, on stderr."""

    def __init__(self) -> None:
        self._interactive = bool(sys.stderr and sys.stderr.isatty())
        self._bar: Any = None
        self._last_line = time.monotonic()
        self._held: list[str] | None = None
        self._warned: set[str] = set()

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Shows no progress, and keeps warnings for later: TensorFlow's import diverts stderr."""
        messages = self._held = []
        try:
            yield
        finally:
            self._held = None
            for message in messages:
                self.warn(message)

    def warn(self, message: str) -> None:
        if (held := self._held) is not None:
            held.append(message)
            return
        self.clear()
        complain('warning', message)

    def warn_once(self, message: str) -> None:
        """Once for each kind of message, whatever its numbers and names."""
        if (kind := message[:20]) not in self._warned:
            self._warned.add(kind)
            self.warn(message)

    def progress(self, share: float, text: str, milestone: bool = False) -> None:
        """Without a terminal, it prints a line at a milestone or after some seconds."""
        if self._held is not None:
            return
        if self._interactive:
            with contextlib.suppress(OSError):  # The terminal may have been closed.
                bar = self._bar = self._bar or _start_bar()
                bar.update(bar.task_ids[0], completed=share, description=text, refresh=True)
        elif milestone or time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            _print(f'[{share:4.0%}] {text}', sys.stderr)

    @contextlib.contextmanager
    def counting(self, title: str | None, total: int) -> Iterator[Callable[[], None]]:
        """Yields the function to call as each of `total` things is done. No title, no bar."""
        if title is None:
            yield lambda: None
            return
        done, start = 0, time.monotonic()

        def advance() -> None:
            nonlocal done
            done += 1
            left = (time.monotonic() - start) * (total - done) / done
            self.progress(done / total, f'{title}: {done} of {total}, {left:.0f}s left')

        try:
            yield advance
        finally:
            self.clear()

    def clear(self) -> None:
        if self._bar is not None:
            with contextlib.suppress(OSError):
                self._bar.stop()
            self._bar = None


def _start_bar() -> Any:
    from rich import console, progress

    bar = progress.Progress(
        progress.BarColumn(bar_width=14),
        progress.TaskProgressColumn(),
        progress.TextColumn('{task.description}', markup=False),
        console=console.Console(stderr=True),
        transient=True,
        auto_refresh=False,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    bar.add_task('', total=1)
    bar.start()
    return bar
