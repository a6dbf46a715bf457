"""One iteration's trial builds of a program: what each move gained, and which moves can be kept."""

import collections
from collections.abc import Callable, Sequence
from typing import NamedTuple

from compiler_opt.constraints.call_graph import CallGraph
from compiler_opt.constraints.checker import Violation
from compiler_opt.corpus.corpus import Corpus
from compiler_opt.errors import CompileError
from compiler_opt.llvm.image import base_name
from compiler_opt.llvm.sites import Site
from compiler_opt.moves import program_moves
from compiler_opt.moves.bandit import Bandit
from compiler_opt.moves.program_moves import ONE_CALL, Move, ProgramMap
from compiler_opt.policy.network import Policy
from compiler_opt.problems.base import Array
from compiler_opt.reward.builds import Builds
from compiler_opt.reward.enforcement import Enforcer
from compiler_opt.reward.parts import Build, Detail
from compiler_opt.system import bisection, interrupts


class Steps(NamedTuple):
    """Counts trials against `Budget.max_steps`, in a run that takes no optimiser steps."""

    left: Callable[[], int | None] = lambda: None
    # It is called with the program's expected cost.
    take: Callable[[float], None] = lambda cost: None


class Measured(NamedTuple):
    """A move as the critics learn from it: its first decision, and what the whole move gained."""

    site: Site
    features: Array
    action: int
    gain: float


class Gain(NamedTuple):
    """A move that paid."""

    move: Move
    bytes: float
    functions: frozenset[str]  # The base names of those that it changed.


def unsuspected(gains: Sequence[Gain], violations: Sequence[Violation]) -> list[Gain]:
    suspects = {name for each in violations for name in each.suspects}
    return [each for each in gains if suspects.isdisjoint(each.functions)]


class StackForecast:
    """Predicts the call graph with the moves kept so far, so that none breaks the stack's limit."""

    def __init__(self, enforcer: Enforcer, name: str, start: Policy, before: Build) -> None:
        self._checker, self._graph = enforcer.checker(name, start), None
        self.recipe = enforcer.recipe(name, start)  # None if trials need no check.
        if self.recipe and not start.constraints.may_grow_stack:
            self._graph = enforcer.inspect(name, start, before).graph

    def admit(
        self, gains: list[Gain], changed: Callable[[CallGraph, set[str]], CallGraph]
    ) -> list[Gain]:
        """Returns the gains that fit the stack limit.

        `changed` applies the moves of some functions.
        """
        while gains and self._graph:
            graph = changed(self._graph, {name for each in gains for name in each.functions})
            if graph is self._graph:
                break
            rest = unsuspected(gains, self._checker.stack_violations(graph))
            if len(rest) == len(gains):
                self._graph = graph
                break
            gains = rest
        return gains


class _Paid(NamedTuple):
    """A gain, and the trial that showed it."""

    gain: Gain
    region: set[str]
    trial: int
    build: Build
    after: ProgramMap


class Trials:
    """Runs waves of trials. Each trial holds the moves that earlier waves kept, and its own."""

    def __init__(
        self,
        builds: Builds,
        corpus: Corpus,
        start: Policy,
        before: Build,
        program: ProgramMap,
        bandit: Bandit,
        stack: StackForecast | None = None,
    ) -> None:
        """With `stack`, trials are checked, and `keep` takes no move that breaks a constraint."""
        self._builds, self._corpus, self._start, self._before = builds, corpus, start, before
        self._program, self._bandit, self._sifts_left = program, bandit, bisection.MOST_TRIES
        self._stack = stack
        self.measured: list[Measured] = []
        self.kept: list[Gain] = []

    def measure(self, wave: Sequence[Sequence[Move]], are_sweeps: bool = False) -> list[_Paid]:
        """Builds the trials side by side, and returns the moves that paid."""
        paid = list[_Paid]()
        for number, (moves, build) in enumerate(zip(wave, self._build(wave), strict=True)):
            if isinstance(build, CompileError):
                moves, build = self._without_failing(moves)
            if isinstance(build, Build):
                paid += self._read(moves, build, number, are_sweeps)
        return paid

    def keep(self, paid: list[_Paid]) -> None:
        for chosen in self._compatible(paid).values():
            allowed = self._allowed([each.gain for each in chosen], chosen[0].build)
            passed = set(map(id, allowed))
            for gain, region, *_, after in chosen:
                self._bandit.note(gain.move, gain.bytes if id(gain) in passed else 0)
                if id(gain) in passed:
                    self._program.adopt(after, gain.move, region)
            self.kept += allowed

    def _build(self, wave: Sequence[Sequence[Move]]) -> list[Build | CompileError]:
        interrupts.check()
        kept = [each.move for each in self.kept]
        policies = [program_moves.with_moves(self._start, [*kept, *moves]) for moves in wave]
        recipe = self._stack.recipe if self._stack else None
        return self._builds.build_all(self._corpus, policies, Detail.TRIAL, recipe=recipe)

    def _without_failing(self, moves: Sequence[Move]) -> tuple[list[Move], Build | CompileError]:
        """The moves that build together, and their build."""
        built: list[Build | CompileError] = [CompileError('no move builds')]

        def builds(some: list[Move]) -> bool:
            self._sifts_left -= 1
            built.extend(filter(lambda each: isinstance(each, Build), found := self._build([some])))
            return found[0] is built[-1]

        rest, culprits = bisection.sift(moves, builds, self._sifts_left)
        for move in moves:
            if move in culprits:
                self._bandit.forbid(move)
            elif move not in rest:
                self._bandit.note(move, None)
        return rest, built[-1]

    def _read(self, moves: Sequence[Move], build: Build, trial: int, is_sweep: bool) -> list[_Paid]:
        """Notes each move's gain, and returns the moves that paid.

        A sweep may save more in the whole program than its functions gain one by one, as where the
        outliner then finds more to share. Then all its moves that change anything count as paying.
        """
        after = ProgramMap.of(build, self._start, self._program)
        noise, readings = self._program.noise, self._program.read(after, moves)
        gains, whole = [each.gain for each in readings], self._before.rank.fine - build.rank.fine
        if is_sweep and whole > sum(each for each in gains if each and each >= 1 + noise):
            gains = [max(each or 0, 1 + noise) if each != 0 else each for each in gains]
        paid = []
        for move, gain, (read, region) in zip(moves, gains, readings, strict=True):
            site, pin = next(iter(move.pins.items()))
            # A callee goes away only with its last call, so one call of several says little.
            is_clear = not move.flips[1:] and move.kind.subject != ONE_CALL
            if read is not None and is_clear and site in after.features:
                self.measured.append(Measured(site, after.features[site].copy(), pin.action, read))
            if gain and gain >= 1 + noise:
                functions = frozenset(base_name(each.partition(' ')[0]) for each in region)
                paid.append(_Paid(Gain(move, gain, functions), region, trial, build, after))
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
        if not (build.checked and self._stack):
            return gains
        code_violations, trial = build.checked

        def changed(graph: CallGraph, names: set[str]) -> CallGraph:
            return graph.taking(trial, [k for k in trial.nodes if k.partition(' ')[0] in names])

        return self._stack.admit(unsuspected(gains, code_violations), changed)
