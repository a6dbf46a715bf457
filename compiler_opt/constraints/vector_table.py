"""Finds the reset routine and the interrupt handlers that a linked image's vector table names."""

import re
from collections.abc import Iterator

from compiler_opt.llvm import elf
from compiler_opt.llvm.image import Function, Image

# plugin/protection.h looks for the same words in the IR.
_SECTION = re.compile('vector|intvec|isr', re.IGNORECASE)
_NAME = re.compile(r'[\W_]*(?:\w+_|g_pfn)?vectors?(?:_?table|_start)?_*', re.IGNORECASE)
_CORE_SLOTS = 16  # Cortex-M's own slots. Vendors keep checksums in the reserved ones.


def tables(image: Image) -> list[range]:
    """The addresses of each table. Some overlap."""
    found = []
    for section in image.file.sections:
        if section.stored_bytes and _SECTION.search(section.name) and '_Z' not in section.name:
            found.append(range(section.address, section.address + section.size))
    for symbol in image.file.symbols():
        if symbol.section and symbol.size and _NAME.fullmatch(symbol.name):
            start = image.file.address(symbol.value)
            if not symbol.is_function or 'table' in symbol.name.lower():
                found.append(range(start, start + symbol.size))
    for section, start in _cortex_m_tables(image):
        found.append(range(start, _end_of_table(image, section, start)))
    return found


def handlers(image: Image) -> set[Function]:
    """The interrupt handlers, without the reset routine."""
    return {each for table in tables(image) for each in _named_in(image, table)} - _resets(image)


def entry_routines(image: Image) -> set[Function]:
    """The functions at which the program starts.

    If the entry is assembly with no function symbol, these are its callees.
    """
    if resets := _resets(image):
        return resets
    code = [range(s.address, s.address + s.size) for s in image.file.sections if s.is_code]
    start = image.file.address(image.file.entry)
    end = min((each.address for each in image.functions if each.address > start), default=1 << 64)
    return {
        function
        for at, function in image.pointers.items()
        if start <= at < end and any(at in each and start in each for each in code)
    }


def _resets(image: Image) -> set[Function]:
    in_tables = (image.pointers[start + 4] for _, start in _cortex_m_tables(image))
    return set(filter(None, (image.entry, *in_tables)))


def _named_in(image: Image, addresses: range) -> set[Function]:
    """The functions that a table names, by address or, on RISC-V and AArch64, by a jump."""
    found = {function for at, function in image.pointers.items() if at in addresses}
    for each in image.functions:
        if each.address in addresses and each is not image.entry:
            found |= {
                each,
                *(callee for callee, depth in each.callees.items() if callee and not depth),
            }
    return found


def _cortex_m_tables(image: Image) -> Iterator[tuple[elf.Section, int]]:
    """Finds Cortex-M tables.

    Each starts its section, with the initial stack pointer and then the reset routine.
    """
    loaded = [each for each in image.file.sections if each.stored_bytes]
    lowest = min(each.address for each in loaded)
    for section in loaded if image.file.machine == elf.EM_ARM else ():
        for at, function in image.pointers.items():
            start = at - 4
            if not 0 <= start - section.address < section.size or start in image.pointers:
                continue
            is_first = start == section.address and (
                start == lowest or _SECTION.search(section.name)
            )
            if not image.at(at) and (is_first or function is image.entry):
                yield section, start


def _end_of_table(image: Image, section: elf.Section, start: int) -> int:
    """A table continues while its words are handlers or 0, since it may span several arrays."""
    end = start
    for end in range(start, section.address + section.size - 3, 4):
        is_slot = end in image.pointers or not image.file.word_at(section, end - section.address)
        if image.at(end) or not (is_slot or end < start + 4 * _CORE_SLOTS):
            return end
    return end + 4
