"""Training's time against the same plain compiles, its memory, `plan`, and start-up times."""

import collections
import concurrent.futures
import subprocess
import time
from collections.abc import Callable, Sequence

from benchmarks import watching
from benchmarks.workspace import COMMAND, Figures, Workspace, ask, run_flags
from compiler_opt import storage, terminal
from compiler_opt.commands import prepare, train
from compiler_opt.llvm.corpus import Module
from compiler_opt.rollout import local
from compiler_opt.rollout.jobs import Job, Result, T
from compiler_opt.training.session import Session


class _CountingExecutor(local.LocalExecutor):
    compiled: collections.Counter[Module]

    def map(
        self, jobs: Sequence[Job[T]], on_result: Callable[[], None] | None = None
    ) -> list[Result[T]]:
        results = super().map(jobs, on_result)
        for result in results:
            self.compiled[result.module] += result.compiles
        return results


def run(workspace: Workspace) -> Figures:
    root, cores = workspace.root / 'runs' / 'speed', local.usable_cores()
    storage.remove(root)
    bindings = ['Trainer.start=clone', 'Budget.max_compiles=1000']
    flags = run_flags(map(workspace.corpus, ('leveldb', 'protobuf-lite', 'lua')), bindings)
    planned = ask('plan', *flags)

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

    def answer_seconds(*arguments: str) -> float:
        return watching.side_by_side([watching.running([*COMMAND, *arguments])], 5)[0]

    return {
        'compiles': len(modules),
        'training_seconds': training,
        'plain_seconds': compiling,
        'ratio': training / compiling,
        'planned_seconds': planned['seconds'],
        'trainer_megabytes': peaks['parent'],
        'worker_megabytes': peaks['worker'],
        'help_seconds': answer_seconds('train', '--help'),
        'status_seconds': answer_seconds('status', str(root)),
        'doctor_seconds': answer_seconds('doctor'),
    }
