"""What each function of a program refers to, and so makes the linker keep or import.

To import one function of the C++ library takes over 100 bytes of tables, and inlining changes
which are imported.
"""

import collections

from compiler_opt.llvm import elf, sizes

_PER_SYMBOL = ('.dynsym', '.gnu.version')
_PER_CALL = ('.plt', '.got.plt')


def dynamic_bytes(program: bytes) -> dict[str, int]:
    """For each symbol that it imports or exports: its entry, name, relocations and stub."""
    file = elf.Elf(program)
    symbols, stored = file.symbols(elf.SHT_DYNSYM), {s.name: s.size for s in file.sections}
    tables = sum(stored.get(name, 0) for name in _PER_SYMBOL)
    found = {each.name: tables // len(symbols) + len(each.name) + 1 for each in symbols}
    for section in file.sections:
        if symbols and section.type in elf.RELOCATIONS and section.stored_bytes:
            relocations = file.relocations(section)
            stubs = sum(stored.get(name, 0) for name in _PER_CALL) * section.name.endswith('.plt')
            for _, index, _ in relocations:
                found[symbols[index].name] += (section.size + stubs) // len(relocations)
    found.pop('', None)
    return found


def of_object(object_file: bytes) -> dict[str, set[str]]:
    """For each function or variable that has a section to itself. The rest is `sizes.REST`."""
    file = elf.read(object_file)
    symbols = file.symbols()
    found: dict[str, set[str]] = collections.defaultdict(set)
    starts: dict[int, dict[int, str]] = collections.defaultdict(dict)
    for symbol in symbols:
        if symbol.section and symbol.size:
            starts[symbol.section].setdefault(symbol.value, sizes.plain_name(symbol.name))
    owners = {at: name for at, each in starts.items() if len(each) == 1 for name in each.values()}
    names = [owners.get(each.section) or sizes.plain_name(each.name) for each in symbols]
    for section in file.sections:
        target = file.sections[section.info] if section.type in elf.RELOCATIONS else None
        if target and target.stored_bytes and target.name != '.eh_frame':
            used = (names[index] for _, index, _ in file.relocations(section))
            found[owners.get(section.info, sizes.REST)].update(filter(None, used))
    return dict(found)
