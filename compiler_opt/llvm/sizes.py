"""How many bytes each function adds to a program, and how large a real link is."""

import collections
import dataclasses
from collections.abc import Sequence
from pathlib import Path

from compiler_opt.errors import Error
from compiler_opt.llvm import elf, memory, references
from compiler_opt.system import process

REST = ''
_LINK_SECONDS = 3600
OUTLINED = 'OUTLINED_FUNCTION_'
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


def plain_name(symbol: str) -> str:
    """Without the hash that ThinLTO adds to a local function that other modules call."""
    return symbol.partition('.llvm.')[0]


def object_costs(data: bytes) -> Costs:
    """Splits an object's stored bytes by unit.

    A function's unwind and exception tables count towards it.
    """
    file = elf.read(data)
    # The linker merges most of Arm's unwind index away.
    sections = [
        s._replace(flags=0) if s.name.startswith('.ARM.exidx') else s for s in file.sections
    ]
    symbols = file.symbols()
    if b'.llvm.' in data:
        symbols = [symbol._replace(name=plain_name(symbol.name)) for symbol in symbols]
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
        start = (symbol.section, file.address(symbol.value))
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
            if shared and section.name != '.eh_frame':
                for symbol in references.graph(data).used_by([index]):
                    used = owners.get(symbol.section)
                    if used is not None and used != owners.get(index):
                        shared[used] += 1
        elif section.type in elf.RELOCATIONS and sections[section.info].name == '.eh_frame':
            _add_unwind_entries(file, section, symbols, starts, units)
    units[REST] = sum(section.stored_bytes for section in sections) - sum(units.values())
    shared = {name: count for name, count in shared.items() if name in units}
    return Costs(dict(units), shared, aliases, frozenset(local))


def without_outlined(data: bytes, costs: Costs) -> Costs:
    """Shares each function that the machine outliner made among those that call it."""
    if OUTLINED.encode() not in data:
        return costs
    graph, units, callers = references.graph(data), dict(costs.units), collections.defaultdict(list)
    owners = {s.section: plain_name(s.name) for s in graph.symbols if s.is_function and s.section}
    for index, used in graph.uses.items():
        if caller := owners.get(index):
            for symbol in used:
                callers[owners.get(symbol.section)].append(costs.aliases.get(caller, caller))
    for name in [unit for unit in units if unit.startswith(OUTLINED)]:
        size, users = units.pop(name), [u for u in callers[name] if not u.startswith(OUTLINED)]
        for user in users or [REST]:
            units[user if user in units else REST] += size / max(len(users), 1)
    return dataclasses.replace(costs, units=units)


def uses_by_unit(object_file: bytes) -> dict[str, set[str]]:
    """What each function or variable refers to. Those that share a section count as `REST`."""
    graph, sections = references.graph(object_file), elf.read(object_file).sections
    starts: dict[int, dict[int, str]] = collections.defaultdict(dict)
    for symbol in graph.symbols:
        if symbol.section and symbol.size:
            starts[symbol.section].setdefault(symbol.value, plain_name(symbol.name))
    owners = {at: name for at, each in starts.items() if len(each) == 1 for name in each.values()}
    found: dict[str, set[str]] = collections.defaultdict(set)
    for index, used in graph.uses.items():
        if sections[index].name != '.eh_frame':
            names = (owners.get(each.section) or plain_name(each.name) for each in used)
            found[owners.get(index, REST)].update(filter(None, names))
    return dict(found)


def dynamic_bytes(program: bytes) -> dict[str, int]:
    """For each symbol that a program imports or exports: its entry, name, relocations and stub.

    To import one function of the C++ library takes over 100 bytes, and inlining changes which
    functions are imported.
    """
    file = elf.Elf(program)
    symbols, stored = file.symbols(elf.SHT_DYNSYM), {s.name: s.size for s in file.sections}
    tables = sum(stored.get(name, 0) for name in ('.dynsym', '.gnu.version'))
    found = {each.name: tables // len(symbols) + len(each.name) + 1 for each in symbols}
    for section in file.sections:
        if symbols and section.type in elf.RELOCATIONS and section.stored_bytes:
            relocations = file.relocations(section)
            stubs = sum(stored.get(name, 0) for name in ('.plt', '.got.plt'))
            stubs *= section.name.endswith('.plt')
            for _, index, _ in relocations:
                found[symbols[index].name] += (section.size + stubs) // len(relocations)
    found.pop('', None)
    return found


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
    frames, targets = file.sections[relocations.info], file.targets(relocations, symbols)
    offset = 0
    while offset + 8 <= frames.size:
        length = file.word_at(frames, offset) + 4
        if owner := starts.get(targets.get(offset + 8, (0, 0))):
            units[owner] += length
        offset += length


@dataclasses.dataclass(frozen=True)
class Program:
    """The sizes of a linked file."""

    stored: int  # The reward's measure: firmware's flash, or else the sum of the loaded sections.
    ram: int
    functions: dict[str, int]
    addresses: dict[str, int]  # The address of each function and variable.
    index_bytes: int = 0  # For each function, in the linker's index of unwind entries.
    content: int = 0  # The loaded sections without the padding between them.
    image: int | None = None  # Firmware's size as a binary file.
    regions: tuple[memory.Region, ...] = ()

    @classmethod
    def read(cls, data: bytes, regions: Sequence[memory.Region] | None = None) -> 'Program':
        """Give `regions`, even if there are none, for firmware that a linker script lays out."""
        file, writable = elf.Elf(data), elf.SHF_ALLOC | elf.SHF_WRITE
        # Functions that were folded into one share its bytes, which go to the first name.
        defined = [s for s in file.symbols() if s.section and s.size]
        symbols = sorted((s for s in defined if s.is_function), reverse=True)
        functions: collections.Counter[str] = collections.Counter()
        for symbol in {symbol.value: symbol for symbol in symbols}.values():
            functions[plain_name(symbol.name)] += symbol.size
        # lld fills the last read-only page with a section, whose size swings with any change.
        used = (each for each in file.sections if each.name != '.relro_padding')
        ram = sum(each.size for each in used if each.flags & writable == writable)
        addresses = {plain_name(symbol.name): symbol.value for symbol in defined}
        index_bytes = 8 * any(each.name == '.eh_frame_hdr' for each in file.sections)
        found = cls(
            file.stored_bytes, ram, dict(functions), addresses, index_bytes, file.stored_bytes
        )
        if regions is None:
            return found
        return dataclasses.replace(
            found,
            stored=memory.flash_bytes(file, regions),
            ram=memory.ram_bytes(file, regions),
            image=memory.image_bytes(file),
            regions=tuple(regions),
        )

    @property
    def is_outlined(self) -> bool:
        """Whether the machine outliner has moved code between its functions."""
        return any(name.startswith(OUTLINED) for name in self.functions)

    def changes(self, other: 'Program') -> list[tuple[str, int, int]]:
        """The functions whose size differs in the other program, with both sizes."""
        return [
            (name, old, new)
            for name in sorted(self.functions | other.functions)
            if (old := self.functions.get(name, 0)) != (new := other.functions.get(name, 0))
        ]


def stand_in(linker: str, objects: Sequence[bytes]) -> bytes:
    """The program that lld makes of these objects alone, with all their code kept."""
    with process.scratch() as folder:
        program, paths = (
            Path(folder, 'program'),
            [Path(folder, f'{n}.o') for n in range(len(objects))],
        )
        for path, content in zip(paths, objects, strict=True):
            path.write_bytes(content)
        listing = process.response_file(Path(folder, 'objects'), paths)
        tolerant = ['--unresolved-symbols=ignore-all', '--allow-multiple-definition']
        flags = [*tolerant, '--noinhibit-exec', '--emit-relocs', '-e', '0']
        outcome = process.run([linker, *flags, listing, '-o', str(program)], _LINK_SECONDS)
        if outcome.status:
            raise Error(
                f'{linker} cannot link the corpus ({outcome.problem()}); '
                'give each target a corpus of its own'
            )
        return program.read_bytes()
