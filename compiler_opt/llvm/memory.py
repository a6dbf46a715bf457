"""What a firmware image takes of flash and RAM, from its addresses and the linker's own figures."""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from compiler_opt.llvm import elf

PRINT_USAGE = '--print-memory-usage'
_ORIGIN = '__compiler_opt_origin_'
# A linker writes a size in a larger unit only if it is an exact multiple.
_USAGE = re.compile(r'^ *(\S+): +(\d+) ([KMG]?)B +(\d+) ([KMG]?)B', re.MULTILINE)
_UNITS = {'': 1, 'K': 1 << 10, 'M': 1 << 20, 'G': 1 << 30}
_LARGEST_PADDING = 4096  # `. = ALIGN(N)` between sections is rarely coarser than a flash sector.
_ANOTHER_MEMORY = 1 << 20  # A gap this wide lies between two devices, and not inside an image.


class Region(NamedTuple):
    """One region of a linker script's MEMORY command."""

    name: str
    origin: int
    length: int
    used: int

    @property
    def overflow(self) -> int:
        return max(0, self.used - self.length)


class _Piece(NamedTuple):
    """Bytes that are written to the device, at their load address."""

    start: int
    end: int
    alignment: int = 1
    code_bytes: int = 0


def flags(names: Sequence[str]) -> list[str]:
    """Flags that make the linker print each region's use, and define a symbol at each origin."""
    symbols = [f'--defsym={_ORIGIN}{index}=ORIGIN({name})' for index, name in enumerate(names)]
    return [PRINT_USAGE, *symbols] if names else []


def origins(file: elf.Elf) -> dict[str, int]:
    """The symbols that `flags` define."""
    return {each.name: each.value for each in file.symbols() if each.name.startswith(_ORIGIN)}


def regions(names: Sequence[str], printed: str, program: bytes, added: int = 0) -> list[Region]:
    """Reads the result of `flags`. `added` is the room that each region was given for the link."""
    if not names:
        return []
    starts = origins(elf.Elf(program))
    usage = {name: rest for name, *rest in _USAGE.findall(printed)}
    found = []
    for index, name in enumerate(names):
        used, used_unit, length, unit = usage[name]
        sizes = int(length) * _UNITS[unit] - added, int(used) * _UNITS[used_unit]
        found.append(Region(name, starts[f'{_ORIGIN}{index}'], *sizes))
    return found


def load_address(section: elf.Section, segments: Sequence[elf.Segment]) -> int:
    for segment in segments:
        if 0 <= section.offset - segment.offset < segment.stored_bytes:
            return segment.load_address + section.offset - segment.offset
    return section.address


def _pieces(file: elf.Elf) -> list[_Piece]:
    """In order of address. A file without section headers has its segments."""
    segments = file.segments
    if not file.sections:
        stored = (each for each in segments if each.stored_bytes)
        return sorted(_Piece(s.load_address, s.load_address + s.stored_bytes) for s in stored)
    starts = ((load_address(s, segments), s) for s in file.sections if s.stored_bytes)
    return sorted(_Piece(at, at + s.size, s.alignment, s.size * s.is_code) for at, s in starts)


def _region_at(address: int, known: Sequence[Region]) -> Region | None:
    """The region of an address.

    Overflowing code runs into the next region, so the earlier region wins.
    """
    holding = [r for r in known if 0 <= address - r.origin < r.used]
    return min(holding, key=lambda each: each.origin) if holding else None


def image_bytes(file: elf.Elf) -> int:
    """The size of the file that `llvm-objcopy -O binary` writes."""
    pieces = _pieces(file)
    return max(each.end for each in pieces) - pieces[0].start if pieces else 0


def flash_bytes(file: elf.Elf, known: Sequence[Region]) -> int:
    """The image with its padding, but without free space.

    The gap between the code and a later region or fixed address, such as a page of settings, grows
    as the code shrinks. If it were counted, no policy could show a saving.
    """
    if not (pieces := _pieces(file)):
        return 0
    code, total = (
        max(pieces, key=lambda each: each.code_bytes),
        sum(p.end - p.start for p in pieces),
    )
    ends = itertools.accumulate((each.end for each in pieces), max)  # An overflow can overlap.
    for (before, after), end in zip(itertools.pairwise(pieces), ends, strict=False):
        gap = after.start - end
        if after.start <= code.start:
            counts = gap < _ANOTHER_MEMORY
        else:
            counts = gap < max(_LARGEST_PADDING, after.alignment)
            counts &= _region_at(before.start, known) == _region_at(after.start, known)
        total += max(gap, 0) * counts
    return total


def ram_bytes(file: elf.Elf, known: Sequence[Region]) -> int:
    """The use of the regions that are RAM. Without regions, the sections that must lie in RAM."""
    pieces, segments = _pieces(file), file.segments
    flash = max(pieces, key=lambda each: each.code_bytes, default=_Piece(0, 0)).start
    in_ram = [
        each
        for each in file.sections
        if each.flags & elf.SHF_ALLOC
        and (
            not each.stored_bytes
            or load_address(each, segments) != each.address
            or (
                each.flags & elf.SHF_WRITE
                and not each.is_code
                and abs(each.address - flash) > _ANOTHER_MEMORY
            )
        )
    ]
    if not known:
        return sum(each.size for each in in_ram)
    ram = {_region_at(each.address, known) for each in in_ram if each.size}
    # The code's own region is RAM only in an image that is loaded there whole.
    ram = ram - {_region_at(flash, known)} or {
        _region_at(each.address, known)
        for each in in_ram
        if each.size and each.flags & elf.SHF_WRITE
    }
    return sum(each.used for each in ram if each)
