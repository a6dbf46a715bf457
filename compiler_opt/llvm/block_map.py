"""Reads the map of basic blocks that clang 19 and newer can put into an object, beside its code.

It is the one place where LLVM gives the final code's block frequencies without a profile.
"""

import functools
import io
from typing import NamedTuple

from compiler_opt.errors import InputError
from compiler_opt.llvm import elf

FLAGS = ('-fbasic-block-address-map', '-mllvm', '-pgo-analysis-map=bb-freq')
OLDEST_CLANG = 19
_SECTION_TYPE = 0x6FFF4C0A  # SHT_LLVM_BB_ADDR_MAP.
_VERSIONS, _FIRST_WITH_WIDE_FEATURES = range(2, 6), 5
# A function's features say which fields it has.
_ENTRY_COUNT, _FREQUENCIES, _PROBABILITIES, _RANGES, _CALL_SITES = 1, 2, 4, 8, 32
_KNOWN = _ENTRY_COUNT | _FREQUENCIES | _PROBABILITIES | _RANGES | _CALL_SITES
_ENDS_IN_INDIRECT_JUMP = 16  # A bit of a block's metadata.


class Block(NamedTuple):
    """A basic block of the final code."""

    size: int
    frequency: float  # How often it runs in one call.
    jumps_indirectly: bool


def read(object_file: bytes) -> dict[str, list[Block]]:
    """Each function's blocks, in the order of its code. Empty for an object made without FLAGS."""
    file = elf.read(object_file)
    symbols, starts = file.symbols(), {}
    for relocations in (each for each in file.sections if each.type in elf.RELOCATIONS):
        if (section := file.sections[relocations.info]).type != _SECTION_TYPE:
            continue
        targets = file.targets(relocations, symbols)
        stream = io.BytesIO(object_file[section.offset : section.offset + section.size])
        while stream.tell() < section.size:
            at, blocks = _function(stream, file)
            starts[targets[at]] = blocks
    places = ((each, (each.section, file.address(each.value))) for each in symbols)
    return {each.name: starts[at] for each, at in places if each.is_function and starts.get(at)}


def _function(stream: io.BytesIO, file: elf.Elf) -> tuple[int, list[Block]]:
    """Returns where its address stands in the section, and its blocks if they have frequencies."""
    number = functools.partial(elf.leb128, stream, 'basic blocks')
    version = stream.read(1)[0]
    width = 1 + (version >= _FIRST_WITH_WIDE_FEATURES)
    features = int.from_bytes(stream.read(width), file.byte_order)
    if version not in _VERSIONS or features & ~_KNOWN:
        raise InputError(
            f'an object whose block map has version {version} and features {features:#x}, which '
            'cannot be read; use clang 19 to 23, and no -mllvm option for that map'
        )
    addresses, shapes, frequencies = [], [], []
    for _ in range(number() if features & _RANGES else 1):
        addresses.append(stream.tell())
        stream.read(file.address_bytes)
        for _ in range(number()):
            number(), number()  # Its name, and the padding before it.
            pieces = 1 + (number() if features & _CALL_SITES else 0)
            size = sum(number() for _ in range(pieces))
            shapes.append((size, bool(number() & _ENDS_IN_INDIRECT_JUMP)))
    if features & _ENTRY_COUNT:
        number()
    for _ in shapes:
        if features & _FREQUENCIES:
            frequencies.append(number())
        for _ in range(2 * number() if features & _PROBABILITIES else 0):
            number()
    rows = zip(shapes, frequencies, strict=False)
    return addresses[0], [Block(size, n / (frequencies[0] or 1), end) for (size, end), n in rows]
