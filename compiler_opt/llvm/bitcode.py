"""Reads the producer and the target from the start of an LLVM bitcode file."""

import re
from collections.abc import Iterator

MAGIC = b'BC\xc0\xde'
_ENTER_BLOCK, _DEFINE_ABBREVIATION, _PLAIN_RECORD = 1, 2, 3
_IDENTIFICATION, _MODULE, _TRIPLE = 13, 8, 2  # Two blocks, and a record of the second.
_CHAR6 = 'abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._'


class _Bits:
    """A cursor in LLVM's bitstream format. It reads zeros past the end."""

    def __init__(self, content: bytes) -> None:
        self._content, self.at = content, 32

    def fixed(self, width: int) -> int:
        (byte, shift), self.at = divmod(self.at, 8), self.at + width
        return int.from_bytes(self._content[byte : byte + 8], 'little') >> shift & (1 << width) - 1

    def variable(self, width: int) -> int:
        value = 0
        for shift in range(0, 64, width - 1):
            more, chunk = divmod(self.fixed(width), 1 << width - 1)
            value |= chunk << shift
            if not more:
                break
        return value

    def count(self) -> range:
        return range(min(self.variable(6), 1 << 16))

    def block(self) -> tuple[int, int, int]:
        """Enters a block. Returns its id, the width of its abbreviations, and where it ends."""
        kind, width = self.variable(8), self.variable(4)
        self.at += -self.at % 32
        length = 32 * self.fixed(32)
        return kind, min(width, 32), self.at + length

    def enter(self, wanted: int) -> int:
        """Goes into a top-level block, and returns the width of its abbreviations, or else 0."""
        while self.fixed(2) == _ENTER_BLOCK:
            kind, width, end = self.block()
            if kind == wanted:
                return width
            self.at = end
        return 0

    def record(self) -> tuple[int, str]:
        return self.variable(6), ''.join(chr(self.variable(6) % 128) for _ in self.count())

    def records(self, width: int) -> Iterator[tuple[int, str]]:
        """Those of this block, up to its first abbreviation."""
        while (kind := self.fixed(width)) in (_ENTER_BLOCK, _PLAIN_RECORD):
            if kind == _ENTER_BLOCK:
                self.at = self.block()[2]
            else:
                yield self.record()


def llvm_version(content: bytes) -> str:
    """Such as `22.1.2`. It is empty if the file does not say."""
    bits = _Bits(content)
    if bits.fixed(width := bits.enter(_IDENTIFICATION)) != _DEFINE_ABBREVIATION:
        return ''
    bits.at += 22  # Skip LLVM's one fixed abbreviation, an array of six-bit characters.
    if bits.fixed(width) == _PLAIN_RECORD:
        producer = bits.record()[1]
    else:
        producer = ''.join(_CHAR6[bits.fixed(6)] for _ in bits.count())
    return found[1] if (found := re.match(r'LLVM(\d[\d.]*)', producer)) else ''


def triple(content: bytes) -> str:
    bits = _Bits(content)
    return next((text for code, text in bits.records(bits.enter(_MODULE)) if code == _TRIPLE), '')
