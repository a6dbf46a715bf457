"""A priority policy for one program with a profile, judged on a workload that it has not seen."""

from pathlib import Path

from benchmarks import profiled
from benchmarks.workspace import Figures, Workspace, effort
from compiler_opt.corpus import corpus as corpora
from compiler_opt.policy import files, folders
from compiler_opt.reward.measure import Measure
from compiler_opt.run_dir import run_files

_BINDINGS = ('Trainer.num_iterations=8', 'Validation.every_iterations=1')
_CONTROLS = 20


def train(workspace: Workspace, name: str) -> Path:
    program = profiled.program(workspace, name)
    flags = ['--gin_files=regalloc_priority.gin', f'--measure={program.seen}']
    bindings = [*_BINDINGS, 'Sampling.modules_per_iteration=8']
    return workspace.fit('train', f'speed-{name}', program.corpus, *bindings, flags=flags)


def _builds(workspace: Workspace, path: Path, root: Path) -> list[bytes]:
    """The program under LLVM's allocator, and under the run's best policy."""
    policy = files.load(folders.locate(str(root)))
    with workspace.builds(path, policy.problem) as (builds, corpus):
        sides = builds.baselines[corpus.name], builds.build(corpus, policy)
    return [each.linked.program for each in sides]


def _program(workspace: Workspace, name: str) -> Figures:
    program, root = profiled.program(workspace, name), train(workspace, name)
    plain, steered = _builds(workspace, program.corpus, root)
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
