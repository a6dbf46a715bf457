"""Takes times and memory."""

import contextlib
import statistics
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence

import psutil


def seconds(work: Callable[[], object]) -> float:
    began = time.monotonic()
    work()
    return time.monotonic() - began


def running(command: Sequence[object]) -> Callable[[], object]:
    return lambda: subprocess.run(list(map(str, command)), check=True, capture_output=True)


def side_by_side(works: Sequence[Callable[[], object]], repeats: int) -> list[float]:
    """Each one's median seconds. They take turns, as a machine's speed drifts."""
    rounds = [[seconds(work) for work in works] for _ in range(repeats)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


@contextlib.contextmanager
def peak_memory(pid: int | None = None) -> Iterator[dict[str, float]]:
    """The largest resident megabytes of a process, and of any one of its workers."""
    parent, done, peaks = psutil.Process(pid), threading.Event(), {'parent': 0.0, 'worker': 0.0}

    def watch() -> None:
        while not done.wait(0.25):
            with contextlib.suppress(psutil.Error):
                workers = [c for c in parent.children() if 'execution.worker' in str(c.cmdline())]
                for kind, each in [('parent', parent), *(('worker', w) for w in workers)]:
                    peaks[kind] = max(peaks[kind], each.memory_info().rss / 2**20)

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield peaks
    finally:
        done.set()
        thread.join()
