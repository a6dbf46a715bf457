"""Runs two builds of a program on the user's workload, and says whether one is faster."""

import functools
import math
import re
import shlex
import shutil
import statistics
import time
from pathlib import Path
from typing import Annotated, NamedTuple

from compiler_opt.errors import CompileError, InputError
from compiler_opt.settings import Positive, Settings, Text, configurable, one_of
from compiler_opt.system import interrupts, process, storage

UNITS = ('auto', 'instructions', 'seconds')
_PERF = 'perf stat -x , -e instructions:u -o'.split()
_CACHEGRIND = 'valgrind -q --tool=cachegrind --cache-sim=no --trace-children=yes'.split()
_FEWEST_TURNS, _MOST_TURNS = 3, 12  # Of each program. Few will do for a count that is steady.
_STUDENTS_T = {_FEWEST_TURNS: 9.925, _MOST_TURNS: 3.106}  # For a 99% interval.
_RESOLUTION = 0.01  # Percent. A shorter path or another address changes a count by less.
_STEADY_WIDTH = 0.1  # Of an interval, in points. A program that seeds its hashes has a wider one.


class Disqualified(Exception):
    """The program failed, hung or printed something else."""


class Measured(NamedTuple):
    """The percent saved, with its 99% interval. Inside the noise, the saving is 0."""

    unit: str
    saving: float
    low: float
    high: float
    baseline: float


def _compared(unit: str, plain: list[float], steered: list[float]) -> Measured:
    baseline, turns = statistics.fmean(plain), len(plain)
    saved = [100 * (a - b) / baseline for a, b in zip(plain, steered, strict=True)]
    mean = statistics.fmean(saved)
    error = max(_STUDENTS_T[turns] * statistics.stdev(saved) / math.sqrt(turns), _RESOLUTION)
    return Measured(unit, mean * (abs(mean) > error), mean - error, mean + error, baseline)


def require_command(command: str, flag: str) -> None:
    try:
        if '{}' not in ''.join(shlex.split(command)):
            raise InputError(f'{flag} does not name the program; write {{}} where it goes')
    except ValueError:
        raise InputError(f'{flag} has an unclosed quote; close it') from None


def command_for(command: str, program: bytes, path: Path) -> list[str]:
    """Puts the program there, and returns the user's command with it in place of `{}`."""
    storage.write(path, program)
    path.chmod(0o755)
    return [word.replace('{}', str(path)) for word in shlex.split(command)]


def _counted(log: Path) -> int:
    """From perf's one file, or Cachegrind's for each process."""
    pattern = rb'^(?:summary: (\d+)|(\d+),,\S*instructions)'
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
    return shutil.which('valgrind') and 'cachegrind'


@configurable
class Measure(Settings):
    """What `--measure` sets."""

    command: Text | None = None  # `{}` stands for the linked program.
    unit: Annotated[str, one_of(*UNITS)] = 'auto'
    timeout: Positive = 600  # Seconds for one run.

    def check(self) -> None:
        if self.command is not None:
            require_command(self.command, '--measure')

    def compare(self, name: str, plain: bytes, steered: bytes) -> Measured:
        """The two take turns, in alternating order. Raises Disqualified."""
        if self.unit == 'instructions' and not _counter():
            raise InputError('neither perf nor Cachegrind can count here; apt install valgrind')
        unit = 'instructions' if self.unit != 'seconds' and _counter() else 'seconds'
        expected, ours, theirs = self.expected(name, plain), list[float](), list[float]()
        for turn in range(_MOST_TURNS):
            for program, costs in [(plain, theirs), (steered, ours)][:: -1 if turn % 2 else 1]:
                cost, output = self.once(name, program, unit)
                if output != expected:
                    raise Disqualified('it prints another output')
                costs.append(cost)
            if unit == 'instructions' and len(ours) == _FEWEST_TURNS:
                found = _compared(unit, theirs, ours)
                if found.high - found.low <= _STEADY_WIDTH:
                    break
        return _compared(unit, theirs, ours)

    def expected(self, name: str, plain: bytes) -> str:
        """The digest of what the plain program prints."""
        try:
            first, second = (self.once(name, plain, 'seconds')[1] for _ in range(2))
        except Disqualified as why:
            raise InputError(f'--measure fails without any policy ({why}); mend it') from None
        if first != second:
            raise InputError(
                '--measure prints another output each time; have it print no times or paths'
            )
        return first

    def once(self, name: str, program: bytes, unit: str) -> tuple[float, str]:
        """Its cost, and the digest of its standard output."""
        assert self.command is not None
        try:
            with process.scratch() as folder, Path(folder, 'printed').open('wb') as printed:
                words = command_for(self.command, program, Path(folder, 'bin', Path(name).name))
                log = Path(folder, 'count')
                if unit == 'instructions' and _counter() == 'perf':
                    words = [*_PERF, str(log), '--', *words]
                elif unit == 'instructions':
                    words = [*_CACHEGRIND, f'--cachegrind-out-file={log}.%p', *words]
                began = time.monotonic()
                outcome = process.run(words, self.timeout, stdout=printed, cancelled=interrupted)
                seconds = time.monotonic() - began
                if outcome.status:
                    raise Disqualified(outcome.problem())
                cost = _counted(log) if unit == 'instructions' else seconds
                return cost, storage.digest(Path(printed.name))
        except CompileError as error:
            raise Disqualified(str(error)) from None


def interrupted() -> bool:
    """For `process.run`, so that Ctrl-C does not wait for the user's command."""
    interrupts.check()
    return False
