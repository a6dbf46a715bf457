"""Runs one compiler command with policies answering, and again without them if that fails."""

import contextlib
import fcntl
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from compiler_opt.deploy.command import Work, is_bare_metal
from compiler_opt.deploy.policies import Policies
from compiler_opt.errors import CompileError, Error, InputError
from compiler_opt.execution.flags import PolicyFlags, through_driver
from compiler_opt.system import process, terminal

_LINK_TIME_FACTOR = 10  # An LTO link may take this many times the timeout of a compile.
_FOLDER_DESCRIPTOR = 27  # Shells take theirs from 10 up and from 63 down.


class SteeredCompile(NamedTuple):
    """One compiler command, and the policies that are to steer it."""

    command: Sequence[str]
    work: Work
    places: Sequence[Path]  # The policies' folders.
    timeout: float
    log: str | None
    wrappers: Sequence[str] = ()  # What runs the command: `env`, `ccache`, a script.
    strict: bool = False

    def run(self) -> int:
        """Returns the compiler's exit status."""
        process.stop_tools_with_us()
        policies = Policies(self.places, self.log is not None, self.work.records_flags)
        try:
            self._attempt(policies)
        except (CompileError, InputError, OSError) as failure:
            if not (status := self._fall_back(failure)):
                policies.advisors.clear()
                self._record(policies, str(failure))
            return status
        # If nothing was asked behind a wrapper, a compiler cache has supplied the object.
        if not self.wrappers or any(each.layout for each in policies.advisors.values()):
            self._record(policies, None)
        return 0

    def _fall_back(self, failure: Exception) -> int:
        # Only the plain command can tell a fault of the policy from a fault in the source.
        if status := subprocess.call([*self.wrappers, *self.command], close_fds=False):
            return status if status > 0 else 128 - status
        if self.strict:
            if self.work.output and os.path.isfile(self.work.output):
                # Otherwise the next build would treat the output as up to date.
                os.unlink(self.work.output)
            raise Error(f'{self.work.name} fails under the policy: {failure}; leave out --strict')
        terminal.complain(
            'compiler-opt',
            f"warning: {self.work.name} is built with LLVM's heuristic; "
            f'under the policy: {failure}',
        )
        return 0

    def _attempt(self, policies: Policies) -> None:
        """Holds the compiler's output back until it is known to have succeeded."""
        if not policies.are_fitted and is_bare_metal(self.command):
            raise InputError(
                'on bare metal, a policy applies only once it is fitted to the link, as a run of '
                '`compiler-opt train` or `tune` on that link is'
            )
        with contextlib.ExitStack() as stack:
            folder = stack.enter_context(process.scratch())
            stdout = stack.enter_context(tempfile.TemporaryFile(dir=folder))
            seen_as, inherited = _constant_name(folder)
            for descriptor in inherited:
                stack.callback(os.close, descriptor)
            compiler = os.path.abspath(shutil.which(self.command[0]) or self.command[0])
            connection = stack.enter_context(policies.connect(compiler, folder, seen_as))
            if (levels := policies.size_levels) and self.work.level not in (None, *levels):
                fault = (
                    f'{self.work.name} is built at {self.work.level}, and the policy is for size'
                )
                if self.strict:
                    raise Error(f'{fault}; build it at {levels[0]}')
                terminal.complain('compiler-opt', f'warning: {fault}, at {levels[0]}')
            outcome = process.run(
                self._with(connection.flags, policies.digest),
                self.timeout * (_LINK_TIME_FACTOR if self.work.links_with_lto else 1),
                readers=connection.readers,
                stdout=stdout,
                keep_output=sys.maxsize,
                pass_fds=inherited,
            )
            if outcome.status:
                raise CompileError(outcome.problem())
            stdout.seek(0)
            with contextlib.suppress(OSError, AttributeError):  # The reader of the output has gone.
                sys.stderr.buffer.write(outcome.output)
                sys.stdout.buffer.write(stdout.read())

    def _with(self, flags: PolicyFlags, digest: str) -> list[str]:
        compiler, *arguments = self.command
        first = ['-fno-crash-diagnostics', *flags.for_compile()]
        if (
            os.isatty(2)
            and os.environ.get('TERM', 'dumb') != 'dumb'
            and not (self.work.chooses_colours or self.work.records_flags)
        ):
            first += [] if os.environ.get('NO_COLOR') else ['-fcolor-diagnostics']
        last = flags.for_linker(self.work.full_lto) if self.work.links_with_lto else []
        if last and self.work.thinlto_cache:  # That cache does not know which policy was used.
            last.append(f'{self.work.thinlto_cache}/policy-{digest}')
        quietly = ['--start-no-unused-arguments', *first, '--end-no-unused-arguments']
        return [*self.wrappers, compiler, *quietly, *arguments, *through_driver(last)]

    def _record(self, policies: Policies, fallback: str | None) -> None:
        if self.log is None:
            return
        names = {'input': self.work.name, 'output': self.work.output}
        lines = [names | each | {'fallback': fallback} for each in policies.tally()]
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
    with contextlib.suppress(OSError):  # `ulimit -n` is lower.
        first, descriptor = descriptor, fcntl.fcntl(descriptor, fcntl.F_DUPFD, _FOLDER_DESCRIPTOR)
        os.close(first)
    return f'/proc/self/fd/{descriptor}', [descriptor]
