"""What `tune` saves within 30 and 150 builds."""

from pathlib import Path

from benchmarks import executables
from benchmarks.workspace import Figures, Workspace
from compiler_opt.corpus import corpus
from compiler_opt.run_dir import run_files
from compiler_opt.sample_projects import projects

_MARKS = (30, 150)


def tuned(workspace: Workspace, project: projects.Project, *bindings: str) -> Path:
    return workspace.fit('tune', f'tune-{project.name}', workspace.captured(project), *bindings)


def _curve(workspace: Workspace, project: projects.Project) -> Figures:
    rows = run_files.read_history(tuned(workspace, project)).scored
    modules = len(corpus.load(workspace.captured(project)).link_inputs)
    curve = [(row['compiles'] / modules, row['validation_reward'] or 0.0) for row in rows]
    within = {str(n): max(saved for builds, saved in curve if builds <= n) for n in _MARKS}
    return {'start': curve[0][1], **within}


def run(workspace: Workspace) -> Figures:
    chosen = [projects.BY_NAME[name] for name in ('libyaml', 'lua', 'cmark', 'fasttext')]
    chosen += [each.for_target('m4') for each in chosen[:2]]
    chosen += [projects.BY_NAME['fasttext'].linked(lto) for lto in ('full', 'thin')]
    chosen.append(executables.firmware(workspace))
    return {each.name: _curve(workspace, each) for each in chosen}
