"""Reads and rewrites static libraries in the `ar` format."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

MAGIC, THIN_MAGIC = b'!<arch>\n', b'!<thin>\n'
_HEADER = 60
_INDEXES, _LONG_NAMES = (b'/', b'/SYM64/'), b'//'


def members(content: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each header and its member, which is empty in a thin archive. lld needs no symbol index."""
    at, is_thin = len(MAGIC), content.startswith(THIN_MAGIC)
    while (header := content[at : at + _HEADER])[48:58].strip().isdigit():
        name, size = header[:16].strip(), int(header[48:58])
        size *= not is_thin or name in (*_INDEXES, _LONG_NAMES)
        if name not in _INDEXES:
            yield header, content[at + _HEADER : at + _HEADER + size]
        at += _HEADER + size + size % 2


def joined(parts: Iterable[tuple[bytes, bytes]]) -> bytes:
    return MAGIC + b''.join(
        b'%s%-10d`\n%s%s' % (header[:48], len(member), member, b'\n' * (len(member) % 2))
        for header, member in parts
    )


def mapped(content: bytes, change: Callable[[bytes], bytes]) -> bytes:
    """Applies `change` to each member of a library, or to the file itself if it is not one."""
    if content.startswith(MAGIC):
        return joined((header, change(member)) for header, member in members(content))
    return change(content)


def objects(content: bytes) -> list[bytes]:
    """A library's members, or the file itself if it is not one."""
    return [member for _, member in members(content)] if content.startswith(MAGIC) else [content]


def thickened(content: bytes, folder: Path) -> bytes:
    """An ordinary library with the members that a thin one in this folder points to."""
    parts, names = [], b''
    for header, member in members(content):
        if (name := header[:16].strip()) == _LONG_NAMES:
            names = member
        else:
            name = (
                names[int(name[1:].rstrip(b'/ ')) :].partition(b'/\n')[0]
                if name[:1] == b'/'
                else name[:-1]
            )
            member = (folder / name.decode(errors='surrogateescape')).read_bytes()
        parts.append((header, member))
    return joined(parts)
