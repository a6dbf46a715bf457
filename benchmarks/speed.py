"""Training's time against the same plain compiles, its memory, `plan`, and start-up times."""

import collections
import concurrent.futures
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import gin

from benchmarks import watching
from benchmarks.workspace import COMMAND, Figures, Workspace, ask, run_flags
from compiler_opt.commands import prepare, train
from compiler_opt.corpus.corpus import Module
from compiler_opt.execution import local
from compiler_opt.execution.jobs import Job, Result, T
from compiler_opt.session.session import Session
from compiler_opt.system import storage, terminal

PROJECTS = ('leveldb', 'protobuf-lite', 'lua')


class _CountingExecutor(local.LocalExecutor):
    compiled: collections.Counter[Module]

    def map(
        self, jobs: Sequence[Job[T]], on_result: Callable[[], None] | None = None
    ) -> list[Result[T]]:
        results = super().map(jobs, on_result)
        for result in results:
            self.compiled[result.module] += result.compiles
        return results


def against_plain(root: Path, flags: Sequence[str]) -> Figures:
    """Trains with these flags of `train`, and then makes the same compiles with plain clang."""
    cores = local.usable_cores()
    storage.remove(root)
    gin.clear_config()
    began = time.monotonic()
    setup = prepare.from_flags(train.parse([f'--root_dir={root}', *flags]))
    executor = _CountingExecutor(setup.toolchain.clang, 120, cores)
    executor.compiled = collections.Counter()
    with watching.peak_memory() as peaks:
        Session(root, setup, lambda: executor, ['speed'], terminal.Terminal()).run()
    training = time.monotonic() - began

    def plain(module: Module) -> None:
        command = [setup.toolchain.clang, *module.replay_arguments(), '-o', '/dev/null']
        subprocess.run(command, check=True)

    modules = sorted(executor.compiled.elements(), key=lambda module: -module.size)
    with concurrent.futures.ThreadPoolExecutor(cores) as pool:
        compiling = watching.seconds(lambda: list(pool.map(plain, modules)))

    return {
        'compiles': len(modules),
        'training_seconds': training,
        'plain_seconds': compiling,
        'ratio': training / compiling,
        'trainer_megabytes': peaks['parent'],
        'worker_megabytes': peaks['worker'],
    }


def _answer_seconds(*arguments: str) -> float:
    return watching.side_by_side([watching.running([*COMMAND, *arguments])], 5)[0]


def run(workspace: Workspace) -> Figures:
    root = workspace.root / 'runs' / 'speed'
    flags = run_flags(
        map(workspace.corpus, PROJECTS), ['Trainer.start=clone', 'Budget.max_compiles=1000']
    )
    planned = ask('plan', *flags)
    return against_plain(root, flags) | {
        'planned_seconds': planned['seconds'],
        'help_seconds': _answer_seconds('train', '--help'),
        'status_seconds': _answer_seconds('status', str(root)),
        'doctor_seconds': _answer_seconds('doctor'),
    }
