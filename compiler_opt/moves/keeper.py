"""Keeps the moves that pay in one program, as pins and options. It is active search (Bello, 2016).

1. At the start, try each program-wide option (`program_wide`), and each of the most promising
   passes in every function.
2. Build the program in waves of trials, each with many independent moves (`bandit`, `trials`).
   Build it once more with the moves that paid, and keep them if the program is smaller and passes
   every test (`acceptance`).
3. Do the same with the code generator's moves, whose trials need no whole build (`codegen_trials`).
4. To ship them, put the actor's latest network under the kept decisions (`with_actor`). In
   firmware with its own link, leave to GCC the sources that it makes smaller (`with_best_sources`).
"""

import collections
import contextlib
import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from compiler_opt.errors import CompileError, InputError
from compiler_opt.moves import pinning, program_moves, program_wide, starting_policy
from compiler_opt.moves.acceptance import FAILS, Acceptance
from compiler_opt.moves.bandit import Bandit
from compiler_opt.moves.codegen_trials import CodegenTrials
from compiler_opt.moves.program_moves import Move, ProgramMap
from compiler_opt.moves.trials import Gain, Measured, StackForecast, Steps, Trials, unsuspected
from compiler_opt.policy import pins
from compiler_opt.policy.constraints import Constraints
from compiler_opt.policy.critics import Critics
from compiler_opt.policy.network import Policy
from compiler_opt.problems.base import Array
from compiler_opt.problems.objectives import Rank
from compiler_opt.reward import evaluation, source_choice
from compiler_opt.reward.parts import Build, Detail
from compiler_opt.run_dir.history import Row
from compiler_opt.run_dir.search_state import SearchState
from compiler_opt.system import bisection

_CACHED_NETWORKS = 4
_MOST_HALVINGS = 8  # Extra builds, if an iteration's moves cannot be kept together.


class Round(NamedTuple):
    """The result of one iteration's trials."""

    policy: Policy  # With the moves that paid.
    build: Build  # The build of `policy`.
    state: SearchState
    measured: list[Measured]  # Every move whose gain was read, for the critics.
    row: Row


class _Start(NamedTuple):
    """A policy's build, with its flips divided between the two kinds of trial."""

    policy: Policy
    stable: Policy  # The same policy with a pin for each call.
    build: Build
    program: ProgramMap  # The flips that need whole builds.
    codegen: CodegenTrials


class _Stage(NamedTuple):
    """What one set of trials found, once a real build has confirmed it."""

    policy: Policy
    kept: list[Gain]
    dropped: list[str]  # The sites that failed a test.
    measured: list[Measured]
    tried: int


def _with_network(policy: Policy, actor: Policy) -> Policy:
    return dataclasses.replace(policy, weights=actor.weights, encoder=actor.encoder)


class Keeper:
    """The search of one run.

    Its whole state is a `SearchState` and the policy's pins and options.
    """

    def __init__(self, acceptance: Acceptance) -> None:
        self._acceptance, self.settings = acceptance, acceptance.settings
        self._builds, self.name = acceptance.builds, acceptance.name
        # The latest few results of `network_reward`.
        self._alone: list[tuple[tuple[Array, ...], Constraints, Rank]] = []
        self._builds.keeps_snapshots = bool(self.settings.codegen_trials)

    @property
    def plain_cost(self) -> float:
        return self._builds.baselines[self.name].rank.cost

    def begin(self, policy: Policy) -> Policy:
        self._acceptance.require_usable(policy)
        return starting_policy.best_of(policy, self._acceptance, 'the starting policy')

    def passes(self, policy: Policy) -> bool:
        return not self._acceptance.fault(policy)

    def review(self, policy: Policy) -> Policy:
        """The policy itself if it passes today's tests, or else the best part of it that does."""
        acceptance, informed = self._acceptance, self._acceptance.enforcer.informed
        acceptance.require_usable(policy)
        if not acceptance.fault(policy := informed(policy)):
            return policy
        edits_alone = informed(policy.echo().edited(policy.edits))
        if policy.edits.pins and (fault := acceptance.fault(edits_alone)):
            raise InputError(f'with the edits in {pins.FILE}, {fault}; take them out')
        return starting_policy.best_of(policy, acceptance, 'the saved policy')

    def search(self, policy: Policy, state: SearchState, steps: Steps) -> Round:
        builds, settings, bandit = self._builds, self.settings, Bandit(state.copy())
        first = builds.under(self.name, policy, counted=False, afresh=True)
        if settings.tries_options:
            policy = program_wide.improve(policy, bandit.state, self._acceptance, steps)
        before = builds.under(self.name, policy, counted=False)
        start = self._survey(policy)
        whole = self._in_whole_builds(start, bandit, steps, with_sweeps=not state.tried_weight)
        late = _Stage(whole.policy, [], [], [], 0)
        if settings.codegen_trials:
            start = self._survey(whole.policy) if whole.kept else start
            late = self._in_code_generator(start, bandit)
        policy, after = late.policy, builds.under(self.name, late.policy)
        saved_by: dict[str, float] = collections.defaultdict(float)
        if first.rank != before.rank:
            saved_by['program-wide options'] = first.rank.fine - before.rank.fine
        for each in (*whole.kept, *late.kept):
            for kind in (kinds := [flip.kind for flip in each.move.flips] or [each.move.kind]):
                saved_by[kind.title] += each.bytes / len(kinds)
        row: Row = {
            'train_reward': evaluation.percent_saved((self.plain_cost, after.rank.cost)),
            'regret': 100 * (first.rank.cost - after.rank.cost) / self.plain_cost,
            'samples': whole.tried + late.tried,
            'saved_by': dict(saved_by),
            'failed_checks': whole.dropped + late.dropped,
        }
        return Round(policy, after, bandit.state, whole.measured + late.measured, row)

    def _survey(self, policy: Policy) -> _Start:
        build = self._builds.under(self.name, policy, counted=False)
        program = ProgramMap.of(build, policy, may_grow_stack=self.settings.may_grow_stack)
        stable = pinning.by_site(policy, build)
        stable = stable.pinned(program.stabilising_pins() | dict(stable.pins)).edited(policy.edits)
        codegen = CodegenTrials(self._builds, self.name, stable, build)
        codegen.take_flips(program)
        return _Start(policy, stable, build, program, codegen)

    def _waves(self, total: int) -> list[int]:
        """The number of trials in each parallel wave."""
        at_once = self.settings.trials_at_once
        return [min(at_once, total - done) for done in range(0, total, at_once)]

    def _in_whole_builds(
        self, start: _Start, bandit: Bandit, steps: Steps, with_sweeps: bool
    ) -> _Stage:
        builds, name, tried = self._builds, self.name, 0
        policy, stable, before, program, _ = start
        stack = StackForecast(self._acceptance.enforcer, name, stable, before)
        trials = Trials(builds, builds.corpora[name], stable, before, program, bandit, stack)

        def run(wave: list[list[Move]], count: int, are_sweeps: bool = False) -> None:
            nonlocal tried
            trials.keep(trials.measure(wave := wave[: steps.left()], are_sweeps))
            tried += sum(map(len, wave))
            for _ in range(count)[: steps.left()]:
                steps.take(before.rank.cost - sum(each.bytes for each in trials.kept))

        if with_sweeps and (sweeps := bandit.sweeps(program, self.settings.sweeps)):
            run(sweeps, len(sweeps), are_sweeps=True)
        for count in self._waves(self.settings.trials):
            run(bandit.choose(program, count) if steps.left() != 0 else [], count)
        verified, kept, dropped = self._verify(stable, before, trials.kept, bandit)
        return _Stage(verified if kept else policy, kept, dropped, trials.measured, tried)

    def _in_code_generator(self, start: _Start, bandit: Bandit) -> _Stage:
        (policy, stable, before, _, trials), tried = start, 0
        stack = StackForecast(self._acceptance.enforcer, self.name, stable, before)
        for count in self._waves(self.settings.codegen_trials):
            trials.run(wave := bandit.choose(trials.program, count), bandit, stack)
            tried += sum(map(len, wave))
        verified, kept, dropped = self._verify(stable, before, trials.kept, bandit)
        return _Stage(verified if kept else policy, kept, dropped, trials.measured, tried)

    def _verify(
        self, start: Policy, before: Build, kept: list[Gain], bandit: Bandit
    ) -> tuple[Policy, list[Gain], list[str]]:
        """Returns the policy to go on with, its new moves, and the sites that failed a test."""
        acceptance, dropped, may_retry = self._acceptance, list[str](), True

        def under(gains: Sequence[Gain]) -> Policy:
            return program_moves.with_moves(start, [each.move for each in gains])

        while kept:
            build = self._builds.attempt(self.name, policy := under(kept))
            violations = acceptance.enforcer.violations(self.name, policy, build) if build else []
            if build and build.rank >= before.rank:  # Some gains were misread.
                shrinks = bisection.improving(
                    lambda some: acceptance.rank(under(some)) if some else before.rank
                )
                kept.sort(key=lambda each: -each.bytes)
                kept = bisection.sift(kept, shrinks, _MOST_HALVINGS)[0] if may_retry else []
                may_retry = False
            elif len(rest := unsuspected(kept, violations)) < len(kept):
                kept = rest
            elif fault := acceptance.fault(policy):
                # Find every move that fails the user's test, since each is reported. A broken
                # constraint is worth fewer builds.
                tries = _MOST_HALVINGS if violations else bisection.MOST_TRIES
                kept, culprits = acceptance.sift(kept, under, tries)
                for move in (each.move for each in culprits):
                    bandit.forbid(move)
                    if not violations:
                        dropped += map(str, move.pins)
                        sites = ' and '.join(f'`{site}`' for site in move.pins)
                        acceptance.terminal.warn(
                            f'dropped the decision {sites}, with which {fault}'
                        )
            else:
                return policy, kept, dropped
        return start, [], dropped

    def settle(self, found: Round, actor: Policy | None, critics: Critics | None) -> Policy:
        """The policy that the search goes on from.

        It keeps its network, so that the moves' records stay true, unless the actor alone wins.
        """
        policy, build, acceptance = found.policy, found.build, self._acceptance
        self._builds.price_with(critics)
        if actor and self._rank_alone(actor, policy.constraints) < build.rank:
            fresh = dataclasses.replace(_with_network(policy, actor), pins=policy.edits.pins)
            other = starting_policy.best_of(fresh, acceptance, 'the actor')
            if acceptance.rank(other) < build.rank:
                policy, build = other, self._builds.under(self.name, other)
        return self._with_fewer_pins(policy, build)

    def with_actor(self, policy: Policy, actor: Policy) -> Policy:
        """The policy to ship: the actor, with a pin wherever it would change a kept decision.

        If that does not give the same program, it is the policy as it was, so nothing is lost.
        """
        if all(map(np.array_equal, actor.weights, policy.weights)):
            return policy
        build = self._builds.under(self.name, policy, counted=False, afresh=True)
        other = pinning.repeating(_with_network(policy, actor), build)
        made = self._builds.attempt(self.name, other)
        is_same = made and made.linked.program == build.linked.program
        return self._with_fewer_pins(other, made) if made and is_same else policy

    def with_best_sources(self, policy: Policy) -> Policy:
        best = source_choice.smallest(policy, self._builds, self.name, self.passes)
        return (
            best
            if best is policy
            else self._with_fewer_pins(best, self._builds.under(self.name, best))
        )

    def _with_fewer_pins(self, policy: Policy, build: Build) -> Policy:
        for shorter in pinning.fewer(policy, build):
            with contextlib.suppress(CompileError):
                made = self._builds.under(self.name, shorter, afresh=True)
                if made.linked.program == build.linked.program:
                    return shorter
        self._builds.under(self.name, policy, afresh=True)
        return policy

    def network_reward(self, actor: Policy, constraints: Constraints) -> float | None:
        """The percent that the network saves without pins or options, if it builds."""
        rank = self._rank_alone(actor, constraints)
        return None if rank == FAILS else evaluation.percent_saved((self.plain_cost, rank.cost))

    def is_no_worse(self, actor: Policy, other: Policy, constraints: Constraints) -> bool:
        return self._rank_alone(other, constraints) >= self._rank_alone(actor, constraints)

    def _rank_alone(self, actor: Policy, constraints: Constraints) -> Rank:
        for weights, given, rank in self._alone:
            if weights is actor.weights and given == constraints:
                return rank
        network, corpus = actor.alone().constrained(constraints), self._builds.corpora[self.name]
        (build,) = self._builds.build_all(corpus, [network], Detail.TRIAL, counted=False)
        rank = build.rank if isinstance(build, Build) else FAILS
        self._alone = [(actor.weights, constraints, rank), *self._alone[:_CACHED_NETWORKS]]
        return rank
