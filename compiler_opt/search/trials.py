"""The trial builds of one iteration of `tune`, and the moves that they show to be worth keeping."""

from collections.abc import Sequence
from typing import NamedTuple

from compiler_opt.algorithms.environment import Environment
from compiler_opt.errors import CompileError
from compiler_opt.llvm.image import base_name
from compiler_opt.policy.network import Policy
from compiler_opt.probes import program_moves
from compiler_opt.probes.program_moves import Move, ProgramMap
from compiler_opt.reward.builds import Build
from compiler_opt.reward.constraints import Violation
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


class Trials:
    """Each trial holds the moves that were kept before it, and its own."""

    def __init__(
        self,
        environment: Environment,
        name: str,
        start: Policy,
        before: Build,
        program: ProgramMap,
        bandit: Bandit,
    ) -> None:
        self._environment, self._name, self._start = environment, name, start
        self._program, self._bandit, self._failures = program, bandit, 0
        self._checker = environment.enforcer.checker(name, start)
        self._graph = environment.enforcer.inspect(name, start, before).graph
        self.kept: list[Gain] = []

    def run(self, moves: Sequence[Move]) -> None:
        """Builds once. If that fails, each half of the moves gets a build of its own."""
        interrupts.check()
        trial = program_moves.with_moves(self._start, [*(each.move for each in self.kept), *moves])
        try:
            build = self._environment.builds.under(self._name, trial, trial=True)
        except CompileError:
            self._failures += 1
            if len(moves) == 1:
                self._bandit.forbid(moves[0])
            elif self._failures > _MOST_FAILURES:
                for move in moves:
                    self._bandit.note(move, None)
            else:
                self.run(moves[: len(moves) // 2])
                self.run(moves[len(moves) // 2 :])
            return
        program = self._program
        after = ProgramMap.of(build, trial, program)
        readings = list(zip(moves, program.read(after, moves), strict=True))
        paid = {
            index: Gain(move, gain, frozenset(base_name(f.partition(' ')[0]) for f in region))
            for index, (move, (gain, region)) in enumerate(readings)
            if gain and gain >= 1 + program.noise
        }
        allowed = self._allowed(list(paid.values()), trial, build)
        for index, (move, (gain, region)) in enumerate(readings):
            if index in paid and paid[index] not in allowed:
                self._bandit.note(move, 0)
                continue
            self._bandit.note(move, gain, program.noise)
            if index in paid:
                program.adopt(after, move, region)
        self.kept += allowed

    def _allowed(self, gains: list[Gain], trial: Policy, build: Build) -> list[Gain]:
        """The gains that break no constraint.

        The trial also holds moves that did not pay. So the stack is judged by a call graph that
        takes from the trial only the functions of those that did.
        """
        checker = self._checker
        # A hosted program's stack has room, so the build that verifies the moves finds it in time.
        if not gains or (checker.is_hosted and not checker.reasons):
            return gains
        inspected = checker.read(build.linked.program)
        gains = unsuspected(gains, checker.code_violations(inspected.image))
        while not trial.constraints.may_grow_stack:
            changed = {name for each in gains for name in each.functions}
            keys = [key for key in inspected.graph.nodes if key.partition(' ')[0] in changed]
            graph = self._graph.taking(inspected.graph, keys)
            if len(rest := unsuspected(gains, checker.stack_violations(graph))) == len(gains):
                self._graph = graph
                break
            gains = rest
        return gains
