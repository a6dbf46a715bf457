"""Disassembles a linked program with llvm-objdump, and follows each function's stack pointer."""

import dataclasses
import re
from collections.abc import Sequence, Set
from pathlib import Path

from compiler_opt.errors import Error
from compiler_opt.llvm.instruction_sets import Context, Flow, Instruction, InstructionSet
from compiler_opt.system import process

_SECONDS = 3600
_NOWHERE = -1  # An address that is in no function.
# An address, the raw bytes if the line is data, x86's prefixes, the mnemonic and the operands.
_LINE = re.compile(
    r'^ *([0-9a-f]+):[0-9a-f ]*\t(?:(?:notrack|addr32|repn?e?|bnd)\s+(?=[a-z]))?(\S+)[ \t]*(.*)',
    re.MULTILINE,
)


def instructions(objdump: str, program: bytes) -> list[Instruction]:
    """All of the program's instructions, by address."""
    with process.scratch() as folder, Path(folder, 'text').open('w+b') as text:
        Path(folder, 'program').write_bytes(program)
        command = [objdump, '--disassemble', '--no-show-raw-insn', 'program']
        if (outcome := process.run(command, _SECONDS, cwd=folder, stdout=text)).status:
            raise Error(f"{objdump} cannot read the program ({outcome.problem()}); use clang's own")
        text.seek(0)
        found = _LINE.findall(text.read().decode(errors='replace'))
    return sorted((int(address, 16), mnemonic, operands) for address, mnemonic, operands in found)


@dataclasses.dataclass
class Usage:
    """How one function uses the stack. Each depth is in bytes below its caller's frame."""

    frame: int = 0
    # By target: the deepest point at which it is called. None stands for any target that is not
    # known before run time, and for an allocation whose size is not.
    calls: dict[int | None, int] = dataclasses.field(default_factory=dict)
    targets: dict[int, int] = dataclasses.field(default_factory=dict)  # By each direct branch.

    def note_call(self, target: int | None, depth: int) -> None:
        self.calls[target] = max(depth, self.calls.get(target, depth))


def follow(
    code: Sequence[Instruction],
    instruction_set: InstructionSet,
    word_bytes: int,
    external: Set[int],
) -> Usage:
    """One pass in address order. A forward branch hands its depth on to its target.

    The branches at the `external` addresses are to undefined symbols, and have no real target.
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
        if not instruction_set.matters.search(f'{mnemonic} {operands}'):
            continue
        context = Context(code, index, word_bytes)
        flow, target, growth = instruction_set.effect(mnemonic, operands, context)
        target = _NOWHERE if target is not None and address in external else target
        depth += growth or 0
        usage.frame = max(usage.frame, depth)
        is_reached = flow in (Flow.NEXT, Flow.CALL, Flow.BRANCH)
        if growth is None:
            usage.note_call(None, usage.frame + return_address)
        if target is not None:
            usage.targets[address] = target
        # An indirect jump is a tail call only once the frame is gone.
        if flow is Flow.SWITCH or (flow is Flow.JUMP and target is None and depth > 0):
            at_switch = depth
        elif target is not None and start + (flow is Flow.CALL) <= target <= end:
            at_target.setdefault(target, at_branch := depth)  # Thumb-1's long jump is a call.
        elif flow is Flow.CALL:
            usage.note_call(target, depth + return_address)
            at_call = min(at_call or depth, depth or at_call)
        elif flow in (Flow.JUMP, Flow.BRANCH):
            usage.note_call(target, depth)
    usage.frame += return_address
    return usage
