"""A priority policy for one program with a profile, judged on a workload that it has not seen."""

import contextlib
from pathlib import Path

from benchmarks import profiled
from benchmarks.workspace import Figures, Workspace, effort
from compiler_opt.corpus import corpus as corpora
from compiler_opt.execution import local
from compiler_opt.llvm import toolchain
from compiler_opt.policy import files, folders
from compiler_opt.reward import evaluation
from compiler_opt.reward.measure import Measure
from compiler_opt.run_dir import run_files

_BINDINGS = ('Trainer.num_iterations=8', 'Validation.every_iterations=1')
_CONTROLS = 20


def train(workspace: Workspace, name: str) -> Path:
    program = profiled.program(workspace, name)
    flags = ['--gin_files=regalloc_priority.gin', f'--measure={program.seen}']
    bindings = [*_BINDINGS, 'Sampling.modules_per_iteration=8']
    return workspace.fit('train', f'speed-{name}', program.corpus, *bindings, flags=flags)


def _builds(corpus: Path, root: Path) -> list[bytes]:
    """The program under LLVM's allocator, and under the run's best policy."""
    tools, policy = toolchain.find(), files.load(folders.locate(str(root)))
    with contextlib.closing(local.LocalExecutor(tools.clang, 600, local.usable_cores())) as pool:
        totals = evaluation.measure(pool, tools, corpora.load(corpus), policy.problem, policy)
    return totals.programs


def _program(workspace: Workspace, name: str) -> Figures:
    program, root = profiled.program(workspace, name), train(workspace, name)
    plain, steered = _builds(program.corpus, root)
    figures, corpus = effort(root), corpora.load(program.corpus)
    figures['seen'] = [row['validation_reward'] for row in run_files.read_history(root).scored]
    for unit in ('instructions', 'seconds'):
        workload = Measure(command=program.unseen, unit=unit)
        figures[unit] = workload.compare(corpus, plain, steered).measured._asdict()
        if name == 'cmark':
            controls = (workload.compare(corpus, plain, plain).measured for _ in range(_CONTROLS))
            figures[unit]['no_difference_from_itself'] = sum(not c.saving for c in controls)
    return figures


def run(workspace: Workspace) -> Figures:
    return {name: _program(workspace, name) for name in profiled.NAMES}
