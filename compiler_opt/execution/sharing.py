"""Lets idle local workers take parts of a job, so that none waits long for the largest module.

The job's worker offers its parts, and then asks for them one by one. A part gives the same result
wherever it runs.
"""

import collections
import contextlib
import dataclasses
import functools
import pickle
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from compiler_opt.execution.compiler import Compiler
from compiler_opt.execution.jobs import Job, Result, T

NEXT = 'next'


class Offer(NamedTuple):
    """A job's parts. They stay pickled until another worker takes one."""

    pickled: bytes
    parts: int


def _part(compiler: Compiler, pickled: bytes, number: int) -> Any:
    return pickle.loads(pickled)[number](compiler)


@dataclasses.dataclass
class Owner:
    """The worker's side, for one job."""

    parent: Connection
    more_seconds: float = 0.0  # What others worked for it, less what it waited for them.
    parts: int = 0

    def __call__(self, compiler: Compiler, tasks: Sequence[Callable[[Compiler], T]]) -> list[T]:
        values: dict[int, Any] = {}
        message: object = Offer(pickle.dumps(tasks), len(tasks))
        while True:
            asked = time.monotonic()
            self.parent.send(message)
            answer = self.parent.recv()
            self.more_seconds -= time.monotonic() - asked
            if not isinstance(answer, int):
                break
            values[answer], message = tasks[answer](compiler), NEXT
        for number, result in answer.items():
            values[number] = result.value
            compiler.compiles += result.compiles
            self.more_seconds += result.seconds
        self.parts += len(tasks)
        return [values[number] for number in range(len(tasks))]


class Shared:
    """The executor's side, for one offer."""

    def __init__(self, job: Job[Any], offer: Offer, owner: Connection) -> None:
        self._job, self._pickled, self._owner = job, offer.pickled, owner
        self._left = collections.deque(range(offer.parts))
        self._results: dict[int, Result[Any]] = {}
        self._lent, self._asked, self._troubled = 0, False, False

    @property
    def spare(self) -> int:
        return 0 if self._troubled else len(self._left)

    def lend(self) -> tuple[int, Job[Any]]:
        self._lent += 1
        number = self._left.pop()
        task = functools.partial(_part, pickled=self._pickled, number=number)
        return number, dataclasses.replace(self._job, task=task)

    def take_back(self, number: int, result: Result[Any]) -> None:
        """A part that failed elsewhere is left to its owner, as are those after it."""
        self._lent -= 1
        if result.error is None:
            self._results[number] = result
        else:
            self._left.append(number)
            self._troubled = True
        self._answer()

    def ask(self) -> None:
        """The owner wants another part, or else the results of the others."""
        self._asked = True
        self._answer()

    def _answer(self) -> None:
        if self._asked and (self._left or not self._lent):
            self._asked = False
            with contextlib.suppress(OSError):  # A dead worker is noticed when we read from it.
                self._owner.send(self._left.popleft() if self._left else self._results)
