"""LLVM's interactive channel: clang asks for each decision over two named pipes."""

import functools
import json
import math
import os
from typing import Any, NamedTuple, Protocol

from compiler_opt.errors import CompileError

MAX_LINE_BYTES = 1 << 20  # This and the next are limits of docs/limits.md.
MAX_RECORD_BYTES = 1 << 24

_DTYPES = {'float': '=f4', 'double': '=f8'} | {
    f'{sign}int{8 * size}_t': f'={sign or "i"}{size}' for sign in ('', 'u') for size in (1, 2, 4, 8)
}


class TensorSpec(NamedTuple):
    """The name, type and shape of a feature or of the advice."""

    name: str
    dtype: str
    shape: tuple[int, ...]

    @classmethod
    def from_json(cls, spec: dict[str, Any]) -> 'TensorSpec':
        return cls(spec['name'], _DTYPES[spec['type']], tuple(map(int, spec['shape'])))

    def to_json(self) -> dict[str, Any]:
        name = next(name for name, dtype in _DTYPES.items() if dtype == self.dtype)
        return {'name': self.name, 'port': 0, 'type': name, 'shape': list(self.shape)}

    @property
    def count(self) -> int:  # type: ignore[override]
        return math.prod(self.shape)

    @property
    def size(self) -> int:
        return self.count * int(self.dtype[2:])


class Header(NamedTuple):
    """What the compiler will send, and what it wants back."""

    features: tuple[TensorSpec, ...]
    advice: TensorSpec

    @classmethod
    def from_json(cls, header: dict[str, Any]) -> 'Header':
        features = tuple(map(TensorSpec.from_json, header['features']))
        return cls(features, TensorSpec.from_json(header['advice']))

    def to_json(self) -> dict[str, Any]:
        return {'features': [f.to_json() for f in self.features], 'advice': self.advice.to_json()}

    @property
    def names(self) -> list[str]:
        return [feature.name for feature in self.features]

    def without(self, name: str | None) -> 'Header':
        return Header(tuple(f for f in self.features if f.name != name), self.advice)


class Responder(Protocol):
    """Answers the questions of one compile."""

    def begin(self, header: Header) -> None:
        """Called before each module's first decision."""

    def advise(self, record: bytes, context: str) -> bytes:
        """Returns the raw advice for the raw feature tensors."""


@functools.lru_cache(4)
def _announced(line: bytes) -> Header | str:
    """Parses a header, which is the same in every compile, or a context line."""
    message = json.loads(line)
    return str(message['context']) if 'context' in message else Header.from_json(message)


class Reader:
    """Parses the compiler's bytes, however they are split, and collects the advisor's replies."""

    def __init__(self, advisor: Responder) -> None:
        self._advisor = advisor
        self._buffer = b''
        self._record_size: int | None = None
        self._context = ''

    @property
    def mid_message(self) -> bool:
        return bool(self._buffer)

    def feed(self, data: bytes) -> bytes:
        buffer = self._buffer + data
        replies = b''
        while start := buffer.find(b'\n') + 1:
            if not buffer.startswith(b'{"observation"'):
                self._announce(buffer[:start])
                buffer = buffer[start:]
                continue
            if self._record_size is None:
                raise CompileError('the compiler sent a decision before its header')
            end = start + self._record_size
            if len(buffer) <= end:
                break
            if buffer[end] != ord('\n'):
                raise CompileError('the compiler sent a record that does not match its header')
            replies += self._advisor.advise(buffer[start:end], self._context)
            buffer = buffer[end + 1 :]
        else:
            if len(buffer) > MAX_LINE_BYTES:
                raise CompileError('the compiler sent a line of over 1 MB on the channel')
        self._buffer = buffer
        return replies

    def _announce(self, line: bytes) -> None:
        try:
            header = _announced(line)
        except (ValueError, KeyError, TypeError, RecursionError):
            raise CompileError(f'the compiler sent {line[:60]!r} on the channel') from None
        if isinstance(header, str):
            self._context = header
            return
        self._record_size = sum(feature.size for feature in header.features)
        if not 0 <= self._record_size <= MAX_RECORD_BYTES:
            raise CompileError('the compiler announced records of over 16 MB')
        self._advisor.begin(header)


class Channel:
    """The pipes `base.in` and `base.out`.

    Both are opened for reading and writing: clang never opens them when it has nothing to ask,
    and a one-way open would then wait for ever.
    """

    def __init__(self, base: str, advisor: Responder) -> None:
        self.reader = Reader(advisor)
        os.mkfifo(f'{base}.in')
        os.mkfifo(f'{base}.out')
        self._replies = os.open(f'{base}.in', os.O_RDWR | os.O_NONBLOCK)
        self.questions = os.open(f'{base}.out', os.O_RDWR)

    def answer(self) -> None:
        """Handles the bytes that are waiting."""
        if replies := self.reader.feed(os.read(self.questions, 1 << 16)):
            try:
                os.write(self._replies, replies)
            except BlockingIOError:
                raise CompileError('the compiler does not read its replies') from None

    def close(self) -> None:
        os.close(self._replies)
        os.close(self.questions)
