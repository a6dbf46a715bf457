"""How many bytes each function adds to a program, and how large a real link is."""

import collections
import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

from compiler_opt.errors import Error
from compiler_opt.llvm import elf, process

REST = ''
_LINK_SECONDS = 3600
_SECTIONS_NAMED_AFTER_A_FUNCTION = ('.gcc_except_table.', '.rodata.', '.ARM.extab.text.')


@dataclasses.dataclass(frozen=True)
class Costs:
    """The cost of one compiled module, split into units: functions and COMDAT groups."""

    units: dict[str, float]  # `REST` holds what belongs to no function.
    shared: dict[str, int] = dataclasses.field(default_factory=dict)  # COMDAT: references to it.
    aliases: dict[str, str] = dataclasses.field(default_factory=dict)  # Function: its unit.
    local: frozenset[str] = frozenset()

    @property
    def total(self) -> float:
        return sum(self.units.values())


def object_costs(data: bytes) -> Costs:
    """Splits an object's stored bytes. A function's unwind and exception tables count as its."""
    file = elf.Elf(data)
    # The linker merges most of Arm's unwind index away.
    sections = [
        s._replace(flags=0) if s.name.startswith('.ARM.exidx') else s for s in file.sections
    ]
    symbols = file.symbols()
    owners: dict[int, str] = {}
    for section in sections:
        if section.type == elf.SHT_GROUP:
            owners.update(dict.fromkeys(file.words(section)[1:], symbols[section.info].name))
    shared = dict.fromkeys(owners.values(), 0)

    units: dict[str, float] = collections.defaultdict(int)
    starts: dict[tuple[int, int], str] = {}
    aliases, local = {}, set()
    for symbol in symbols:
        if not (symbol.is_function and symbol.section):
            continue
        start = (symbol.section, symbol.value & ~1)  # Thumb sets the lowest bit.
        if start not in starts:
            starts[start] = owners.get(symbol.section, symbol.name)
            if symbol.section not in owners:
                units[symbol.name] += symbol.size
        if starts[start] != symbol.name:
            aliases[symbol.name] = starts[start]
        elif symbol.is_local:
            local.add(symbol.name)

    for index, section in enumerate(sections):
        if section.stored_bytes:
            if owner := owners.get(index) or _function_served(section, units):
                units[owner] += section.size
        elif section.type in (elf.SHT_RELA, elf.SHT_REL):
            target = sections[section.info]
            if target.name == '.eh_frame':
                _add_unwind_entries(file, section, symbols, starts, units)
            elif shared and target.stored_bytes:
                for _, symbol_index, _ in file.relocations(section):
                    used = owners.get(symbols[symbol_index].section)
                    if used is not None and used != owners.get(section.info):
                        shared[used] += 1
    units[REST] = sum(section.stored_bytes for section in sections) - sum(units.values())
    shared = {name: count for name, count in shared.items() if name in units}
    return Costs(dict(units), shared, aliases, frozenset(local))


def _function_served(section: elf.Section, units: dict[str, float]) -> str | None:
    for prefix in _SECTIONS_NAMED_AFTER_A_FUNCTION:
        if section.name.startswith(prefix) and section.name[len(prefix) :] in units:
            return section.name[len(prefix) :]
    return None


def _add_unwind_entries(
    file: elf.Elf,
    relocations: elf.Section,
    symbols: list[elf.Symbol],
    starts: dict[tuple[int, int], str],
    units: dict[str, float],
) -> None:
    """An entry is a length, a pointer to common data, and then its function's address."""
    frames = file.sections[relocations.info]
    targets: dict[int, tuple[int, int]] = {}
    for offset, index, addend in file.relocations(relocations):
        addend = file.word_at(frames, offset) if addend is None else addend
        targets[offset] = (symbols[index].section, (symbols[index].value + addend) & ~1)
    offset = 0
    while offset + 8 <= frames.size:
        length = file.word_at(frames, offset) + 4
        if owner := starts.get(targets.get(offset + 8, (0, 0))):
            units[owner] += length
        offset += length


def linked_size(linker: str, objects: Sequence[Path]) -> int:
    """The loaded and stored bytes of the program that lld makes of these objects."""
    with process.scratch() as folder:
        program, listing = Path(folder, 'program'), Path(folder, 'objects')
        quoted = (str(path).replace('\\', '\\\\').replace('"', '\\"') for path in objects)
        listing.write_bytes(os.fsencode(''.join(f'"{path}"\n' for path in quoted)))
        tolerant = ['--unresolved-symbols=ignore-all', '--allow-multiple-definition']
        outcome = process.run(
            [linker, *tolerant, '--noinhibit-exec', '-e', '0', f'@{listing}', '-o', str(program)],
            _LINK_SECONDS,
        )
        if outcome.status:
            raise Error(
                f'{linker} cannot link the corpus ({outcome.problem()}); '
                'give each target a corpus of its own'
            )
        return elf.Elf(program.read_bytes()).stored_bytes
