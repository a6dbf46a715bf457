"""Decides whether `tune` may keep a program, and finds the change that is to blame if not."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from compiler_opt.algorithms.environment import Environment
from compiler_opt.errors import CompileError, InputError
from compiler_opt.policy.network import Policy
from compiler_opt.reward import user_commands
from compiler_opt.reward.measure import Disqualified, Measure
from compiler_opt.reward.parts import Build
from compiler_opt.system import interrupts

T = TypeVar('T')
Test = Callable[[Policy, Build], str | None]  # It returns why the build fails, if it does.


class Fault(NamedTuple):
    """Why a program cannot be kept."""

    message: str
    test: Test | None  # The one that it fails. None if it does not build.


@dataclasses.dataclass(frozen=True)
class Acceptance:
    """One program's tests, cheapest first: the constraints, `--check` and `--measure`."""

    environment: Environment
    name: str
    check_command: str | None
    check_seconds: float
    measure: Measure
    max_slowdown: float

    def require_usable(self, policy: Policy) -> None:
        """Raises InputError if a test cannot be made, or if the plain program fails it."""
        builds = self.environment.builds
        corpus, plain = builds.corpora[self.name], builds.baselines[self.name]
        if self.check_command and not corpus.link:
            raise InputError('--check needs a program that runs; extract with --target or --link')
        if fault := self._fails_check(policy, plain):
            raise InputError(f'without any policy, {fault}; fix the --check command')
        if self.measure.command:
            self.measure.expected(corpus, plain.linked.program)
        checker = self.environment.enforcer.checker(self.name, policy)
        if not (checker.reads_stack or policy.constraints.may_grow_stack):
            raise InputError(
                'the stack can be checked only on Arm, AArch64, RISC-V and x86; to tune without '
                'that, give --gin_bindings Tuning.may_grow_stack=True'
            )

    def fault(self, policy: Policy) -> Fault | None:
        try:
            build = self.environment.builds.under(self.name, policy)
        except CompileError as error:
            return Fault(f'it does not build, as {error}', None)
        for test in (self.breaks_constraint, self._fails_check, self._is_too_slow):
            if message := test(policy, build):
                return Fault(message, test)
        return None

    def culprit(
        self, items: Sequence[T], under: Callable[[Sequence[T]], Policy], fault: Fault
    ) -> int:
        """Bisects for its index. The fault must come with all the items, and not with none."""
        right, wrong = 0, len(items)
        while wrong - right > 1:
            interrupts.check()
            middle = (right + wrong) // 2
            policy = under(items[:middle])
            try:
                build = self.environment.builds.under(self.name, policy)
                fails = bool(fault.test and fault.test(policy, build))
            except CompileError:
                fails = True
            right, wrong = (right, middle) if fails else (middle, wrong)
        return right

    def breaks_constraint(self, policy: Policy, build: Build) -> str | None:
        found = self.environment.enforcer.violations(self.name, policy, build)
        return found[0].message if found else None

    def _fails_check(self, policy: Policy, build: Build) -> str | None:
        if self.check_command:
            corpus = self.environment.builds.corpora[self.name]
            try:
                user_commands.run(
                    self.check_command, corpus, build.linked.program, self.check_seconds
                )
            except CompileError as error:
                return f'--check fails ({error})'
        return None

    def _is_too_slow(self, policy: Policy, build: Build) -> str | None:
        builds = self.environment.builds
        plain = builds.baselines[self.name].linked.program
        if not self.measure.command or build.linked.program == plain:
            return None
        try:
            found = self.measure.compare(
                builds.corpora[self.name], plain, build.linked.program, self.max_slowdown
            )
        except Disqualified as why:
            return f'--measure fails ({why})'
        if found.counter_fault:
            self.environment.warn_once(found.counter_fault)
        slowdown = found.slowdown(self.max_slowdown)
        return slowdown and f'{slowdown}, which is over Tuning.max_slowdown'
