"""The same training on a program's own link and on the stand-in, both judged by the real link."""

from benchmarks import executables
from benchmarks.workspace import Figures, Workspace, saving, within


def _project(workspace: Workspace, name: str) -> Figures:
    bindings, figures = [within(3000)], {}
    stand_in = workspace.fit('train', f'link-{name}', workspace.corpus(name), *bindings)
    for lto in ('none', 'thin'):
        program = workspace.captured(executables.executable(workspace, name, lto))
        own = workspace.fit('train', f'link-{program.name}', program, *bindings)
        figures[lto] = {'stand_in': saving(program, stand_in), 'own_link': saving(program, own)}
    return figures


def run(workspace: Workspace) -> Figures:
    return {name: _project(workspace, name) for name in ('marisa', 'leveldb', 'ninja')}
