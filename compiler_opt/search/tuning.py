"""Tuning: fits one program by pinning decisions, and keeps them only if its link shrinks.

1. At the start, try each program-wide option (`program_wide`), and each of the most promising
   passes in every function.
2. Build the program in waves of trials, each with many independent moves (`bandit`, `trials`).
3. Build it once more with the moves that paid.
4. Keep them if the program is smaller and passes every test (`acceptance`). The network stays as
   it is.
"""

import collections
import contextlib
import dataclasses
import math
from collections.abc import Callable, Container, Sequence
from typing import NamedTuple

from compiler_opt.algorithms.base import Iteration, Method
from compiler_opt.algorithms.environment import Environment
from compiler_opt.errors import CompileError, InputError
from compiler_opt.llvm.sites import Site
from compiler_opt.policy import pins
from compiler_opt.policy.network import Policy
from compiler_opt.probes import program_moves
from compiler_opt.probes.program_moves import Move
from compiler_opt.reward import user_commands
from compiler_opt.reward.measure import Measure
from compiler_opt.reward.parts import Build
from compiler_opt.run_dir.history import Row
from compiler_opt.run_dir.search_state import SearchState
from compiler_opt.search import pinning, program_wide, starting_policy
from compiler_opt.search.acceptance import Acceptance
from compiler_opt.search.bandit import Bandit
from compiler_opt.search.trials import Gain, Trials, unsuspected
from compiler_opt.settings import (
    Count,
    Flag,
    NonNegative,
    Positive,
    Settings,
    Text,
    Whole,
    configurable,
)

_Rank = tuple[float, ...]
_MOST_BISECTIONS = 8  # In an iteration. After them, the moves that are known to pass are kept.
_MOST_HALVINGS = 8  # Extra builds, if an iteration's moves together do not shrink the program.


class Round(NamedTuple):
    """The result of one iteration of the search."""

    policy: Policy
    state: SearchState
    decisions: int
    row: Row


@configurable
class Tuning(Settings, Method):
    """`compiler-opt tune`. Each iteration builds the program `trials + 1` times."""

    trials: Count = 12
    # They are built side by side. It is a setting, so that the workers do not change the result.
    trials_at_once: Count = 4
    sweeps: Whole = 8  # Passes that are first flipped in every function.
    tries_options: Flag = True
    check_command: Text | None = None  # `{}` stands for the linked program.
    check_seconds: Positive = 600
    max_slowdown: NonNegative = 2.0  # In percent, under `--measure`.
    may_grow_stack: Flag = False  # It lifts the constraint on the stack, also for `train`.
    measure: Measure = dataclasses.field(default_factory=Measure)  # It has bindings of its own.

    def check(self) -> None:
        if self.check_command is not None:
            user_commands.require_valid(self.check_command, '--check')

    @property
    def builds_programs(self) -> bool:
        return True

    @property
    def compiles_per_module(self) -> int:
        return self.trials + 1

    @property
    def metrics(self) -> tuple[str, ...]:
        return ('regret', 'loss')

    @property
    def requirements(self) -> str:
        """The user's tests, as text. A run that resumes with others calls `review`."""
        return repr(
            (self.check_command, self.measure.command and (self.measure, self.max_slowdown))
        )

    def _acceptance(self, environment: Environment) -> Acceptance:
        if len(environment.builds.corpora) != 1:
            raise InputError(
                'tuning fits one program; give one --data_path, and a run to each other'
            )
        (name,) = environment.builds.corpora
        return Acceptance(
            environment,
            name,
            self.check_command,
            self.check_seconds,
            self.measure,
            self.max_slowdown,
        )

    def begin(self, policy: Policy, environment: Environment) -> Policy:
        acceptance = self._acceptance(environment)
        if not policy.problem.names_sites:
            raise InputError("tuning needs the plugin's pins; give size.gin before its config")
        acceptance.require_usable(policy)
        return starting_policy.best_of(policy, acceptance, 'the starting policy')

    def review(self, policy: Policy, environment: Environment) -> Policy:
        """The policy itself if it passes today's tests, or else the best part of it that does."""
        acceptance = self._acceptance(environment)
        acceptance.require_usable(policy)
        if not acceptance.fault(policy := environment.enforcer.informed(policy)):
            return policy
        edits_alone = environment.enforcer.informed(policy.echo().edited(policy.edits))
        if policy.edits.pins and (fault := acceptance.fault(edits_alone)):
            raise InputError(f'with the edits in {pins.FILE}, {fault.message}; take them out')
        return starting_policy.best_of(policy, acceptance, 'the saved policy')

    def search(self, policy: Policy, state: SearchState, iteration: Iteration) -> Round:
        """One iteration. Each trial is a step, whose loss is the size in percent of LLVM's."""
        environment, bandit = iteration.environment, Bandit(state.copy())
        acceptance = self._acceptance(environment)
        builds, name = environment.builds, acceptance.name
        is_first, first = (
            not state.tried_weight,
            builds.under(name, policy, counted=False, afresh=True),
        )
        started = policy
        if self.tries_options:
            policy = program_wide.improve(policy, bandit.state, acceptance, iteration)
        before = builds.under(name, policy, counted=False)
        plain, size = builds.baselines[name].program.stored, float(before.program.stored)
        program = program_moves.ProgramMap.of(before, policy, may_grow_stack=self.may_grow_stack)
        stable = pinning.by_site(policy, before)
        stable = stable.pinned(program.stabilising_pins() | dict(stable.pins)).edited(policy.edits)
        trials = Trials(environment, name, stable, before, program, bandit)
        tried = 0

        def run(wave: list[list[Move]], steps: int, are_sweeps: bool = False) -> None:
            nonlocal tried
            wave = wave[: iteration.steps_left]
            trials.run(wave, are_sweeps)
            tried += sum(map(len, wave))
            for _ in range(steps)[: iteration.steps_left]:
                iteration.count_step(loss=100 * (size - sum(g.bytes for g in trials.kept)) / plain)

        if is_first and (sweeps := bandit.sweeps(program, self.sweeps)):
            run(sweeps, len(sweeps), are_sweeps=True)
        for done in range(0, self.trials, self.trials_at_once):
            count = min(self.trials_at_once, self.trials - done)
            run(bandit.choose(program, count) if iteration.may_step() else [], count)
        verified, kept, dropped = _verify(acceptance, stable, before, trials.kept, bandit)
        if kept:
            chosen = program_moves.with_moves(policy, [each.move for each in kept])
            policy = _to_save(acceptance, verified, chosen.pins)
        after = builds.under(name, policy, counted=policy is not started, afresh=True)
        saved_by: dict[str, float] = collections.defaultdict(float)
        if first is not before:
            saved_by['program-wide options'] = first.program.content - before.program.content
        for each in kept:
            for kind in (kinds := [flip.kind for flip in each.move.flips] or [each.move.kind]):
                saved_by[kind.title] += each.bytes / len(kinds)
        row: Row = {
            'train_reward': 100 * (plain - after.program.stored) / plain,
            'regret': 100 * (first.program.stored - after.program.stored) / plain,
            'samples': tried,
            'pins': len(policy.pins),
            'saved_by': dict(saved_by),
            'failed_checks': dropped,
        }
        decisions = sum(part.judged.decisions for part in after.decided)
        return Round(policy, bandit.state, decisions, row)


def _to_save(acceptance: Acceptance, verified: Policy, chosen: Container[Site]) -> Policy:
    """The policy with fewer and more lasting pins, if that is seen to give the same program."""
    builds, name = acceptance.environment.builds, acceptance.name
    build = builds.under(name, verified)
    lasting = pinning.lasting(verified, chosen, build).edited(verified.edits)
    with contextlib.suppress(CompileError):
        if builds.under(name, lasting, afresh=True).linked.program == build.linked.program:
            return lasting
    return verified


def _paying(
    gains: Sequence[Gain], rank: Callable[[Sequence[Gain]], _Rank], size: _Rank
) -> list[Gain]:
    """Halves a set of gains, some of them misread, and keeps the parts that shrink the program."""
    paying: list[Gain] = []
    parts = collections.deque(_halves(sorted(gains, key=lambda each: -each.bytes)))
    for _ in range(_MOST_HALVINGS):
        if not parts:
            break
        if (smaller := rank([*paying, *(part := parts.popleft())])) < size:
            paying, size = [*paying, *part], smaller
        else:
            parts += _halves(part)
    return paying


def _halves(gains: Sequence[Gain]) -> list[Sequence[Gain]]:
    middle = len(gains) // 2
    return [gains[:middle], gains[middle:]] if middle else []


def _verify(
    acceptance: Acceptance, start: Policy, before: Build, kept: list[Gain], bandit: Bandit
) -> tuple[Policy, list[Gain], list[str]]:
    """Returns the policy to go on with, its new moves, and the sites that failed a user's test."""
    environment, name, dropped = acceptance.environment, acceptance.name, list[str]()

    def under(gains: Sequence[Gain]) -> Policy:
        return program_moves.with_moves(start, [each.move for each in gains])

    def rank(gains: Sequence[Gain]) -> _Rank:
        build = environment.builds.attempt(name, under(gains))
        return build.program.rank if build else (math.inf,)

    may_retry, bisections = True, 0
    while kept:
        policy = under(kept)
        build = environment.builds.attempt(name, policy)
        if build and build.program.rank >= before.program.rank:
            kept = _paying(kept, rank, before.program.rank) if may_retry else []
            may_retry = False
            continue
        violations = environment.enforcer.violations(name, policy, build) if build else []
        if len(rest := unsuspected(kept, violations)) < len(kept):
            kept = rest
            continue
        if not (fault := acceptance.fault(policy)):
            return policy, kept, dropped
        if (bisections := bisections + 1) > _MOST_BISECTIONS + 1:
            break
        at = acceptance.culprit(kept, under, fault)
        culprit = kept[at].move
        kept = kept[:at] + (kept[at + 1 :] if bisections < _MOST_BISECTIONS else [])
        bandit.forbid(culprit)
        if not violations:
            dropped += map(str, culprit.pins)
            sites = ' and '.join(f'`{site}`' for site in culprit.pins)
            environment.terminal.warn(f'dropped the decision {sites}, with which {fault.message}')
    return start, [], dropped
