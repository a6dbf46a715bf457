"""Reads LLVM's optimisation remarks. A YAML parser would take longer than the compile."""

import re
from collections.abc import Iterator
from typing import NamedTuple

HOTNESS = ('-fdiagnostics-show-hotness',)  # Puts a profile's counts into the remarks.
_INLINING = re.compile(rb'\nFunction: +([^\n]+)\n(?:Hotness:[^\n]*\n)?Args:\n  - Callee: +([^\n]+)')
_FEATURE = re.compile(rb"^  - [a-z_]+: +'(-?\d+)'$", re.MULTILINE)
_INLINED = re.compile(rb"- ShouldInline: +'true'")
_FIELD = re.compile(rb'^(?:  - )?(Name|Function|Hotness|Total\w+Cost): +(.+)$', re.MULTILINE)
_BLOCK = re.compile(
    rb'\nName: +InstructionMix\n(?:.*\n)*?Function: +(.+)\n(?:Hotness: +(\d+))?',
)
_OPCODE_COUNT = re.compile(rb"^  - '?INST_.*: +'(\d+)'$", re.MULTILINE)
# On x86, Arm and RISC-V. Clang 19 names no opcodes.
_INDIRECT_JUMP = re.compile(rb'- INST_(?:JMP(?:32|64)[rm]\w*|B[RX]|\w*BRIND\w*):')


class Executed(NamedTuple):
    """What a function's final code comes to under the profile."""

    instructions: float = 0
    indirect_jumps: int = 0  # In its code, however often they run.


def flags(path: str, passes: str) -> list[str]:
    """The cc1 flags that write the remarks of `passes` to `path`."""
    return ['-opt-record-file', path, '-opt-record-passes', passes]


def _name(scalar: bytes) -> str:
    """LLVM quotes unusual names, and marks with \\x01 those that it must not mangle."""
    return scalar.strip(b'\'"').removeprefix(b'\\x01').decode(errors='replace')


def inlining_calls(remarks: bytes) -> list[tuple[str, str]]:
    """The caller and callee of each decision, in the order of the channel."""
    pairs = _INLINING.findall(remarks)
    names = {raw: _name(raw) for raw in {name for pair in pairs for name in pair}}
    return [(names[caller], names[callee]) for caller, callee in pairs]


def asked_calls(remarks: bytes, questions: int) -> list[tuple[str, str]]:
    """`inlining_calls`, without those that had to be inlined and so were never asked about.

    The remark of such a call repeats the features of the question before it, or zeros.
    """
    calls = inlining_calls(remarks)
    if len(calls) <= questions:
        return calls
    each = [part for part in remarks.split(b'\n--- ') if _INLINING.search(part)]
    features = [_FEATURE.findall(part.partition(b'- Callee:')[2]) for part in each]
    before = [[b'0'] * len(features[0]), *features]
    asked = {
        callee
        for (_, callee), now, then, part in zip(calls, features, before, each, strict=False)
        if now != then or not _INLINED.search(part)
    }
    return [call for call in calls if call[1] in asked]


def allocation_totals(remarks: bytes) -> list[tuple[str, dict[str, float]]]:
    """Each function's `Total…Cost` figures and, where there is a profile, its `Hotness`."""
    totals = []
    for remark in remarks.split(b'\n--- '):
        fields = dict(_FIELD.findall(remark))
        # `LoopSpillReloadCopies` counts the same costs again.
        if fields.pop(b'Name', None) == b'SpillReloadCopies':
            function = _name(fields.pop(b'Function'))
            totals.append((function, {k.decode(): float(v.strip(b"'")) for k, v in fields.items()}))
    return totals


def _blocks(remarks: bytes) -> Iterator[tuple[str, int, int, bytes]]:
    """From `asm-printer`: each block's function, count in the profile, instructions and remark."""
    for remark in remarks.split(b'\n--- '):
        if block := _BLOCK.search(remark):
            instructions = sum(map(int, _OPCODE_COUNT.findall(remark)))
            yield _name(block[1]), int(block[2] or 0), instructions, remark


def instruction_counts(remarks: bytes) -> dict[str, list[int]]:
    """For each function: the instructions in each block, in layout order."""
    functions: dict[str, list[int]] = {}
    for function, _, instructions, _ in _blocks(remarks):
        functions.setdefault(function, []).append(instructions)
    return functions


def executed(remarks: bytes) -> dict[str, Executed]:
    functions: dict[str, Executed] = {}
    for function, runs, instructions, remark in _blocks(remarks):
        total, jumps = functions.get(function, Executed())
        functions[function] = Executed(
            total + runs * instructions, jumps + bool(_INDIRECT_JUMP.search(remark))
        )
    return functions
