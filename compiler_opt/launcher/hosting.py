"""Runs one compiler command with policies answering, and again without them if that fails."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from compiler_opt import terminal
from compiler_opt.errors import CompileError, InputError
from compiler_opt.launcher import resident
from compiler_opt.launcher.advice import Brief, Request, Source
from compiler_opt.launcher.command import Work
from compiler_opt.llvm import process

if TYPE_CHECKING:
    from compiler_opt.launcher.panel import Panel

_LINK_TIME_FACTOR = 10
_FOLDER_DESCRIPTOR = 63
_FAILURES = (CompileError, InputError, OSError)


class Host(NamedTuple):
    command: Sequence[str]
    work: Work
    places: Sequence[Path]  # Of the policies.
    timeout: float
    log: str | None
    linger: float  # Seconds.

    def run(self) -> int:
        """Returns the compiler's exit status."""
        shares = self.linger and self.log is None
        if shares and (other := resident.claim(self.places)):
            try:
                process.fork_guard()
                self._attempt(other)
                return 0
            except resident.Lost:
                pass
            except _FAILURES as failure:
                return self._fall_back(failure)

        from compiler_opt.launcher.panel import Panel

        panel = Panel(self.places, self.command[0] if self.log else None)
        try:
            self._attempt(panel)
        except _FAILURES as failure:
            if not (status := self._fall_back(failure)):
                panel.forget()
                self._record(panel, str(failure))
            return status
        self._record(panel, None)
        if shares:
            resident.linger(self.linger, Panel)
        return 0

    def _fall_back(self, failure: Exception) -> int:
        # Only the plain command can tell a fault of the policy from a fault in the source.
        if status := subprocess.call(self.command, close_fds=False):
            return status if status > 0 else 128 - status
        terminal.complain(
            'compiler-opt',
            f"warning: {self.work.name} is built with LLVM's heuristic; "
            f'under the policy: {failure}',
        )
        return 0

    def _attempt(self, source: Source) -> None:
        """Holds the compiler's output back until it is known to have succeeded."""
        with contextlib.ExitStack() as stack:
            folder = stack.enter_context(process.scratch())
            stdout = stack.enter_context(tempfile.TemporaryFile(dir=folder))
            seen_as, inherited = _constant_name(folder)
            for descriptor in inherited:
                stack.callback(os.close, descriptor)
            request = Request(folder, seen_as, self.work.thinlto_cache is not None)
            brief, readers = stack.enter_context(source.answering(request))
            outcome = process.run(
                self._with(brief),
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

    def _with(self, brief: Brief) -> list[str]:
        (compiler, *arguments), options = self.command, brief.options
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
                options = [*options, *brief.full_lto_options]
            # Parallel back ends would share the pipes, and the cache does not know the policy.
            last = [f'-plugin-opt={each}' for each in (*options, 'jobs=1', 'lto-partitions=1')]
            if self.work.thinlto_cache:
                last.append(f'{self.work.thinlto_cache}/policy-{brief.digest}')
        quietly = ['--start-no-unused-arguments', *first, '--end-no-unused-arguments']
        for_linker = [word for option in last for word in ('-Xlinker', option)]
        return [compiler, *quietly, *arguments, *for_linker]

    def _record(self, panel: 'Panel', fallback: str | None) -> None:
        if self.log is None:
            return
        names = {'input': self.work.name, 'output': self.work.output}
        lines = [names | each | {'fallback': fallback} for each in panel.tally()]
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
        os.dup2(descriptor, _FOLDER_DESCRIPTOR)
        os.close(descriptor)
        descriptor = _FOLDER_DESCRIPTOR
    return f'/proc/self/fd/{descriptor}', [descriptor]
