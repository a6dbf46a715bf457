"""The policies of one launched command, and a count of their decisions."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from compiler_opt.errors import InputError
from compiler_opt.execution import routes
from compiler_opt.execution.flags import PolicyFlags
from compiler_opt.policy import files, folders
from compiler_opt.policy.advisor import Advisor
from compiler_opt.policy.network import Policy
from compiler_opt.policy.packed import Record
from compiler_opt.problems.base import Problem
from compiler_opt.system import storage


def _load(places: Sequence[Path]) -> list[Policy]:
    policies: dict[str, Policy] = {}
    for folder in places:
        if folders.is_foreign(folder):
            raise InputError(
                f'{folder} holds only a SavedModel, which needs TensorFlow; clone it with '
                f'`compiler-opt train` and Trainer.warmstart_policy_dir={folder}'
            )
        policy = files.load(folder)
        job = 'inlining' if policy.problem.objective.is_linked else policy.problem.name
        if policies.setdefault(job, policy) is not policy:
            raise InputError(f'two policies are for {job}; give one of them')
    return list(policies.values())


class Policies:
    """One policy for each problem."""

    def __init__(self, places: Sequence[Path], counts: bool, same_flags: bool) -> None:
        """With `counts`, `tally` can compare the decisions with LLVM's.

        On the channel that takes one more flag, which `same_flags` forbids.
        """
        self._policies, self._counts, self._same_flags = _load(places), counts, same_flags
        texts = (place / name for place in places for name in files.TEXT_FILES)
        self.digest = storage.digest(*map(folders.network_file, places), *texts)[:16]
        self.advisors: dict[str, Advisor] = {}  # By problem, for the latest command.

    @property
    def are_fitted(self) -> bool:
        return all(policy.is_fitted for policy in self._policies)

    @property
    def size_levels(self) -> Sequence[str]:
        """The optimisation levels that they are meant for, if all of them are for size."""
        problems = [policy.problem for policy in self._policies]
        return (
            problems[0].objective.levels
            if all(each.objective.is_linked for each in problems)
            else ()
        )

    @contextlib.contextmanager
    def connect(self, clang: str, folder: str, alias: str) -> Iterator[routes.Connection]:
        """The flags hold the policies' digest, so that a compiler cache behind us knows them."""
        flags, readers = PolicyFlags(), dict[int, Callable[[], None]]()
        with contextlib.ExitStack() as stack:
            for policy in self._policies:
                problem, route = policy.problem, routes.of(policy.problem)
                decider = route.prepared(policy, Record.ALL if self._counts else Record.NOTHING)
                stem = Path(folder, f'{problem.name}-{self.digest}')
                connection = stack.enter_context(
                    route.connect(clang, decider, stem, self._asks_default(clang, problem), alias)
                )
                assert connection.advisor is not None
                self.advisors[problem.name] = connection.advisor
                flags = flags.merged(connection.flags)
                readers.update(connection.readers)
            yield routes.Connection(None, flags, readers)

    def _knows_default(self, problem: Problem) -> bool:
        return problem.reads_default or bool(problem.default_feature and not self._same_flags)

    def _asks_default(self, clang: str, problem: Problem) -> bool:
        if problem.reads_default or not (self._counts and self._knows_default(problem)):
            return False
        from compiler_opt.execution import capabilities

        return capabilities.detect(clang, problem).sends_default

    def tally(self) -> list[dict[str, Any]]:
        """The figures of `--log`, for each policy."""
        lines = []
        for policy in self._policies:
            problem = policy.problem
            advisor = self.advisors.get(problem.name) or Advisor(problem, policy)
            differing = advisor.differences() if self._knows_default(problem) else None
            counts = {'decisions': len(advisor.actions), 'differing_decisions': differing}
            lines.append({'problem': problem.name, **counts})
        return lines
