"""How much of their gain the pins of one release keep on a later one."""

import dataclasses
import itertools

from benchmarks import tune
from benchmarks.workspace import Figures, Workspace, ask, saving
from compiler_opt import projects, size_projects

_LUA_VERSIONS = ('5.1', '5.2', '5.3', '5.4')
_EARLIER = {
    'hiredis': 'hiredis==1.1.0',
    'libuv': 'uvloop==0.17.0',
    'tree-sitter': 'tree-sitter==0.20.1',
    'yara': 'yara-python==4.1.3',
}


def _lua(version: str) -> projects.Project:
    name = 'lua' + version.replace('.', '')
    folder = f'third-party/{name}' + '/src' * (version == '5.1')
    latest = projects.BY_NAME['lua']
    return (
        latest if folder == latest.folder else dataclasses.replace(latest, name=name, folder=folder)
    )


def _next_version(workspace: Workspace, old: projects.Project, new: projects.Project) -> Figures:
    root = tune.tuned(workspace, old, 'Trainer.num_iterations=5')
    moved = ask('evaluate', f'--data_path={workspace.captured(new)}', f'--policy={root}')
    return {
        'network': [saving(workspace.captured(each), 'pretrained-size') for each in (old, new)],
        'with_pins': [saving(workspace.captured(old), root), moved['linked_saving_percent']],
        'pins': [moved['pins'], moved['applied_pins']],
    }


def run(workspace: Workspace) -> Figures:
    figures = {
        f'lua {old}, then {new}': _next_version(workspace, _lua(old), _lua(new))
        for old, new in itertools.pairwise(_LUA_VERSIONS)
    }
    for name, requirement in _EARLIER.items():
        new = size_projects.BY_NAME[name]
        old = dataclasses.replace(new, name=f'{name}-earlier', requirement=requirement)
        figures[f'{requirement}, then {new.requirement}'] = _next_version(workspace, old, new)
    return figures
