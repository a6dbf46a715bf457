"""What each function of a compile is estimated to cost at run time."""

import math
from collections.abc import Mapping, Sequence

from compiler_opt.llvm import block_map, remarks

# These track LLVM's own allocation score.
_SCORE = {
    'TotalReloadsCost': 4.0,
    'TotalFoldedReloadsCost': 4.0,
    'TotalSpillsCost': 1.0,
    'TotalFoldedSpillsCost': 1.0,
    'TotalCopiesCost': 0.2,
}
_INSTRUCTIONS = dict.fromkeys(('TotalReloadsCost', 'TotalSpillsCost', 'TotalCopiesCost'), 1.0)
# LLVM copies an interpreter's dispatch into each of its cases, and its final block frequencies are
# then far off. A function with more indirect jumps than this is treated as an interpreter.
_MOST_JUMPS = 8
_HIGHEST_FREQUENCY = 32**2  # LLVM's guess for two nested loops.


def estimate(object_file: bytes, written: bytes) -> dict[str, float]:
    """The best estimate that the object and the remarks allow."""
    if b'InstructionMix' not in written:
        return _spill_code(written, _SCORE)
    if b'\nHotness:' not in written and (blocks := block_map.read(object_file)):
        counts = remarks.instruction_counts(written)
        return {name: guessed(each, blocks.get(name, ())) for name, each in counts.items()}
    # The counts that an interpreter's allocator saw still hold, so only its instructions count.
    added = _spill_code(written, _INSTRUCTIONS)
    return {
        function: instructions if jumps <= _MOST_JUMPS else added.get(function, 0.0)
        for function, (instructions, jumps) in remarks.executed(written).items()
    }


def guessed(counts: Sequence[int], blocks: Sequence[block_map.Block]) -> float:
    """Instructions without a profile: each block's count, times the root of its frequency.

    LLVM guesses 32 trips for every loop, and the root predicts real runs better than the guess.
    A function with deeper loops is scaled down as a whole, or it would outweigh its program.
    """
    if not blocks or sum(block.jumps_indirectly for block in blocks) > _MOST_JUMPS:
        return sum(counts)
    # A block of no bytes may or may not have a count, and one of inline assembly counts 0.
    counts, blocks = list(counts), [block for block in blocks if block.size]
    while len(counts) > len(blocks) and 0 in counts:
        counts.remove(0)
    scale = max([1.0, *(block.frequency / _HIGHEST_FREQUENCY for block in blocks)])
    pairs = zip(counts, blocks, strict=False)
    return math.fsum(count * math.sqrt(block.frequency / scale) for count, block in pairs)


def _spill_code(written: bytes, weights: Mapping[str, float]) -> dict[str, float]:
    """Each function's cost for a call, times its number of calls where a profile gives that."""
    return {
        function: totals.get('Hotness', 1.0)
        * sum(weight * totals.get(name, 0.0) for name, weight in weights.items())
        for function, totals in remarks.allocation_totals(written)
    }
