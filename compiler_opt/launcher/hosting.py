"""Runs one compiler command with policies answering, and again without them if that fails."""

import contextlib
import dataclasses
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from compiler_opt import terminal
from compiler_opt.errors import CompileError, InputError
from compiler_opt.launcher.command import Work
from compiler_opt.llvm import process
from compiler_opt.llvm.channel import Channel
from compiler_opt.policy import files, folders
from compiler_opt.policy.advisor import Advisor
from compiler_opt.policy.network import Policy

_LINK_TIME_FACTOR = 10
_FOLDER_DESCRIPTOR = 63


def load(places: Sequence[Path]) -> list[Policy]:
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


@dataclasses.dataclass(frozen=True)
class Host:
    command: Sequence[str]
    work: Work
    policies: Sequence[Policy]
    timeout: float
    log: str | None

    def run(self) -> int:
        """Returns the compiler's exit status."""
        advisors = [Advisor(policy.problem, policy) for policy in self.policies]
        try:
            self._attempt(advisors)
        except (CompileError, InputError, OSError) as failure:
            # Only the plain command can tell a fault of the policy from a fault in the source.
            if status := subprocess.call(self.command, close_fds=False):
                return status if status > 0 else 128 - status
            terminal.complain(
                'compiler-opt',
                f"warning: {self.work.name} is built with LLVM's heuristic; "
                f'under the policy: {failure}',
            )
            self._record(
                [Advisor(policy.problem, policy) for policy in self.policies], str(failure)
            )
        else:
            self._record(advisors, None)
        return 0

    def _attempt(self, advisors: Sequence[Advisor]) -> None:
        """Holds the compiler's output back until it is known to have succeeded."""
        with contextlib.ExitStack() as stack:
            folder = stack.enter_context(process.scratch())
            stdout = stack.enter_context(tempfile.TemporaryFile(dir=folder))
            seen_as, inherited = _constant_name(folder)
            readers, options = {}, []
            for policy, advisor in zip(self.policies, advisors, strict=True):
                problem = policy.problem
                channel = Channel(f'{folder}/{problem.name}', advisor)
                stack.callback(channel.close)
                readers[channel.questions] = channel.answer
                options += problem.options(f'{seen_as}/{problem.name}', self._asks_default(policy))
            outcome = process.run(
                self._with(options),
                self.timeout * (_LINK_TIME_FACTOR if self.work.links_with_lto else 1),
                readers=readers,
                stdout=stdout,
                keep_output=sys.maxsize,
                pass_fds=inherited,
            )
            if outcome.status:
                raise CompileError(outcome.problem())
            stdout.seek(0)
            with contextlib.suppress(OSError, AttributeError):  # Nobody is listening.
                sys.stderr.buffer.write(outcome.output)
                sys.stdout.buffer.write(stdout.read())

    def _asks_default(self, policy: Policy) -> bool:
        if not (self.log and policy.problem.default_feature):
            return False
        from compiler_opt.rollout import abilities

        return abilities.probe(self.command[0], policy.problem).sends_default

    def _with(self, options: Sequence[str]) -> list[str]:
        compiler, *arguments = self.command
        first = ['-fno-crash-diagnostics', *(w for option in options for w in ('-mllvm', option))]
        if (
            os.isatty(2)
            and os.environ.get('TERM', 'dumb') != 'dumb'
            and not self.work.chooses_colours
        ):
            first += [] if os.environ.get('NO_COLOR') else ['-fcolor-diagnostics']
        last = []
        if self.work.links_with_lto:
            if self.work.full_lto:
                options = [
                    *options,
                    *(o for p in self.policies for o in p.problem.full_lto_options),
                ]
            # Parallel back ends would share the pipes, and the cache does not know the policy.
            last = [f'-plugin-opt={each}' for each in (*options, 'jobs=1', 'lto-partitions=1')]
            if self.work.thinlto_cache:
                import hashlib  # It loads OpenSSL, which other commands can do without.

                digest = hashlib.sha256(b''.join(map(files.serialise, self.policies))).hexdigest()
                last.append(f'{self.work.thinlto_cache}/policy-{digest[:16]}')
        quietly = ['--start-no-unused-arguments', *first, '--end-no-unused-arguments']
        for_linker = [word for option in last for word in ('-Xlinker', option)]
        return [compiler, *quietly, *arguments, *for_linker]

    def _record(self, advisors: Sequence[Advisor], fallback: str | None) -> None:
        if self.log is None:
            return
        lines = [
            {
                'input': self.work.name,
                'output': self.work.output,
                'problem': policy.problem.name,
                'decisions': len(advisor.actions),
                'differing_decisions': advisor.differences()
                if policy.problem.default_feature
                else None,
                'fallback': fallback,
            }
            for policy, advisor in zip(self.policies, advisors, strict=True)
        ]
        try:
            with open(
                self.log, 'ab', buffering=0
            ) as log:  # One write, so parallel jobs do not mix.
                log.write(''.join(json.dumps(line) + '\n' for line in lines).encode())
        except OSError as error:
            terminal.complain('compiler-opt', f'warning: cannot write {self.log}: {error.strerror}')


def _constant_name(folder: str) -> tuple[str, list[int]]:
    """A name for the folder that never changes, as a build may record its flags in the object."""
    if not os.path.isdir('/proc/self/fd'):
        return folder, []
    descriptor = os.open(folder, os.O_RDONLY)
    if not os.path.exists(f'/proc/self/fd/{_FOLDER_DESCRIPTOR}'):
        descriptor = os.dup2(descriptor, _FOLDER_DESCRIPTOR)
    return f'/proc/self/fd/{descriptor}', [descriptor]
