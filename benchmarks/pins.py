"""How much of their gain the pins of one release keep on a later one."""

import dataclasses
import itertools
from pathlib import Path

from benchmarks.workspace import Figures, Workspace, ask, saving
from compiler_opt.policy import files, folders
from compiler_opt.sample_projects import projects, size_projects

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


def _next_version(
    workspace: Workspace,
    old: projects.Project,
    new: projects.Project,
    network: str = folders.PRETRAINED_SIZE,
) -> Figures:
    bindings = ('Trainer.num_iterations=5', f'Trainer.warmstart_policy_dir={network!r}')
    name = f'pins-{old.name}-{Path(network).name}'
    root = workspace.fit('tune', name, workspace.captured(old), *bindings)
    moved = ask('evaluate', f'--data_path={workspace.captured(new)}', f'--policy={root}')
    return {
        'network': [saving(workspace.captured(each), network) for each in (old, new)],
        'with_pins': [saving(workspace.captured(old), root), moved['linked_saving_percent']],
        'pins': [moved['pins'], moved['applied_pins']],
    }


def run(workspace: Workspace) -> Figures:
    figures = {
        f'lua {old}, then {new}': _next_version(workspace, _lua(old), _lua(new))
        for old, new in itertools.pairwise(_LUA_VERSIONS)
    }
    echo = workspace.root / 'echo'
    files.save(files.load(folders.locate(folders.PRETRAINED_SIZE)).echo(), echo)
    figures["lua 5.3 from LLVM's choices, then 5.4"] = _next_version(
        workspace, _lua('5.3'), _lua('5.4'), str(echo)
    )
    for name, requirement in _EARLIER.items():
        new = size_projects.BY_NAME[name]
        old = dataclasses.replace(new, name=f'{name}-earlier', requirement=requirement)
        figures[f'{requirement}, then {new.requirement}'] = _next_version(workspace, old, new)
    return figures
