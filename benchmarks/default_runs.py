"""`train` with default settings, twice on each of five programs that it does not know."""

from benchmarks import executables
from benchmarks.workspace import Figures, Workspace, saving
from compiler_opt.corpus import corpus
from compiler_opt.run_dir import run_files
from compiler_opt.sample_projects import projects

_SEEDS = (0, 1)
_EARLY_BUILDS = 40


def programs(workspace: Workspace) -> list[projects.Project]:
    return [
        projects.BY_NAME['cmark'].linked(),
        projects.BY_NAME['libyaml'].for_target('m4'),
        executables.firmware(workspace),
        executables.executable(workspace, 'marisa'),
        projects.BY_NAME['hiredis'],
    ]


def _run(workspace: Workspace, project: projects.Project, seed: int) -> Figures:
    path = workspace.captured(project)
    root = workspace.fit('train', f'default-{project.name}-{seed}', path, f'Trainer.seed={seed}')
    history, modules = run_files.read_history(root), len(corpus.load(path).link_inputs)
    curve = [(row['compiles'] / modules, row['validation_reward'] or 0.0) for row in history.scored]
    return {
        'curve': curve,
        'early': max(saved for builds, saved in curve if builds <= _EARLY_BUILDS),
        'best': history.best_reward,
        'evaluate': saving(path, root),
        'seconds': history.progress.seconds,
    }


def run(workspace: Workspace) -> Figures:
    return {p.name: [_run(workspace, p, seed) for seed in _SEEDS] for p in programs(workspace)}
