"""Compares a firmware image with the one that the user's own tools made: does it boot the same way?

Addresses of code may change. The entry point, the memory of each section and the vector table may
not, and the linker may not have placed a section that the script does not know of.
"""

import bisect
from collections.abc import Iterator
from typing import NamedTuple

from compiler_opt.constraints import vector_table
from compiler_opt.llvm import elf, memory
from compiler_opt.llvm.image import Image


class _Place(NamedTuple):
    """Where an address lies."""

    origin: int  # Of its region, or 0 if the script has no regions.
    is_first: bool


def _places(file: elf.Elf) -> dict[str, tuple[_Place, ...]]:
    """By section: where it runs and, if it has content, where it is loaded."""
    origins, segments = sorted({0, *memory.origins(file).values()}), file.segments
    lowest = min(
        (memory.load_address(s, segments) for s in file.sections if s.stored_bytes), default=0
    )

    def place(address: int) -> _Place:
        origin = origins[bisect.bisect_right(origins, address) - 1]
        return _Place(address, True) if address == lowest else _Place(origin, False)

    return {
        each.name: (
            place(each.address),
            *[place(memory.load_address(each, segments))] * bool(each.stored_bytes),
        )
        for each in file.sections
        if each.flags & elf.SHF_ALLOC and each.size
    }


def _names_at_entry(file: elf.Elf) -> set[str]:
    at_entry = (s for s in file.symbols() if file.address(s.value) == file.address(file.entry))
    return {each.name for each in at_entry if each.section and not each.is_local}


def _starts(file: elf.Elf) -> dict[str, int]:
    """The address of each section and each symbol that has a size."""
    symbols = {each.name: file.address(each.value) for each in file.symbols() if each.size}
    return symbols | {each.name: each.address for each in file.sections if each.stored_bytes}


def _in_vector_tables(own: Image, other: Image) -> Iterator[str]:
    before, now = _starts(own.file), _starts(other.file)
    for table in vector_table.tables(own):
        # A table may move with its section or its symbol, if the program finds it by that name.
        shifts = (now[n] - at for n, at in before.items() if at == table.start and n in now)
        if (shift := next(shifts, None)) is None:
            continue
        for at in table:
            old, new = own.pointers.get(at), other.pointers.get(at + shift)
            was, names = (each.names if each else ['nothing'] for each in (old, new))
            if set(was).isdisjoint(names):
                yield f'the vector table has {names[0]} in place of {was[0]}'


def differences(own: Image, other: Image) -> Iterator[str]:
    """Each difference that can change how the firmware starts or is interrupted."""
    before, now = _names_at_entry(own.file), _names_at_entry(other.file)
    if own.file.entry != other.file.entry and before.isdisjoint(now):
        yield f'the entry point is no longer {min(before, default=hex(own.file.entry))}'
    old, new = _places(own.file), _places(other.file)
    for name, places in new.items():
        if name not in old:
            yield f"the image gains a section {name}, which the build's own image lacks"
        elif places != old[name]:
            yield f'the section {name} moves to another address or memory region'
    start = min(each.address for each in own.file.sections if each.stored_bytes)
    if own.file.address(own.file.entry) == start != other.file.address(other.file.entry):
        yield 'the entry point is no longer at the start of the image'
    yield from _in_vector_tables(own, other)
