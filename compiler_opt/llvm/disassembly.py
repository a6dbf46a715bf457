"""Disassembles a linked program with llvm-objdump, and follows each function's stack pointer."""

import dataclasses
import itertools
import re
from collections.abc import Mapping, Sequence, Set
from pathlib import Path
from typing import NamedTuple

from compiler_opt.errors import Error
from compiler_opt.llvm import cc1
from compiler_opt.llvm.instruction_sets import Context, Flow, Instruction, InstructionSet
from compiler_opt.system import process

_SECONDS = 3600
_NOWHERE = -1  # An address that is in no function.
# An address, the raw bytes if the line is data, x86's prefixes, the mnemonic and the operands.
_LINE = re.compile(
    r'^ *([0-9a-f]+):[0-9a-f ]*\t(?:(?:notrack|addr32|repn?e?|bnd)\s+(?=[a-z]))?(\S+)[ \t]*(.*)',
    re.MULTILINE,
)


def processor_flags(compile_arguments: Sequence[str]) -> tuple[str, ...]:
    """Tells llvm-objdump the processor, since a linker script may discard the file's own record.

    For x86 and AArch64 it decodes every instruction without being told.
    """
    triple = cc1.triple(compile_arguments)
    if not re.match('arm(?!64)|thumb|riscv', triple):
        return ()
    pairs = list(itertools.pairwise(compile_arguments))
    cpus = [f'--mcpu={value}' for flag, value in pairs if flag == '-target-cpu']
    features = [value for flag, value in pairs if flag == '-target-feature' and value[:1] == '+']
    return (f'--triple={triple}', *cpus[-1:], *(f'--mattr={each}' for each in features))


def instructions(objdump: Sequence[str], program: bytes) -> list[Instruction]:
    """All of the program's instructions, by address. `objdump` is the tool and its flags."""
    with process.scratch() as folder, Path(folder, 'text').open('w+b') as text:
        Path(folder, 'program').write_bytes(program)
        command = [*objdump, '--disassemble', '--no-show-raw-insn', 'program']
        if (outcome := process.run(command, _SECONDS, cwd=folder, stdout=text)).status:
            raise Error(
                f"{objdump[0]} cannot read the program ({outcome.problem()}); use clang's own"
            )
        text.seek(0)
        found = _LINE.findall(text.read().decode(errors='replace'))
    return sorted((int(address, 16), mnemonic, operands) for address, mnemonic, operands in found)


class Transfer(NamedTuple):
    """A call or a tail call, or any other place at which the stack goes on to an unknown depth."""

    target: int | None  # None if it is not known before run time.
    depth: int
    is_tail: bool = False


@dataclasses.dataclass
class Usage:
    """How one function uses the stack. Each depth is in bytes below its caller's frame."""

    frame: int = 0
    calls: list[Transfer] = dataclasses.field(default_factory=list)
    targets: dict[int, int] = dataclasses.field(default_factory=dict)  # By each direct branch.
    at_end: int = 0  # The depth after its last instruction.
    is_exact: bool = True  # Each change of the stack pointer has a known size.
    is_decoded: bool = True  # The disassembler knows each instruction.


def follow(
    code: Sequence[Instruction],
    instruction_set: InstructionSet,
    word_bytes: int,
    external: Set[int],
    leaves: Mapping[int, int],
) -> Usage:
    """One pass in address order. A forward branch hands its depth on to its target.

    The branches at the `external` addresses are to undefined symbols, and have no real target.
    `leaves` has, by address, the bytes that a routine leaves on the stack when it returns.
    """
    usage, start, end = Usage(), code[0][0], code[-1][0]
    return_address = word_bytes * instruction_set.call_pushes_address
    at_target: dict[int, int] = {}
    depth, is_reached = 0, True
    # No forward branch leads to a switch's case, a landing pad, or the top of a rotated loop. Such
    # a block is as deep as the switch's jump, or else the shallowest call, or else the last branch.
    at_switch, at_call, at_branch = None, 0, 0
    for index, (address, mnemonic, operands) in enumerate(code):
        if not is_reached:
            guess = at_call or at_branch if at_switch is None else at_switch
            depth = at_target.get(address, guess)
            is_reached = not mnemonic.startswith(('.', 'nop'))
        if mnemonic == '<unknown>':
            usage.is_decoded = False
            usage.calls.append(Transfer(None, usage.frame + return_address))
        if not instruction_set.matters.search(f'{mnemonic} {operands}'):
            continue
        context = Context(code, index, word_bytes)
        flow, target, growth = instruction_set.effect(mnemonic, operands, context)
        target = _NOWHERE if target is not None and address in external else target
        depth += growth or 0
        usage.frame = max(usage.frame, depth)
        is_reached = flow in (Flow.NEXT, Flow.CALL, Flow.BRANCH)
        if growth is None:
            usage.is_exact = False
            usage.calls.append(Transfer(None, usage.frame + return_address))
        if target is not None:
            usage.targets[address] = target
        # An indirect jump is a tail call only once the frame is gone.
        if flow is Flow.SWITCH or (flow is Flow.JUMP and target is None and depth > 0):
            at_switch = depth
        elif target is not None and start + (flow is Flow.CALL) <= target <= end:
            at_target.setdefault(target, at_branch := depth)  # Thumb-1's long jump is a call.
        elif flow is Flow.CALL:
            usage.calls.append(Transfer(target, depth + return_address))
            depth += leaves.get(_NOWHERE if target is None else target, 0)
            usage.frame = max(usage.frame, depth)
            at_call = min(at_call or depth, depth or at_call)
        elif flow in (Flow.JUMP, Flow.BRANCH):
            usage.calls.append(Transfer(target, depth, depth <= 0))
    usage.frame, usage.at_end = usage.frame + return_address, depth
    return usage
