"""Tuning: fits one program by pinning decisions, and keeps them only if its link shrinks.

1. Build the program a few times, each with many independent changes (`search`).
2. Build it once more with the changes that paid.
3. Keep them if the program is smaller and passes the user's check. The network stays as it is.
"""

import collections
import contextlib
import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from compiler_opt.algorithms import pinning, search
from compiler_opt.algorithms.bandit import Bandit
from compiler_opt.algorithms.base import Algorithm, Experience, Improvement, Iteration
from compiler_opt.algorithms.environment import Environment
from compiler_opt.algorithms.search import Move
from compiler_opt.errors import CompileError, InputError
from compiler_opt.policy.network import Policy
from compiler_opt.problems.base import Input
from compiler_opt.reward import measure
from compiler_opt.reward.builds import Build
from compiler_opt.run_dir.checkpoints import State
from compiler_opt.run_dir.history import Row
from compiler_opt.settings import Count, Positive, Settings, Text, configurable
from compiler_opt.system import interrupts, process


@dataclasses.dataclass(frozen=True)
class _Round(Experience):
    """An iteration's search."""

    policy: Policy | None = None
    losses: Sequence[float] = ()  # After each trial: the predicted size, in percent of LLVM's.


def echo(policy: Policy) -> Policy:
    """A network of the same shape that repeats LLVM's choices."""
    weights = [np.zeros_like(each) for each in policy.weights]
    encoder = dataclasses.replace(policy.encoder, quantiles=None, mean=0 * policy.encoder.mean)
    row = encoder.inputs.index(Input({str(policy.problem.default_feature): 1}))
    for kernel in weights[::2]:
        kernel[row, -1], row = 4, -1
    weights[-1][0] = 1
    return dataclasses.replace(policy, encoder=encoder, weights=tuple(weights), pins={})


@configurable
class Tuning(Settings, Algorithm):
    """`compiler-opt tune`. Each iteration builds the program `trials + 1` times."""

    trials: Count = 11
    check_command: Text | None = None  # `{}` stands for the linked program.
    check_seconds: Positive = 600
    may_grow_stack: bool = False  # It then tries a frame pointer in each function, on x86.

    def check(self) -> None:
        if self.check_command is not None:
            measure.require_command(self.check_command, '--check')

    @property
    def builds_programs(self) -> bool:
        return True

    @property
    def compiles_per_module(self) -> int:
        return self.trials + 1

    @property
    def metrics(self) -> tuple[str, ...]:
        return ('regret', 'loss')

    def begin(self, policy: Policy, environment: Environment) -> Policy:
        """The smallest of: the policy, its network alone, and LLVM's own choices."""
        builds, name = environment.builds, _program(environment)
        if not policy.problem.uses_plugin:
            raise InputError("tuning needs the plugin's pins; give size.gin before its config")
        if self.check_command and not builds.corpora[name].link:
            raise InputError('--check needs a program that runs; extract with --target or --link')
        if fault := self._fault(environment, builds.baselines[name]):
            raise InputError(f'--check fails without any policy ({fault}); mend the command')
        best, least = echo(policy), builds.baselines[name].program.stored
        for each in [dataclasses.replace(policy, pins={})] * bool(policy.pins) + [policy]:
            with contextlib.suppress(CompileError):
                build = builds.under(name, each)
                if build.program.stored < least and not self._fault(environment, build):
                    best, least = each, build.program.stored
        return best

    def collect(self, state: State, iteration: Iteration) -> Experience:
        environment, bandit = iteration.environment, Bandit(dict(state.credit_memory))
        builds, name = environment.builds, _program(environment)
        before = builds.under(name, state.policy, counted=False)
        plain, size = builds.baselines[name].program.stored, float(before.program.stored)
        outline = search.Outline.of(before, state.policy, may_grow_stack=self.may_grow_stack)
        steady = pinning.by_site(state.policy, before)
        steady = steady.pinned(outline.steadying_pins() | dict(steady.pins))
        kept: list[tuple[Move, float]] = []
        losses, tried = [], 0
        left = (
            None if iteration.max_steps is None else iteration.max_steps - iteration.progress.steps
        )
        for _ in range(self.trials)[:left]:
            interrupts.check()
            if moves := bandit.choose(outline):
                tried += len(moves)
                trial = search.with_moves(steady, [*(move for move, _ in kept), *moves])
                kept += _try(environment, trial, outline, moves, bandit)
            losses.append(100 * (size - sum(gain for _, gain in kept)) / plain)
        verified, kept, dropped = self._verify(environment, steady, before, kept, bandit)
        policy, after = state.policy, before
        if kept:
            after = builds.under(name, verified)
            chosen = search.with_moves(policy, [move for move, _ in kept])
            policy = pinning.lasting(verified, chosen.pins, after)
        builds.remember(name, policy, after)
        saved_by: dict[str, float] = collections.defaultdict(float)
        for move, gain in kept:
            verb, subject, *_ = move.kind.split()
            saved_by[f'{verb} {subject if verb in ("skip", "run") else "calls"}'] += gain
        row: Row = {
            'train_reward': 100 * (plain - after.program.stored) / plain,
            'regret': 100 * (size - after.program.stored) / plain,
            'samples': tried,
            'pins': len(policy.pins),
            'saved_by': dict(saved_by),
            'failed_checks': dropped,
        }
        decisions = sum(part.judged.decisions for part in after.parts.values())
        return _Round(None, decisions, [], row, bandit.memory, policy, losses)

    def update(self, state: State, experience: Experience, iteration: Iteration) -> Improvement:
        assert isinstance(experience, _Round) and experience.policy is not None
        for loss in experience.losses:
            iteration.count_step(loss=loss)
        return Improvement(experience.policy)

    def _verify(
        self,
        environment: Environment,
        start: Policy,
        before: Build,
        kept: list[tuple[Move, float]],
        bandit: Bandit,
    ) -> tuple[Policy, list[tuple[Move, float]], list[str]]:
        """Returns the policy to go on with, its new moves, and the sites that failed the check."""
        builds, name, dropped = environment.builds, _program(environment), list[str]()
        may_retry = True
        while moves := [move for move, _ in kept]:
            policy = search.with_moves(start, moves)
            try:
                build = builds.under(name, policy)
                if build.program.stored >= before.program.stored:
                    if not may_retry:
                        break
                    # Small gains are the likeliest to be misread, so try without them.
                    kept = sorted(kept, key=lambda each: -each[1])[: len(kept) // 3]
                    may_retry = False
                    continue
                if not (fault := self._fault(environment, build)):
                    return policy, kept, dropped
            except CompileError as error:
                fault = str(error)
            culprit, _ = kept.pop(self._first_to_fail(environment, start, moves))
            bandit.forbid(culprit)
            dropped += culprit.pins
            sites = ' and '.join(f'`{site}`' for site in culprit.pins)
            environment.terminal.warn(f'dropped the decision {sites}, with which: {fault}')
        return start, [], dropped

    def _first_to_fail(self, environment: Environment, start: Policy, moves: list[Move]) -> int:
        """Bisects: the program is right with none of the moves, and wrong with all of them."""
        right, wrong = 0, len(moves)
        while wrong - right > 1:
            middle, failed = (right + wrong) // 2, True
            with contextlib.suppress(CompileError):
                policy = search.with_moves(start, moves[:middle])
                build = environment.builds.under(_program(environment), policy, trial=True)
                failed = bool(self._fault(environment, build))
            right, wrong = (right, middle) if failed else (middle, wrong)
        return right

    def _fault(self, environment: Environment, build: Build) -> str | None:
        """How the user's check fails on this program, if it does."""
        link = environment.builds.corpora[_program(environment)].link
        if not (self.check_command and link):
            return None
        try:
            with process.scratch() as folder:
                path = Path(folder, Path(link.program).name)
                words = measure.command_for(self.check_command, build.linked.program, path)
                outcome = process.run(words, self.check_seconds, cancelled=measure.interrupted)
        except CompileError as error:
            return str(error)
        return outcome.problem() if outcome.status else None


def _program(environment: Environment) -> str:
    if len(environment.builds.corpora) != 1:
        raise InputError('tuning fits one program; give one --data_path, and a run to each other')
    return next(iter(environment.builds.corpora))


def _try(
    environment: Environment,
    trial: Policy,
    outline: search.Outline,
    moves: list[Move],
    bandit: Bandit,
) -> list[tuple[Move, float]]:
    """Builds once. Returns the moves that paid, which `outline` then holds."""
    try:
        build = environment.builds.under(_program(environment), trial, trial=True)
    except CompileError:
        for move in moves:
            bandit.note(move, None)
        return []
    after, paid = search.Outline.of(build, trial, outline), []
    for move, (gain, region) in zip(moves, outline.read(after, moves), strict=True):
        bandit.note(move, gain, outline.noise)
        if gain and gain >= 1 + outline.noise:
            outline.adopt(after, move, region)
            paid.append((move, gain))
    return paid
