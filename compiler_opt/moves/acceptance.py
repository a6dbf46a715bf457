"""Decides whether a run may keep a program: by the constraints, `--check` and `--measure`."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import TypeVar

from compiler_opt.errors import CompileError, InputError
from compiler_opt.moves.tuning import Tuning
from compiler_opt.policy.network import Policy
from compiler_opt.problems.objectives import Rank
from compiler_opt.reward import user_commands
from compiler_opt.reward.builds import Builds
from compiler_opt.reward.enforcement import Enforcer
from compiler_opt.reward.measure import Disqualified
from compiler_opt.reward.parts import Build
from compiler_opt.system import bisection
from compiler_opt.system.terminal import Terminal

T = TypeVar('T')
FAILS = Rank(math.inf, math.inf)  # The rank of a policy that does not build, which sorts last.


@dataclasses.dataclass(frozen=True)
class Acceptance:
    """One program, and the tests that each of its results must pass."""

    builds: Builds
    enforcer: Enforcer
    terminal: Terminal
    name: str
    settings: Tuning

    def require_usable(self, policy: Policy) -> None:
        """Raises InputError if a test cannot be made, or if the plain program fails it."""
        corpus, plain = self.builds.corpora[self.name], self.builds.baselines[self.name]
        if self.settings.check_command and not corpus.link:
            raise InputError('--check needs a program that runs; extract with --target or --link')
        if fault := self._fails_check(plain):
            raise InputError(f'without any policy, {fault}; fix the --check command')
        if self.settings.measure.command:
            self.settings.measure.expected(corpus, plain.linked.program)
        checker = self.enforcer.checker(self.name, policy)
        if not (checker.reads_stack or policy.constraints.may_grow_stack):
            raise InputError(
                'the stack can be checked only on Arm, AArch64, RISC-V and x86; to go on without '
                'that, give --gin_bindings Tuning.may_grow_stack=True'
            )

    def rank(self, policy: Policy) -> Rank:
        build = self.builds.attempt(self.name, policy)
        return build.rank if build else FAILS

    def fault(self, policy: Policy) -> str | None:
        """Why the policy's program cannot be kept, or None. The cheapest test runs first."""
        try:
            build = self.builds.under(self.name, policy)
        except CompileError as error:
            return f'it does not build, as {error}'
        if found := self.enforcer.violations(self.name, policy, build):
            return found[0].message
        return self._fails_check(build) or self._is_too_slow(build)

    def sift(
        self,
        items: Sequence[T],
        under: Callable[[Sequence[T]], Policy],
        most_tries: int = bisection.MOST_TRIES,
    ) -> tuple[list[T], list[T]]:
        """Returns the items that pass together, and the culprits.

        The whole set must be known to fail.
        """
        return bisection.sift(items, lambda some: not self.fault(under(some)), most_tries)

    def _fails_check(self, build: Build) -> str | None:
        if command := self.settings.check_command:
            corpus, seconds = self.builds.corpora[self.name], self.settings.check_seconds
            try:
                user_commands.run(command, corpus, build.linked.program, seconds)
            except CompileError as error:
                return f'--check fails ({error})'
        return None

    def _is_too_slow(self, build: Build) -> str | None:
        measure, allowed = self.settings.measure, self.settings.max_slowdown
        plain = self.builds.baselines[self.name].linked.program
        if not measure.command or build.linked.program == plain:
            return None
        try:
            corpus = self.builds.corpora[self.name]
            found = measure.compare(corpus, plain, build.linked.program, allowed)
        except Disqualified as why:
            return f'--measure fails ({why})'
        if found.counter_fault:
            self.terminal.warn_once(found.counter_fault)
        slowdown = found.slowdown(allowed)
        return slowdown and f'{slowdown}, which is over Tuning.max_slowdown'
