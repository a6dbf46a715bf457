"""The policies of one compiler command, answering in this process. It imports NumPy."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from compiler_opt.errors import InputError
from compiler_opt.launcher.advice import Brief, Readers, Request
from compiler_opt.llvm.channel import Channel
from compiler_opt.policy import files, folders
from compiler_opt.policy.advisor import Advisor
from compiler_opt.policy.network import Policy


def _load(places: Sequence[Path]) -> list[Policy]:
    policies: dict[str, Policy] = {}
    for folder in places:
        if folders.is_foreign(folder):
            raise InputError(
                f'{folder} holds only a SavedModel, which needs TensorFlow; clone it with '
                f'`compiler-opt train` and Trainer.warmstart_policy_dir={folder}'
            )
        policy = files.load(folder)
        if policies.setdefault(policy.problem.name, policy) is not policy:
            raise InputError(f'two policies are for {policy.problem.name}; give one of them')
    return list(policies.values())


class Panel:
    def __init__(self, places: Sequence[Path], compared_with: str | None = None) -> None:
        """`compared_with` is a compiler to ask for its own choices as well, for `tally`."""
        self._policies, self._compared_with = _load(places), compared_with
        self.forget()

    def forget(self) -> None:
        """Drops the decisions made so far."""
        self._advisors = [(each, Advisor(each.problem, each)) for each in self._policies]

    @contextlib.contextmanager
    def answering(self, request: Request) -> Iterator[tuple[Brief, Readers]]:
        brief, readers = Brief([], [], self._digest() if request.with_digest else ''), {}
        with contextlib.ExitStack() as stack:
            for policy, advisor in self._advisors:
                problem = policy.problem
                channel = Channel(f'{request.folder}/{problem.name}', advisor)
                stack.callback(channel.close)
                readers[channel.questions] = channel.answer
                base = f'{request.seen_as}/{problem.name}'
                brief.options.extend(problem.options(base, self._asks_default(policy)))
                brief.full_lto_options.extend(problem.full_lto_options)
            yield brief, readers

    def _digest(self) -> str:
        import hashlib  # It loads OpenSSL, which other commands can do without.

        return hashlib.sha256(b''.join(map(files.serialise, self._policies))).hexdigest()[:16]

    def _asks_default(self, policy: Policy) -> bool:
        if not (self._compared_with and policy.problem.default_feature):
            return False
        from compiler_opt.rollout import abilities

        return abilities.probe(self._compared_with, policy.problem).sends_default

    def tally(self) -> list[dict[str, Any]]:
        return [
            {
                'problem': policy.problem.name,
                'decisions': len(advisor.actions),
                'differing_decisions': advisor.differences()
                if policy.problem.default_feature
                else None,
            }
            for policy, advisor in self._advisors
        ]
