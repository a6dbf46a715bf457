"""A local worker: runs the jobs that come over a socket, and ends when its parent does."""

import contextlib
import os
import sys
import threading
from multiprocessing.connection import Connection

from compiler_opt.errors import Error


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def main(descriptor: int, clang: str, timeout: float) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with Connection(descriptor) as parent, contextlib.suppress(EOFError, OSError):
        while True:
            job = parent.recv()
            try:
                answer = job.run(clang, timeout)
            except (Error, OSError) as error:
                answer = error
            parent.send(answer)


if __name__ == '__main__':
    main(int(sys.argv[1]), sys.argv[2], float(sys.argv[3]))
