"""Tells apart the compiles of one clang process, which share a channel and their files' names."""

from collections.abc import Sequence
from pathlib import Path

from compiler_opt.errors import CompileError
from compiler_opt.llvm.channel import Header, Responder

_OUT_OF_STEP = 'the compiler did not take its inputs in turn'


class Turns:
    """An advisor that hands each compile to the next of several, and sets its files aside.

    A compile sends its header before its first question, and then waits. By then it has opened
    its remarks, and the object is still that of the compile before it.
    """

    def __init__(self, advisors: Sequence[Responder], object_file: Path, remarks: Path) -> None:
        self._waiting = list(advisors)
        self._object_file, self._remarks = object_file, remarks
        self._objects: list[bytes] = []
        self._set_aside: list[Path] = []

    def begin(self, header: Header) -> None:
        try:
            self._advisor = self._waiting.pop(0)
            if turn := len(self._set_aside):
                self._objects.append(self._object_file.read_bytes())
            self._set_aside.append(self._remarks.rename(f'{self._remarks}.{turn}'))
        except (IndexError, FileNotFoundError):
            raise CompileError(_OUT_OF_STEP) from None
        self._advisor.begin(header)

    def advise(self, record: bytes, context: str) -> bytes:
        return self._advisor.advise(record, context)

    def outputs(self) -> list[tuple[bytes, bytes]]:
        """Each compile's object and remarks, once the process has ended."""
        if self._waiting:
            raise CompileError(_OUT_OF_STEP)
        objects = [*self._objects, self._object_file.read_bytes()]
        return list(zip(objects, map(Path.read_bytes, self._set_aside), strict=True))
