"""A linked program as its functions: where each lies, what it calls, and the stack that it takes.

The program must have been linked with `--emit-relocs`, which changes no loaded byte. Relocations
show which words are addresses, so they tell whose address is taken, and which operands may differ
between two builds of the same instructions.
"""

import bisect
import collections
import dataclasses
import functools
import itertools
import re
from collections.abc import Iterator, Sequence, Set
from typing import NamedTuple

from compiler_opt.llvm import disassembly, elf, instruction_sets, sizes
from compiler_opt.llvm.instruction_sets import Instruction
from compiler_opt.llvm.symbols import rust_name

MAIN_REGION = ''
_THUNK = re.compile(r'__\w*?Thunk_(.+)|__(.+)_(?:veneer|from_arm|from_thumb)')  # lld's or GNU ld's.
_SAVE_ROUTINE = re.compile(r'__riscv_(save|restore)_\d+')
_UNWIND_TABLES = ('.eh_frame', '.ARM.exidx', '.ARM.extab', '.gcc_except_table')
_LARGEST_GAP = 4096  # Between two sections of one region. Alignment leaves less.
_COMMENT = re.compile(r'\s*(?:<.*|@ .*|# .*|//.*)')
_NOT_A_REGISTER = re.compile(r'0x[0-9a-f]+|\b\d+\b|\W')


def base_name(symbol: str) -> str:
    """Without suffixes such as `.1` and `.llvm.123`, which change from build to build.

    A Rust symbol gives its path, as one word.
    """
    if symbol[:2] in ('_R', '_Z') and (path := rust_name(symbol)):
        return path.replace('.', ':').replace(' ', '_')
    return symbol.partition('.')[0] or symbol


@dataclasses.dataclass(eq=False)
class Function:
    """The code at one address. `--icf` and aliases give it several names."""

    keys: list[str]  # Its base names. A name that several functions share is followed by its file.
    address: int
    end: int
    region: str
    is_global: bool = False
    is_exported: bool = False  # To other programs, by the dynamic linker.
    symbols: list[str] = dataclasses.field(default_factory=list)  # Its names, whole.
    code: Sequence[Instruction] = ()
    usage: disassembly.Usage = dataclasses.field(default_factory=disassembly.Usage)
    calls: list['CallSite'] = dataclasses.field(default_factory=list)
    # The functions whose addresses it takes.
    pointers: set['Function'] = dataclasses.field(default_factory=set)

    @functools.cached_property
    def callees(self) -> dict['Function | None', int]:
        """With the depth of the deepest call to each."""
        return {each.callee: each.depth for each in sorted(self.calls, key=lambda each: each.depth)}

    @property
    def names(self) -> list[str]:
        return [key.partition(' ')[0] for key in self.keys]

    @property
    def is_outlined(self) -> bool:
        """Whether the machine outliner made it. Its name then means nothing in another build."""
        return self.keys[0].startswith(sizes.OUTLINED)

    @property
    def is_save_routine(self) -> bool:
        """RISC-V's prologues and epilogues may use one. Its stack is counted in their frames."""
        return bool(_SAVE_ROUTINE.fullmatch(self.names[0]))

    @property
    def is_thunk(self) -> bool:
        """The linker puts a thunk between a call and a callee that is out of its range."""
        return bool(_THUNK.fullmatch(self.names[0]))


class CallSite(NamedTuple):
    """One call, or another place at which the stack goes on to an unknown depth."""

    callee: Function | None  # None if it is not known statically.
    depth: int
    is_tail: bool
    is_indirect: bool  # Otherwise an unknown callee is an undefined or a shared symbol.


_Relocation = tuple[int, Function | None, bool]


class Image:
    """One linked program."""

    def __init__(self, objdump: Sequence[str], program: bytes, like: 'Image | None' = None) -> None:
        """Give another build of the program as `like`, so that both have the same keys."""
        self.file = elf.Elf(program)
        self.instruction_set = instruction_sets.BY_MACHINE.get(self.file.machine)
        self._symbols = self.file.symbols()
        counts = collections.Counter(base_name(s.name) for s in self._symbols if _is_code(s))
        self._shared: set[str] = like._shared if like else {n for n in counts if counts[n] > 1}
        self.functions = self._find_functions()
        self.by_key = {key: each for each in self.functions for key in each.keys}
        self._starts = [each.address for each in self.functions]
        # Keyed by the place that holds a function's address. A jump outside any function counts
        # too.
        self.pointers: dict[int, Function] = {}
        self._relocated: set[int] = set()  # The addresses of such instructions and words.
        self._code = disassembly.instructions(objdump, program)
        self._addresses = [each[0] for each in self._code]
        relocations = list(self._relocations())
        self._read_code(
            {
                self._branch_at(at)
                for at, _, is_defined in relocations
                if not is_defined and self.at(at)
            }
        )
        self._read_relocations(relocations)
        self.entry = self.at(self.file.address(self.file.entry))

    @property
    def return_address_bytes(self) -> int:
        """What a call instruction itself pushes."""
        pushes = self.instruction_set and self.instruction_set.call_pushes_address
        return self.file.address_bytes if pushes else 0

    def at(self, address: int) -> Function | None:
        index = bisect.bisect_right(self._starts, address) - 1
        return self.functions[index] if index >= 0 and address < self.functions[index].end else None

    def _regions(self) -> dict[int, str]:
        """By section. Neighbours named .text and .text.SOMETHING lie in one region."""
        code = [(i, s) for i, s in enumerate(self.file.sections) if s.is_code]
        code.sort(key=lambda each: each[1].address)
        regions, region, last = dict[int, str](), '', None
        for index, section in code:
            is_near = last and section.address - last.address - last.size < _LARGEST_GAP
            if not (last and is_near and last.name[:5] == section.name[:5] == '.text'):
                region = section.name
            regions[index], last = region, section
        ranked = sorted(code, key=lambda each: (each[1].name == '.text', each[1].size))
        main = regions[ranked[-1][0]] if ranked else None
        return {index: MAIN_REGION if name == main else name for index, name in regions.items()}

    def _find_functions(self) -> list[Function]:
        regions, found = self._regions(), dict[int, Function]()
        exported = {s.name for s in self.file.symbols(elf.SHT_DYNSYM) if s.section}
        seen: collections.Counter[str] = collections.Counter()
        source = ''
        for symbol in self._symbols:
            source = symbol.name if symbol.is_file else source
            if not (_is_code(symbol) and symbol.section in regions):
                continue
            key, address = base_name(symbol.name), self.file.address(symbol.value)
            key += f' {source}' * (key in self._shared and symbol.is_local)
            seen[key] += 1
            key += f' {seen[key]}' * (seen[key] > 1)
            section = self.file.sections[symbol.section]
            end = address + symbol.size if symbol.size else section.address + section.size
            each = found.setdefault(address, Function([], address, end, regions[symbol.section]))
            each.is_global |= not symbol.is_local
            bisect.insort(each.keys, key)
            each.symbols.append(symbol.name)
            each.end = min(each.end, end)
            each.is_exported |= symbol.name in exported
        functions = [found[address] for address in sorted(found)]
        for each, following in itertools.pairwise(functions):
            each.end = min(each.end, following.address)
        return functions

    def _branch_at(self, address: int) -> int:
        """The instruction that a relocation serves. RISC-V's call has it one instruction early."""
        index = bisect.bisect_right(self._addresses, address) - 1
        return self._addresses[index + (self._code[index][1] == 'auipc')]

    def _read_code(self, external: Set[int]) -> None:
        code, addresses = self._code, self._addresses
        # RISC-V's outliner takes prologues too, so an outlined routine may leave a frame behind.
        leaves: dict[int, int] = {}
        for each in sorted(self.functions, key=lambda each: not each.is_outlined):
            first = bisect.bisect_left(addresses, each.address)
            each.code = code[first : bisect.bisect_left(addresses, each.end, first)]
            if each.code and self.instruction_set:
                each.usage = disassembly.follow(
                    each.code, self.instruction_set, self.file.address_bytes, external, leaves
                )
            if each.is_outlined:
                leaves[each.address] = each.usage.at_end
            for target, depth, is_tail in each.usage.calls:
                callee = None if target is None else self._behind_thunk(self.at(target))
                if not (callee and callee.is_save_routine):
                    each.calls.append(CallSite(callee, depth, is_tail, target is None))

    def _behind_thunk(self, function: Function | None) -> Function | None:
        if function and (found := _THUNK.fullmatch(function.names[0])):
            name = found[1] or found[2]
            named = (each for each in self.functions if name in each.names)
            return self.by_key.get(name) or next(named, None)
        return function

    def _relocations(self) -> Iterator[_Relocation]:
        """The address of each, the function whose start it names, and whether it is resolved."""
        for section in self.file.sections:
            if section.type not in elf.RELOCATIONS or section.stored_bytes:
                continue
            patched = self.file.sections[section.info]
            if not patched.stored_bytes or patched.name.startswith(_UNWIND_TABLES):
                continue
            for address, index, addend in self.file.relocations(section):
                symbol, function = self._symbols[index], None
                if symbol.section and (symbol.is_function or not symbol.name):
                    value = symbol.value + (0 if symbol.is_function else addend or 0)
                    if addend is None and not symbol.is_function:  # The word now holds the sum.
                        value = self.file.word_at(patched, address - patched.address)
                    function = self.at(start := self.file.address(value))
                    function = function if function and function.address == start else None
                if index:
                    yield address, function, bool(symbol.section)

    def _read_relocations(self, relocations: Sequence[_Relocation]) -> None:
        for address, function, _ in relocations:
            if not (user := self.at(address)):
                self.pointers |= {address: function} if function else {}
                continue
            self._relocated.add(self._addresses[bisect.bisect_right(self._addresses, address) - 1])
            if function and self._branch_at(address) not in user.usage.targets:
                self.pointers[address] = function
                user.pointers.add(function)
        for user in self.functions:  # x86 needs no relocation to point into the same section.
            for address, mnemonic, operands in user.code:
                if mnemonic == 'leaq' and (found := re.search(r'# 0x(\w+) <[^+]*>$', operands)):
                    self._relocated.add(address)
                    if function := self.at(int(found[1], 16)):
                        self.pointers[address] = function
                        user.pointers.add(function)

    def instructions(self, function: Function) -> list[object]:
        """Its instructions, in a form that is equal in two builds wherever they place things."""
        positions = {address: index for index, (address, *_) in enumerate(function.code)}
        found: list[object] = []
        for address, mnemonic, operands in function.code:
            mnemonic, operands = mnemonic.removesuffix('.w'), _COMMENT.sub('', operands)
            target = function.usage.targets.get(address)
            if target is None and address not in self._relocated:
                found.append((mnemonic, operands))
                continue
            callee = None if target is None or target in positions else self.at(target)
            inside = self.instructions(callee) if callee and callee.is_outlined else None
            # The disassembler gives an instruction another name where its relocated part is 0.
            name = '' if target is None else mnemonic
            found.append(
                (name, _NOT_A_REGISTER.sub('', operands), positions.get(target or -1), inside)
            )
        return found


def _is_code(symbol: elf.Symbol) -> bool:
    return symbol.is_function and bool(symbol.section)
