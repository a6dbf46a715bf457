"""The policies of one compiler command, answering in this process. It imports NumPy."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from compiler_opt.errors import InputError
from compiler_opt.launcher.advice import PolicyFlags, Readers, Request
from compiler_opt.llvm import plugin
from compiler_opt.llvm.channel import Channel
from compiler_opt.policy import files, folders, packed, pins
from compiler_opt.policy.advisor import Advisor
from compiler_opt.policy.network import Policy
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
        job = 'inlining' if policy.problem.uses_plugin else policy.problem.name
        if policies.setdefault(job, policy) is not policy:
            raise InputError(f'two policies are for {job}; give one of them')
    return list(policies.values())


@contextlib.contextmanager
def _recorded(stem: Path, advisor: Advisor) -> Iterator[None]:
    yield
    for record in plugin.records(stem):
        advisor.note(*record)


class Policies:
    """Loaded policies, one for each problem, and the decisions that they have made."""

    def __init__(
        self, places: Sequence[Path], compared_with: str | None = None, same_flags: bool = False
    ) -> None:
        """`compared_with` is a compiler to ask for its own choices as well, for `tally`.

        With `same_flags` the channel does not ask, as that takes one flag more.
        """
        self._same_flags = same_flags
        self._policies, self._compared_with = _load(places), compared_with
        names = (folders.FILE, pins.FILE)
        self._digest = storage.digest(*(place / name for place in places for name in names))[:16]
        self.forget()

    def forget(self) -> None:
        """Drops the decisions made so far."""
        self._advisors = [(each, Advisor(each.problem, each)) for each in self._policies]

    @contextlib.contextmanager
    def answering(self, request: Request) -> Iterator[tuple[PolicyFlags, Readers]]:
        """The digest is in the flags, so a compiler cache anywhere behind us knows the policy."""
        problems, readers = [policy.problem for policy in self._policies], {}
        levels = problems[0].levels if all(each.measures_size for each in problems) else ()
        flags = PolicyFlags([], [], self._digest if request.with_digest else '', levels=levels)
        with contextlib.ExitStack() as stack:
            for policy, advisor in self._advisors:
                problem = policy.problem
                name = f'{problem.name}-{self._digest}'
                if problem.uses_plugin:
                    name += f'-{plugin.built(request.compiler).parent.name[:16]}'
                    content = packed.pack(policy, record=bool(self._compared_with))
                    plugin.place(request.compiler, stem := Path(request.folder, name), content)
                    stack.enter_context(_recorded(stem, advisor))
                    flags = flags._replace(plugin=f'{request.seen_as}/{name}{plugin.LOADER}')
                    continue
                channel = Channel(f'{request.folder}/{name}', advisor)
                stack.callback(channel.close)
                readers[channel.questions] = channel.answer
                base = f'{request.seen_as}/{name}'
                flags.options.extend(problem.options(base, self._asks_default(policy)))
                flags.full_lto_options.extend(problem.full_lto_options)
            yield flags, readers

    @property
    def were_asked(self) -> bool:
        return any(advisor.layout for _, advisor in self._advisors)

    def _asks_default(self, policy: Policy) -> bool:
        if self._same_flags or not (self._compared_with and policy.problem.default_feature):
            return False
        from compiler_opt.rollout import capabilities

        return capabilities.detect(self._compared_with, policy.problem).sends_default

    def tally(self) -> list[dict[str, Any]]:
        return [
            {
                'problem': policy.problem.name,
                'decisions': len(advisor.actions),
                'differing_decisions': advisor.differences()
                if policy.problem.uses_plugin
                or (policy.problem.default_feature and not self._same_flags)
                else None,
            }
            for policy, advisor in self._advisors
        ]
