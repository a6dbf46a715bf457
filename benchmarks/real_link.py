"""The same training on a program's own link and on the stand-in, both judged by the real link."""

from benchmarks import executables
from benchmarks.workspace import Figures, Workspace, saving, within

NAMES = ('marisa', 'leveldb', 'ninja')


def compare(workspace: Workspace, name: str, lto: str) -> Figures:
    program = workspace.captured(executables.executable(workspace, name, lto))
    policies = {
        'pretrained': 'pretrained',
        'stand_in': workspace.fit('train', f'link-{name}', workspace.corpus(name), within(3000)),
        'own_link': workspace.fit('train', f'link-{program.name}', program, within(3000)),
    }
    return {kind: saving(program, policy) for kind, policy in policies.items()}


def run(workspace: Workspace) -> Figures:
    return {name: compare(workspace, name, 'none') for name in NAMES}
