"""The trial builds of one iteration of `tune`, and the moves that they show to be worth keeping."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

from compiler_opt.algorithms.environment import Environment
from compiler_opt.errors import CompileError
from compiler_opt.llvm.image import base_name
from compiler_opt.policy.network import Policy
from compiler_opt.probes import program_moves
from compiler_opt.probes.program_moves import Move, ProgramMap
from compiler_opt.reward.constraints import Violation
from compiler_opt.reward.parts import Build, Detail
from compiler_opt.search.bandit import Bandit
from compiler_opt.system import interrupts

# Halving finds a culprit among 1,000 moves in ten failures. Past this many, the cause is not a few
# bad moves, and more builds would not find it.
_MOST_FAILURES = 48


class Gain(NamedTuple):
    """A move that paid."""

    move: Move
    bytes: float
    functions: frozenset[str]  # The base names of those that it changed.


def unsuspected(gains: Sequence[Gain], violations: Sequence[Violation]) -> list[Gain]:
    suspects = {name for each in violations for name in each.suspects}
    return [each for each in gains if suspects.isdisjoint(each.functions)]


class _Paid(NamedTuple):
    """A gain, and the trial that showed it."""

    gain: Gain
    region: set[str]
    trial: int


class Trials:
    """Runs waves of trials. Each trial holds the moves that earlier waves kept, and its own."""

    def __init__(
        self,
        environment: Environment,
        name: str,
        start: Policy,
        before: Build,
        program: ProgramMap,
        bandit: Bandit,
    ) -> None:
        self._builds, self._start = environment.builds, start
        self._corpus, self._size = environment.builds.corpora[name], before.program.content
        self._program, self._bandit, self._failures = program, bandit, 0
        self._checker = environment.enforcer.checker(name, start)
        self._recipe = environment.enforcer.recipe(name, start)
        if self._recipe:
            self._graph = environment.enforcer.inspect(name, start, before).graph
        self.kept: list[Gain] = []

    def run(self, wave: Sequence[Sequence[Move]], are_sweeps: bool = False) -> None:
        """Builds the trials side by side. One that fails is halved, and the halves are built."""
        interrupts.check()
        kept = [each.move for each in self.kept]
        policies = [program_moves.with_moves(self._start, [*kept, *moves]) for moves in wave]
        built = self._builds.build_all(self._corpus, policies, Detail.TRIAL, recipe=self._recipe)
        paid, builds, maps, halves = list[_Paid](), {}, {}, list[Sequence[Move]]()
        for number, (moves, policy, build) in enumerate(zip(wave, policies, built, strict=True)):
            if isinstance(build, CompileError):
                halves += self._after_failure(moves)
                continue
            builds[number], maps[number] = build, ProgramMap.of(build, policy, self._program)
            whole = self._size - build.program.content if are_sweeps else 0
            paid += self._read(moves, maps[number], number, whole)
        for number, chosen in self._compatible(paid).items():
            allowed = self._allowed([each.gain for each in chosen], builds[number])
            passed = set(map(id, allowed))
            for gain, region, _ in chosen:
                self._bandit.note(gain.move, gain.bytes if id(gain) in passed else 0)
                if id(gain) in passed:
                    self._program.adopt(maps[number], gain.move, region)
            self.kept += allowed
        if halves:
            self.run(halves)

    def _after_failure(self, moves: Sequence[Move]) -> list[Sequence[Move]]:
        self._failures += 1
        if len(moves) == 1:
            self._bandit.forbid(moves[0])
        elif self._failures > _MOST_FAILURES:
            for move in moves:
                self._bandit.note(move, None)
        else:
            return [moves[: len(moves) // 2], moves[len(moves) // 2 :]]
        return []

    def _read(
        self, moves: Sequence[Move], after: ProgramMap, trial: int, whole: float
    ) -> list[_Paid]:
        """The moves that paid. `whole` is what a sweep saved in the program as a whole.

        If that is more than its functions gain one by one, as where the outliner then finds more
        to share, all the moves that change anything are kept, each with a share of it.
        """
        noise, readings = self._program.noise, self._program.read(after, moves)
        gains = [each.gain for each in readings]
        if whole > sum(each for each in gains if each and each >= 1 + noise):
            gains = [max(each or 0, 1 + noise) if each != 0 else each for each in gains]
        paid = []
        for move, gain, (_, region) in zip(moves, gains, readings, strict=True):
            if gain and gain >= 1 + noise:
                functions = frozenset(base_name(each.partition(' ')[0]) for each in region)
                paid.append(_Paid(Gain(move, gain, functions), region, trial))
            else:
                self._bandit.note(move, gain, noise)
        return paid

    def _compatible(self, paid: list[_Paid]) -> dict[int, list[_Paid]]:
        """By trial: the largest gains that touch no function of a larger one in another trial."""
        writers: dict[str, int] = {}
        readers: dict[str, set[int]] = collections.defaultdict(set)
        chosen = collections.defaultdict(list)
        for each in sorted(paid, key=lambda each: -each.gain.bytes):
            move, own = each.gain.move, {each.trial}
            others = {writers.get(name, each.trial) for name in (*each.region, *move.copies)}
            if others.union(*(readers[name] for name in each.region)) - own:
                self._bandit.postpone(move, each.gain.bytes)
                continue
            writers |= dict.fromkeys(each.region, each.trial)
            for name in move.copies:
                readers[name] |= own
            chosen[each.trial].append(each)
        return chosen

    def _allowed(self, gains: list[Gain], build: Build) -> list[Gain]:
        """The gains that break no constraint.

        The trial also holds moves that did not pay. So the stack is judged by a call graph that
        takes from the trial only the functions of the moves that did.
        """
        if not build.checked:
            return gains
        code_violations, trial_graph = build.checked
        gains = unsuspected(gains, code_violations)
        while gains and not self._start.constraints.may_grow_stack:
            changed = {name for each in gains for name in each.functions}
            keys = [key for key in trial_graph.nodes if key.partition(' ')[0] in changed]
            graph = self._graph.taking(trial_graph, keys)
            rest = unsuspected(gains, self._checker.stack_violations(graph))
            if len(rest) == len(gains):
                self._graph = graph
                break
            gains = rest
        return gains
