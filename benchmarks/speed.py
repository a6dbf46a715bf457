"""Training's time against the same plain compiles, its memory, `plan`, and start-up times."""

import concurrent.futures
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import gin

from benchmarks import watching
from benchmarks.workspace import CHANNEL, COMMAND, Figures, Workspace, ask, run_flags
from compiler_opt.commands import prepare, train
from compiler_opt.corpus.corpus import Module
from compiler_opt.execution import local
from compiler_opt.execution.jobs import Job, Result, T
from compiler_opt.session.session import Session
from compiler_opt.system import storage, terminal

PROJECTS = ('leveldb', 'protobuf-lite', 'lua')
_TURN = 200  # Compiles. With so many, the plain side's cores hardly idle at the end of one.


class _TakingTurns(local.LocalExecutor):
    """Repeats its compiles with plain clang every so often, as a machine's speed drifts."""

    def __init__(self, clang: str) -> None:
        super().__init__(clang, 120, local.usable_cores())
        self._owed: list[Module] = []
        self.compiles, self.plain_seconds = 0, 0.0

    def map(
        self, jobs: Sequence[Job[T]], on_result: Callable[[], None] | None = None
    ) -> list[Result[T]]:
        results = super().map(jobs, on_result)
        self._owed += [result.module for result in results for _ in range(result.compiles)]
        # In any other thread, the trainer is at work beside it.
        if len(self._owed) >= _TURN and threading.current_thread() is threading.main_thread():
            self.repeat_plainly()
        return results

    def repeat_plainly(self) -> None:
        def plain(module: Module) -> None:
            subprocess.run([self._clang, *module.replay_arguments(), '-o', '/dev/null'], check=True)

        modules, self._owed = sorted(self._owed, key=lambda module: -module.size), []
        with concurrent.futures.ThreadPoolExecutor(local.usable_cores()) as pool:
            self.plain_seconds += watching.seconds(lambda: list(pool.map(plain, modules)))
        self.compiles += len(modules)


def against_plain(root: Path, flags: Sequence[str]) -> Figures:
    """Trains with these flags of `train`, in turns with the same compiles by plain clang."""
    storage.remove(root)
    gin.clear_config()
    began = time.monotonic()
    setup = prepare.from_flags(train.parse([f'--root_dir={root}', *flags]))
    executor = _TakingTurns(setup.toolchain.clang)
    with watching.peak_memory() as peaks:
        Session(root, setup, lambda: executor, ['speed'], terminal.Terminal()).run()
    training = time.monotonic() - began - executor.plain_seconds
    executor.repeat_plainly()
    return {
        'compiles': executor.compiles,
        'training_seconds': training,
        'plain_seconds': executor.plain_seconds,
        'ratio': training / executor.plain_seconds,
        'trainer_megabytes': peaks['parent'],
        'worker_megabytes': peaks['worker'],
    }


def _answer_seconds(*arguments: str) -> float:
    return watching.side_by_side([watching.running([*COMMAND, *arguments])], 5)[0]


def run(workspace: Workspace) -> Figures:
    root = workspace.root / 'runs' / 'speed'
    flags = run_flags(
        map(workspace.corpus, PROJECTS),
        [*CHANNEL, 'Trainer.start=clone', 'Budget.max_compiles=1000'],
    )
    planned = ask('plan', *flags)
    return against_plain(root, flags) | {
        'planned_seconds': planned['seconds'],
        'help_seconds': _answer_seconds('train', '--help'),
        'status_seconds': _answer_seconds('status', str(root)),
        'doctor_seconds': _answer_seconds('doctor'),
    }
