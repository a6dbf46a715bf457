"""Reads a Cortex-M image with GNU binutils, as a check on our own reader that shares no code.

Frames come from the DWARF call frame information, where ours come from the instructions.
"""

import collections
import functools
import re

from tests import driving

TOOLS = ('arm-none-eabi-objdump', 'arm-none-eabi-readelf')
_CALL = re.compile(r'^(bl?)(?:eq|ne|cs|cc|mi|pl|hi|ls|ge|lt|gt|le)?(?:\.[nw])?\t\w+ <([^+>]+)>')


class Reading:
    def __init__(self, path):
        def output(tool, *flags):
            text = driving.execute(f'arm-none-eabi-{tool}', *flags, path).succeeded().out
            return re.sub(r'\.llvm\.\d+', '', text)  # ThinLTO's suffix changes with the module.

        listed = re.findall(r': (\w+) +(\d+) FUNC.* (\S+)\n', output('readelf', '-sW'))
        self.addresses = {name: int(value, 16) & ~1 for value, _, name in listed}
        self._sizes = {name: int(size) for _, size, name in listed}
        text = output('objdump', '-d', '--no-show-raw-insn')
        self._lines = [(int(at, 16), line) for at, line in re.findall(r'(?m)^ *(\w+):\t(.*)', text)]
        self._frames = collections.defaultdict(int)
        for start, table in re.findall(r'(?s) FDE .*?pc=(\w+)(.*?)\n\n', output('readelf', '-wF')):
            offsets = map(int, re.findall(r'r13\+(\d+)', table))
            self._frames[int(start, 16)] = max(offsets, default=0)

    def lines(self, name):
        start = self.addresses[name]
        return [line for at, line in self._lines if 0 <= at - start < self._sizes[name]]

    def instructions(self, name):
        """Without addresses, and with outlined code in place of its name."""
        found = []
        for line in self.lines(name):
            if (call := _CALL.match(line)) and call[2].startswith('OUTLINED'):
                found.append((call[1], self.instructions(call[2])))
            else:
                found.append(re.sub(r'\w+ <.*|\s*[@;].*|(?<=word\t)0x(000|2000).*', '', line))
        return found

    def calls(self, name):
        """Each callee, behind any thunk or outlined code, and whether the frame is still there."""
        found = set()
        for call in filter(None, map(_CALL.match, self.lines(name))):
            callee = re.sub(r'__\w+?Thunk_', '', call[2])
            if callee.startswith('OUTLINED'):
                found |= {(each, True) for each, _ in self.calls(callee)}
            elif callee != name or call[1] == 'bl':
                found.add((callee, call[1] == 'bl'))
        return found

    def called_in_flash(self, name):
        callees = (
            re.sub(r'__\w+?Thunk_', '', c[2]) for c in map(_CALL.match, self.lines(name)) if c
        )
        return {
            re.sub(r'OUTLINED.*', 'outlined', c) for c in callees if self.addresses[c] < 1 << 29
        }

    def frame(self, name):
        return self._frames[self.addresses[name]]

    @functools.cache  # noqa: B019
    def depth(self, name, above=frozenset()):
        """Of its deepest path that passes no function twice."""
        below = (
            self.frame(name) * holds + self.depth(callee, above | {name})
            for callee, holds in self.calls(name)
            if callee not in above | {name}
        )
        return max([self.frame(name), *below])
