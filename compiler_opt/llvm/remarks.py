"""Reads LLVM's optimisation remarks. A YAML parser would take longer than the compile."""

import re

_INLINING = re.compile(rb'\nFunction: +([^\n]+)\n(?:Hotness:[^\n]*\n)?Args:\n  - Callee: +([^\n]+)')
_FIELD = re.compile(rb'^(?:  - )?(Name|Function|Hotness|Total\w+Cost): +(.+)$', re.MULTILINE)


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
