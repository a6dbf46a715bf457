"""Reads the tables of an ELF file. It runs after every compile, where pyelftools is too slow."""

import functools
import io
import struct
from collections.abc import Iterator
from typing import Literal, NamedTuple

from compiler_opt.errors import InputError

MAGIC = b'\x7fELF'
SHT_SYMTAB, SHT_RELA, SHT_NOBITS, SHT_REL, SHT_GROUP, SHT_SYMTAB_SHNDX = 2, 4, 8, 9, 17, 18
_PT_LOAD = 1
SHT_DYNAMIC, SHT_DYNSYM, SHT_CREL = 6, 11, 0x40000014
RELOCATIONS = (SHT_RELA, SHT_REL, SHT_CREL)
SHF_WRITE, SHF_ALLOC, SHF_EXECINSTR = 0x1, 0x2, 0x4
DT_NEEDED, DT_SONAME, DT_RPATH, DT_RUNPATH = 1, 14, 15, 29
_EM_MIPS, EM_ARM = 8, 40
_STT_FUNC, _STT_FILE, _SHN_LORESERVE, _SHN_XINDEX = 2, 4, 0xFF00, 0xFFFF


class Section(NamedTuple):
    """A section header."""

    name: str
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int

    @property
    def stored_bytes(self) -> int:
        """Its size if it is both loaded and stored in the file."""
        return self.size if self.flags & SHF_ALLOC and self.type != SHT_NOBITS else 0

    @property
    def is_code(self) -> bool:
        return bool(self.stored_bytes and self.flags & SHF_EXECINSTR)


class Segment(NamedTuple):
    """A loadable segment's program header."""

    offset: int
    address: int
    load_address: int
    stored_bytes: int


class Symbol(NamedTuple):
    """An entry of the symbol table."""

    name: str
    section: int  # 0 if it is in none.
    value: int
    size: int
    is_function: bool
    is_local: bool
    is_file: bool = False  # It names the source of the local symbols that follow it.
    is_weak: bool = False


class Elf:
    """An ELF file in memory."""

    def __init__(self, data: bytes) -> None:
        if data[:4] != MAGIC:
            raise InputError('not an ELF file; sizes can be measured for ELF targets only')
        self._data = data
        self._symbols: dict[int, list[Symbol]] = {}
        self._wide = data[4] == 2
        self._order = '<' if data[5] == 1 else '>'
        (self.machine,) = struct.unpack_from(f'{self._order}18xH', data)
        word = 'Q' if self._wide else 'I'
        header = struct.unpack_from(f'{self._order}24x{word * 3}8xH2xHH', data)
        self.entry, self._segments_at, table, self._segment_count, count, names = header
        self.sections: list[Section] = []
        if not table:  # They may have been stripped.
            return
        layout = struct.Struct(f'{self._order}II{word * 4}II{word * 2}')
        first = layout.unpack_from(data, table)
        count = count or first[5]
        rows = list(layout.iter_unpack(data[table : table + count * layout.size]))
        strings = rows[first[6] if names == _SHN_XINDEX else names][4]
        self.sections = [Section(self._string(strings + row[0]), *row[1:9]) for row in rows]

    @property
    def segments(self) -> list[Segment]:
        layout = struct.Struct(self._order + ('I4xQQQQ16x' if self._wide else 'IIIII12x'))
        table = self._data[self._segments_at :][: self._segment_count * layout.size]
        return [Segment(*rest) for kind, *rest in layout.iter_unpack(table) if kind == _PT_LOAD]

    def content(self, section: Section) -> bytes:
        return self._data[section.offset : section.offset + section.stored_bytes]

    def _string(self, offset: int) -> str:
        return self._data[offset : self._data.index(0, offset)].decode(errors='replace')

    def _rows(self, section: Section, layout: str) -> Iterator[tuple[int, ...]]:
        content = self._data[section.offset : section.offset + section.size]
        return struct.iter_unpack(self._order + layout, content)

    @property
    def stored_bytes(self) -> int:
        return sum(section.stored_bytes for section in self.sections)

    @property
    def address_bytes(self) -> int:
        return 8 if self._wide else 4

    @property
    def byte_order(self) -> Literal['little', 'big']:
        return 'little' if self._order == '<' else 'big'

    def address(self, value: int) -> int:
        """Where a function starts. On Arm, bit 0 of its symbol's value says that it is Thumb."""
        return value & ~1 if self.machine == EM_ARM else value

    def words(self, section: Section) -> list[int]:
        return [word for (word,) in self._rows(section, 'I')]

    def word_at(self, section: Section, offset: int) -> int:
        return int(struct.unpack_from(self._order + 'I', self._data, section.offset + offset)[0])

    def symbols(self, kind: int = SHT_SYMTAB) -> list[Symbol]:
        if kind not in self._symbols:
            self._symbols[kind] = self._read_symbols(kind)
        return self._symbols[kind].copy()

    def _read_symbols(self, kind: int) -> list[Symbol]:
        tables = {section.type: section for section in self.sections}
        if kind not in tables:
            return []
        table = tables[kind]
        extended = self.words(tables[SHT_SYMTAB_SHNDX]) if SHT_SYMTAB_SHNDX in tables else []
        strings = self.sections[table.link].offset
        symbols = []
        for index, row in enumerate(self._rows(table, 'IBxHQQ' if self._wide else 'IIIBxH')):
            if self._wide:
                name, info, section, value, size = row
            else:
                name, value, size, info, section = row
            if section >= _SHN_LORESERVE:
                section = extended[index] if section == _SHN_XINDEX else 0
            kinds = info & 15 == _STT_FUNC, info >> 4 == 0, info & 15 == _STT_FILE, info >> 4 == 2
            symbols.append(Symbol(self._string(strings + name), section, value, size, *kinds))
        return symbols

    def dynamic_strings(self, *tags: int) -> list[str]:
        """The values of these entries of its dynamic section."""
        return [
            self._string(self.sections[section.link].offset + value)
            for section in self.sections
            if section.type == SHT_DYNAMIC
            for tag, value in self._rows(section, 'QQ' if self._wide else 'II')
            if tag in tags
        ]

    def relocations(self, section: Section) -> list[tuple[int, int, int | None]]:
        """Offset, symbol index and addend, which is None where it is stored in place."""
        if section.type == SHT_CREL:
            return list(
                _compact_relocations(self._data[section.offset : section.offset + section.size])
            )
        layout, shift = ('QQq', 32) if self._wide else ('IIi', 8)
        if self._wide and self.machine == _EM_MIPS:  # A 32-bit symbol, then three types.
            layout, shift = 'QI4xq', 0
        if section.type == SHT_REL:
            return [(at, info >> shift, None) for at, info in self._rows(section, layout[:-1])]
        return [(at, info >> shift, add) for at, info, add in self._rows(section, layout)]

    def targets(self, relocations: Section, symbols: list[Symbol]) -> dict[int, tuple[int, int]]:
        """By offset: the section and the address that each relocation points to."""
        patched, targets = self.sections[relocations.info], {}
        for offset, index, addend in self.relocations(relocations):
            addend = self.word_at(patched, offset) if addend is None else addend
            targets[offset] = (symbols[index].section, self.address(symbols[index].value + addend))
        return targets


@functools.lru_cache(1)
def read(data: bytes) -> Elf:
    """Parses an object. The result is cached, since several steps read the same object in turn."""
    return Elf(data)


def leb128(stream: io.BytesIO, what: str, signed: bool = False) -> int:
    """The next number. `what` names the table, in the plural."""
    value = bits = 0
    while byte := stream.read(1):
        value, bits = value | (byte[0] & 127) << bits, bits + 7
        if byte[0] < 128:
            return value - (1 << bits if signed and byte[0] & 64 else 0)
    raise InputError(f'an ELF file whose {what} are cut short')


def _compact_relocations(content: bytes) -> Iterator[tuple[int, int, int | None]]:
    """CREL: each field is a LEB128 difference from the last relocation's, left out if it is 0."""
    number = functools.partial(leb128, io.BytesIO(content), 'CREL relocations')
    header, offset, symbol, addend = number(False), 0, 0, 0
    has_addends, shift = bool(header & 4), header & 3
    for _ in range(header >> 3):
        first = number(False)
        offset += first >> (3 if has_addends else 2)
        symbol += number(True) if first & 1 else 0
        if first & 2:
            number(True)  # The type.
        addend += number(True) if has_addends and first & 4 else 0
        yield offset << shift & 0xFFFFFFFF, symbol, addend if has_addends else None
