"""Reads a Cortex-M image with GNU binutils, as a check on our own reader that shares no code.

Frames come from the DWARF call frame information, where ours come from the instructions.
"""

import collections
import functools
import re

from tests import driving

TOOLS = ('arm-none-eabi-objdump', 'arm-none-eabi-readelf')
_CALL = re.compile(r'(bl?)(?:eq|ne|cs|cc|mi|pl|hi|ls|ge|lt|gt|le)?(?:\.[nw])?\t(\w+) <([^+>]+)>')


class Reading:
    """A function is known by its address, since several files have functions of one name."""

    def __init__(self, path):
        def output(tool, *flags):
            text = driving.execute(f'arm-none-eabi-{tool}', *flags, path).succeeded().out
            return re.sub(r'(\.llvm)?\.\d+\b', '', text)  # These suffixes change between builds.

        listed = re.findall(r': (\w+) +(\d+) FUNC.* (\S+)\n', output('readelf', '-sW'))
        self.addresses = {name: int(value, 16) & ~1 for value, _, name in listed}
        self._sizes = {int(value, 16) & ~1: int(size) for value, size, _ in listed}
        text = output('objdump', '-d', '--no-show-raw-insn')
        self._lines = [(int(at, 16), line) for at, line in re.findall(r'(?m)^ *(\w+):\t(.*)', text)]
        self._frames = collections.defaultdict(int)
        for start, table in re.findall(r'(?s) FDE .*?pc=(\w+)(.*?)\n\n', output('readelf', '-wF')):
            offsets = map(int, re.findall(r'r13\+(\d+)', table))
            self._frames[int(start, 16)] = max(offsets, default=0)
        self._depth = functools.cache(self._deepest)

    def _code(self, start):
        """Each line, with the kind, the address and the name of its call if it is one."""
        for line in (line for at, line in self._lines if 0 <= at - start < self._sizes[start]):
            if not (call := _CALL.match(line)) or (int(call[2], 16), call[1]) == (start, 'b'):
                yield line, None, None, ''
            elif (name := re.sub(r'__\w+?Thunk_', '', call[3])) != call[3]:
                yield line, call[1], self.addresses[name], name
            else:
                yield line, call[1], int(call[2], 16), name

    def instructions(self, function):
        """Without addresses, and with a tuple for each call of outlined code."""
        return [
            (kind, self.instructions(target))
            if name.startswith('OUTLINED')
            else re.sub(r'\w+ <.*|\s*[@;].*|(?<=word\t)0x(000|2000).*', '', line)
            for line, kind, target, name in self._code(self.addresses.get(function, function))
        ]

    def calls(self, function):
        """Each callee's address and name, behind outlined code, and whether the frame is held."""
        found = set()
        for _, kind, target, name in self._code(self.addresses.get(function, function)):
            if name.startswith('OUTLINED'):
                found |= {(at, callee, True) for at, callee, _ in self.calls(target)}
            elif kind:
                found.add((target, name, kind == 'bl'))
        return found

    def called_in_flash(self, name):
        calls = ((to, callee) for _, kind, to, callee in self._code(self.addresses[name]) if kind)
        return {re.sub('OUTLINED.*', 'outlined', callee) for to, callee in calls if to < 1 << 29}

    def frame(self, name):
        return self._frames[self.addresses[name]]

    def depth(self, name):
        """Of its deepest path that passes no function twice."""
        return self._depth(self.addresses[name], frozenset())

    def _deepest(self, start, above):
        below = (
            self._frames[start] * holds + self._depth(callee, above | {start})
            for callee, _, holds in self.calls(start)
            if callee not in above | {start}
        )
        return max([self._frames[start], *below])
