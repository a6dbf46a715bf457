"""What `tune` saves within 30 and 150 builds, and how long its pins last."""

import dataclasses
import itertools
from pathlib import Path

from benchmarks import executables
from benchmarks.workspace import Figures, Workspace, ask, saving
from compiler_opt import projects
from compiler_opt.corpus import corpus
from compiler_opt.run_dir import run_files

_MARKS = (30, 150)
_LUA_VERSIONS = ('5.1', '5.2', '5.3', '5.4')


def tuned(workspace: Workspace, project: projects.Project, *bindings: str) -> Path:
    return workspace.fit('tune', f'tune-{project.name}', workspace.captured(project), *bindings)


def _curve(workspace: Workspace, project: projects.Project) -> Figures:
    rows = run_files.read_history(tuned(workspace, project)).scored
    modules = len(corpus.load(workspace.captured(project)).link_inputs)
    curve = [(row['compiles'] / modules, row['validation_reward'] or 0.0) for row in rows]
    within = {str(n): max(saved for builds, saved in curve if builds <= n) for n in _MARKS}
    return {'start': curve[0][1], **within}


def _lua(version: str) -> projects.Project:
    name = 'lua' + version.replace('.', '')
    folder = f'third-party/{name}' + '/src' * (version == '5.1')
    latest = projects.BY_NAME['lua']
    return (
        latest if folder == latest.folder else dataclasses.replace(latest, name=name, folder=folder)
    )


def _next_version(workspace: Workspace, old: projects.Project, new: projects.Project) -> Figures:
    root = tuned(workspace, old, 'Trainer.num_iterations=5')
    moved = ask('evaluate', f'--data_path={workspace.captured(new)}', f'--policy={root}')
    return {
        'network': [saving(workspace.captured(each), 'pretrained-size') for each in (old, new)],
        'with_pins': [saving(workspace.captured(old), root), moved['linked_saving_percent']],
        'pins': [moved['pins'], moved['applied_pins']],
    }


def run(workspace: Workspace) -> Figures:
    chosen = [projects.BY_NAME[name] for name in ('libyaml', 'lua', 'cmark', 'fasttext')]
    chosen += [each.for_target('m4') for each in chosen[:2]]
    chosen += [projects.BY_NAME['fasttext'].linked(lto) for lto in ('full', 'thin')]
    chosen.append(executables.firmware(workspace))
    figures = {each.name: _curve(workspace, each) for each in chosen}
    for old, new in itertools.pairwise(_LUA_VERSIONS):
        figures[f'lua {old}, then {new}'] = _next_version(workspace, _lua(old), _lua(new))
    return figures
