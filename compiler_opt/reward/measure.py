"""Runs two builds of a program on the user's workload, and says whether one is faster.

A count of instructions is steady, but does not see the cost of memory and of branches. So both
builds are always timed by the clock too.
"""

import functools
import math
import re
import shutil
import statistics
from pathlib import Path
from typing import Annotated, NamedTuple

from compiler_opt.corpus.corpus import Corpus
from compiler_opt.errors import CompileError, InputError
from compiler_opt.reward import user_commands
from compiler_opt.settings import Positive, Settings, Text, configurable, one_of
from compiler_opt.system import process, storage

UNITS = ('auto', 'instructions', 'seconds')
_PERF = 'perf stat -x , -e instructions:u -o'.split()
# A forked child starts with its parent's counts. So Callgrind writes and zeroes them first.
_CALLGRIND = [
    *'valgrind --command-line-only=yes -q --tool=callgrind --trace-children=yes'.split(),
    *(f'--dump-before={name}' for name in ('_Fork', 'fork', 'vfork', '__spawni', 'clone')),
]
# The result is tested after these numbers of runs of each program, with Student's t for a 99%
# interval.
_STUDENTS_T = {3: 9.925, 12: 3.106, 48: 2.685}
_FEWEST_TURNS, _USUAL_TURNS, _MOST_TURNS = _STUDENTS_T
_RESOLUTION = 0.01  # Percent. A shorter path or another address changes a count by less.
_STEADY_WIDTH = 0.1  # Points. A wider interval, as from random hash seeds, gets more runs.


class Disqualified(Exception):
    """The program failed, hung or printed something else."""


class Measured(NamedTuple):
    """The percent saved, with its 99% interval. Inside the noise, the saving is 0."""

    unit: str
    saving: float
    low: float
    high: float
    baseline: float


class Comparison(NamedTuple):
    """Two builds by the clock, and by their instructions if those could be counted."""

    clock: Measured
    counted: Measured | None = None
    counter_fault: str | None = None  # Why an installed tool could not count.

    @property
    def measured(self) -> Measured:
        return self.counted or self.clock

    def slowdown(self, allowed: float = 0) -> str | None:
        """In words, if either unit shows more than this many percent."""
        for each in filter(None, (self.clock, self.counted)):
            if -each.saving > allowed:
                return f'it takes {-each.saving:.1f}% more {each.unit}'
        return None


def _compared(unit: str, plain: list[float], steered: list[float]) -> Measured:
    baseline, turns = statistics.fmean(plain), len(plain)
    saved = [100 * (a - b) / baseline for a, b in zip(plain, steered, strict=True)]
    mean = statistics.fmean(saved)
    error = max(_STUDENTS_T[turns] * statistics.stdev(saved) / math.sqrt(turns), _RESOLUTION)
    return Measured(unit, mean * (abs(mean) > error), mean - error, mean + error, baseline)


def _counted(log: Path) -> int:
    """From perf's one file, or Callgrind's for each part of each process."""
    pattern = rb'^(?:totals: (\d+)|(\d+),,\S*instructions)'
    texts = (each.read_bytes() for each in log.parent.glob(f'{log.name}*'))
    return sum(int(a or b) for text in texts for a, b in re.findall(pattern, text, re.MULTILINE))


@functools.cache
def _counter() -> str | None:
    """A virtual machine often has perf, and no counters for it."""
    with process.scratch() as folder:
        if shutil.which('perf'):
            process.run([*_PERF, str(log := Path(folder, 'count')), 'true'], 60)
            if _counted(log):
                return 'perf'
    return shutil.which('valgrind') and 'valgrind'


@configurable
class Measure(Settings):
    """What `--measure` sets."""

    command: Text | None = None  # `{}` stands for the linked program.
    unit: Annotated[str, one_of(*UNITS)] = 'auto'
    timeout: Positive = 600  # Seconds for one run.

    def check(self) -> None:
        if self.command is not None:
            user_commands.require_valid(self.command, '--measure')

    def compare(
        self, corpus: Corpus, plain: bytes, steered: bytes, allowed_slowdown: float | None = None
    ) -> Comparison:
        """Compares two builds, or raises Disqualified.

        It times more runs while the slowdown is in doubt.
        """
        if self.unit == 'instructions' and not _counter():
            raise InputError('neither perf nor valgrind can count here; apt install valgrind')
        expected = self.expected(corpus, plain)
        clock = self._in_turns(corpus, plain, steered, 'seconds', expected, allowed_slowdown)
        if self.unit == 'seconds' or not _counter():
            return Comparison(clock)
        try:  # Both programs have just run well, so a failure here is the tool's.
            return Comparison(clock, self._in_turns(corpus, plain, steered, 'instructions'))
        except Disqualified as why:
            fault = f'{_counter()} cannot count the instructions of this program ({why})'
            if self.unit == 'instructions':
                raise InputError(f"{fault}; measure in the unit 'seconds'") from None
            return Comparison(clock, None, f'{fault}, so only the clock is used')

    def _in_turns(
        self,
        corpus: Corpus,
        plain: bytes,
        steered: bytes,
        unit: str,
        expected: str | None = None,
        allowed_slowdown: float | None = None,
    ) -> Measured:
        """The two programs take turns, in alternating order."""
        ours, theirs = list[float](), list[float]()
        while True:
            for program, costs in [(plain, theirs), (steered, ours)][:: -1 if len(ours) % 2 else 1]:
                cost, output = self.once(corpus, program, unit)
                if expected and output != expected:
                    raise Disqualified('it prints another output')
                costs.append(cost)
            if len(ours) not in _STUDENTS_T:
                continue
            found = _compared(unit, theirs, ours)
            if len(ours) == _FEWEST_TURNS:
                is_done = unit == 'instructions' and found.high - found.low <= _STEADY_WIDTH
            else:
                is_done = allowed_slowdown is None or not found.low < -allowed_slowdown < found.high
            if is_done or len(ours) == _MOST_TURNS:
                return found

    def expected(self, corpus: Corpus, plain: bytes) -> str:
        """The digest of what the plain program prints."""
        try:
            first, second = (self.once(corpus, plain, 'seconds')[1] for _ in range(2))
        except Disqualified as why:
            raise InputError(f'--measure fails without any policy ({why}); fix it') from None
        if first != second:
            raise InputError(
                '--measure prints another output each time; have it print no times or paths'
            )
        return first

    def once(self, corpus: Corpus, program: bytes, unit: str) -> tuple[float, str]:
        """Its cost, and the digest of its standard output."""
        assert self.command is not None
        with process.scratch() as folder, Path(folder, 'printed').open('wb') as printed:
            log, tool = Path(folder, 'count'), []
            if unit == 'instructions' and _counter() == 'perf':
                tool = [*_PERF, str(log), '--']
            elif unit == 'instructions':
                tool = [*_CALLGRIND, f'--callgrind-out-file={log}.%p']
            try:
                cost = user_commands.run(self.command, corpus, program, self.timeout, tool, printed)
            except CompileError as error:
                raise Disqualified(str(error)) from None
            if tool and not (cost := _counted(log)):
                raise Disqualified('it counted nothing')
            return cost, storage.digest(Path(printed.name))
