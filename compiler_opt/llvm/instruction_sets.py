"""What an instruction does to control flow and to the stack pointer, from llvm-objdump's text.

Frames are read from machine code, since the compiler's own figures leave out precompiled libraries,
assembly, and the registers that the machine outliner saves.
"""

import enum
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

Instruction = tuple[int, str, str]  # Its address, mnemonic and operands.


class Flow(enum.Enum):
    """Where control goes after an instruction."""

    NEXT = enum.auto()
    CALL = enum.auto()
    BRANCH = enum.auto()  # Conditional.
    JUMP = enum.auto()  # It is a tail call if it leaves the function.
    SWITCH = enum.auto()  # A jump through a table.
    RETURN = enum.auto()


class Effect(NamedTuple):
    """What one instruction does."""

    flow: Flow = Flow.NEXT
    target: int | None = None  # None if it is in a register.
    growth: int | None = 0  # Bytes of stack. None if that is known only at run time.


class Context(NamedTuple):
    """What an instruction's effect can depend on."""

    code: Sequence[Instruction]  # The instructions of its function.
    at: int  # Its own index.
    word_bytes: int

    def earlier(self, count: int) -> Sequence[Instruction]:
        """The instructions before it, nearest first."""
        return self.code[max(0, self.at - count) : self.at][::-1]


class InstructionSet(NamedTuple):
    """How to read one architecture."""

    # It is searched for in "MNEMONIC OPERANDS". Other instructions have no effect.
    matters: re.Pattern[str]
    effect: Callable[[str, str, Context], Effect]
    call_pushes_address: bool = False


_NUMBER = r'(-?(?:0x[0-9a-f]+|\d+))'
_TARGET = re.compile(r'(?:^|, )0x([0-9a-f]+)(?:$| <|\s+[@#/])')
_CONDITION = '(?:eq|ne|cs|hs|cc|lo|mi|pl|vs|vc|hi|ls|ge|lt|gt|le)'
_UNKNOWN = Effect(growth=None)


def _to(flow: Flow, operands: str) -> Effect:
    found = _TARGET.search(operands)
    return Effect(flow, int(found[1], 16) if found else None)


def _signed(value: int, bits: int) -> int:
    return value - (value >> bits - 1 << bits)


def _indexed(operands: str) -> int:
    """The growth from a load or store of Arm that also moves the stack pointer."""
    found = re.search(rf'\[sp, #{_NUMBER}\]!|\[sp\], #{_NUMBER}', operands)
    return -int(found[1] or found[2], 0) if found else 0


def _literal(register: str, context: Context) -> int | None:
    """Thumb-1 loads the size of a large frame from the function's constant pool."""
    for _, mnemonic, operands in context.earlier(2):
        if mnemonic == 'ldr' and (found := re.match(rf'{register}, \[pc.*@ 0x(\w+)', operands)):
            pool = (o for at, m, o in context.code if (at, m) == (int(found[1], 16), '.word'))
            return next((_signed(int(word, 0), 32) for word in pool), None)
    return None


def _arm(mnemonic: str, operands: str, context: Context) -> Effect:
    mnemonic = mnemonic.partition('.')[0]
    if re.fullmatch(f'blx?{_CONDITION}?', mnemonic):
        return _to(Flow.CALL, operands)
    if re.fullmatch(f'bx?{_CONDITION}|cbn?z|le|wls', mnemonic):
        return Effect() if operands == 'lr' else _to(Flow.BRANCH, operands)
    if mnemonic in ('b', 'bx'):
        return Effect(Flow.RETURN) if operands == 'lr' else _to(Flow.JUMP, operands)
    if re.search(f'(?:pop|add|ldr|ldm){_CONDITION}$', mnemonic):
        return Effect()  # It is part of a conditional return.
    flow, growth = Flow.NEXT, _indexed(operands)
    if 'pc}' in operands or operands.startswith(('pc, [sp]', 'pc, lr')):
        flow = Flow.RETURN
    elif mnemonic in ('tbb', 'tbh') or operands.startswith('pc,'):
        flow = Flow.SWITCH
    if re.match('v?(push|pop)', mnemonic) or operands.startswith('sp!'):
        registers = operands.partition('{')[2].split(',')
        growth = len(registers) * (8 if registers[0].startswith('d') else 4)
        growth *= 1 if re.match('v?(push|stm)', mnemonic) else -1
    elif operands.startswith('sp,') and not mnemonic.startswith(('cmp', 'str')):
        found = re.match(rf'sp, (?:sp, )?(?:#{_NUMBER}|(r\d+))(?:$|\s)', operands)
        if not (found and re.match('add|sub', mnemonic)):
            return _UNKNOWN
        if (amount := int(found[1], 0) if found[1] else _literal(found[2], context)) is None:
            return _UNKNOWN
        growth = amount if mnemonic.startswith('sub') else -amount
    return Effect(flow, growth=growth)


def _follows_sum(context: Context) -> bool:
    """A switch adds its table's entry to a base address, and jumps there."""
    return any(mnemonic.startswith('add') for _, mnemonic, _ in context.earlier(1))


def _aarch64(mnemonic: str, operands: str, context: Context) -> Effect:
    if mnemonic.startswith('bl'):
        return _to(Flow.CALL, operands)
    if re.fullmatch(r'bc?\.\w+|[ct]bn?z', mnemonic):
        return _to(Flow.BRANCH, operands)
    if mnemonic.startswith(('ret', 'eret')):
        return Effect(Flow.RETURN)
    if mnemonic == 'br' and _follows_sum(context):
        return Effect(Flow.SWITCH)
    if re.fullmatch(r'b|br(a\w+)?', mnemonic):
        return _to(Flow.JUMP, operands)
    if not operands.startswith('sp,') or mnemonic == 'cmp':
        return Effect(growth=_indexed(operands))
    found = re.match(rf'sp, sp, #{_NUMBER}(, lsl #12)?', operands)
    if not (found and mnemonic in ('add', 'sub')):
        return _UNKNOWN
    amount = int(found[1], 0) << 12 * bool(found[2])
    return Effect(growth=amount if mnemonic == 'sub' else -amount)


def _riscv_constant(register: str, context: Context) -> int | None:
    """The size of a large frame is made in a register by `lui` and `addi`, or by a shift."""
    value = None
    for _, mnemonic, operands in reversed(context.earlier(3)):
        if found := re.fullmatch(rf'{register}, (?:{register}, )?{_NUMBER}', operands):
            number = int(found[1], 0)
            if mnemonic in ('lui', 'li'):
                value = _signed(number, 20) << 12 if mnemonic == 'lui' else number
            elif value is not None:
                value = value << number if mnemonic == 'slli' else value + number
    return value


def _riscv_transfer(flow: Flow, operands: str, context: Context) -> Effect:
    effect = _riscv_target(flow, operands, context)
    # Under -msave-restore, library routines push and pop a function's registers.
    if found := re.search(r'<__riscv_(?:save_(\d+)|restore)', operands):
        saved = (int(found[1] or 0) + 1) * context.word_bytes
        if found[1]:
            return Effect(Flow.NEXT, effect.target, saved + -saved % 16)
        return Effect(Flow.RETURN, effect.target)
    return effect


def _riscv_target(flow: Flow, operands: str, context: Context) -> Effect:
    for address, mnemonic, upper in context.earlier(1):
        register, _, number = upper.partition(', ')
        low = re.search(rf'(?:{_NUMBER}\()?\b{register}\b(?!,)', operands)
        if mnemonic == 'auipc' and low:
            target = address + (_signed(int(number, 0), 20) << 12) + int(low[1] or '0', 0)
            return Effect(flow, target % (1 << 8 * context.word_bytes))
    # Outlined code returns through t0.
    return Effect(Flow.RETURN) if operands == 't0' else _to(flow, operands)


def _riscv(mnemonic: str, operands: str, context: Context) -> Effect:
    if mnemonic in ('jal', 'jalr', 'j', 'jr'):
        return _riscv_transfer(Flow.CALL if 'l' in mnemonic else Flow.JUMP, operands, context)
    if re.fullmatch('b(eq|ne|lt|ge|gt|le)[uz]?', mnemonic):
        return _to(Flow.BRANCH, operands)
    if re.fullmatch(r'[ms]?ret|cm\.popretz?', mnemonic):
        return Effect(Flow.RETURN)
    if mnemonic in ('cm.push', 'cm.pop'):
        return Effect(growth=-int(operands.rpartition(' ')[2], 0))
    if not operands.startswith('sp,') or mnemonic in ('sw', 'sd'):
        return Effect()
    found = re.fullmatch(rf'sp, sp, (?:{_NUMBER}|(\w+))', operands)
    if not (found and mnemonic in ('addi', 'add', 'sub')):
        return _UNKNOWN
    if (amount := int(found[1], 0) if found[1] else _riscv_constant(found[2], context)) is None:
        return _UNKNOWN
    return Effect(growth=amount if mnemonic == 'sub' else -amount)


_PAGE = 4096  # The stack probe interval of -fstack-clash-protection.


def _x86(mnemonic: str, operands: str, context: Context) -> Effect:
    operands = operands.partition('#')[0].rstrip()
    if mnemonic.startswith('call'):
        return _to(Flow.CALL, operands)
    if mnemonic.startswith('jmp'):
        is_switch = operands.startswith('*') and ('(,' in operands or _follows_sum(context))
        return Effect(Flow.SWITCH) if is_switch else _to(Flow.JUMP, operands)
    if mnemonic.startswith('j'):
        return _to(Flow.BRANCH, operands)
    if mnemonic.startswith(('ret', 'iret')):
        return Effect(Flow.RETURN)
    if re.fullmatch('(push|pop)f?[lq]', mnemonic):
        return Effect(growth=context.word_bytes * (1 if mnemonic.startswith('push') else -1))
    amount = int(found[1], 0) if (found := re.match(rf'\$?{_NUMBER}', operands)) else 0
    if operands.endswith('%r11'):
        # -fstack-clash-protection takes a large frame down to %r11 in a loop, a page in each turn.
        probes = mnemonic == 'subq' and [o for *_, o in context.earlier(1)] == ['%rsp, %r11']
        return Effect(growth=amount - _PAGE if probes else 0)
    if not operands.endswith('sp') or mnemonic.startswith(('cmp', 'popcnt')):
        return Effect()
    if re.fullmatch(r'\$\S+, %.sp|\S+\(%.sp\), %.sp', operands):
        sign = {'sub': 1, 'add': -1, 'lea': -1, 'and': -1}.get(mnemonic[:3])
        return Effect(growth=sign and sign * amount)
    return _UNKNOWN


_X86 = InstructionSet(re.compile(r'^(?:j|call|i?ret|push|pop)|, %(?:.sp|r11)\b'), _x86, True)
# By ELF's number for the machine.
BY_MACHINE = {
    3: _X86,
    62: _X86,
    40: InstructionSet(re.compile(r'^(?:b|cb|tb|le|wls|v?push|v?pop)|\bsp\b| pc,|pc}'), _arm),
    183: InstructionSet(re.compile(r'^(?:b|cb|tb|e?ret)|\bsp\b'), _aarch64),
    243: InstructionSet(re.compile(r'^(?:j|b|[ms]?ret|cm\.)| sp,'), _riscv),
}
