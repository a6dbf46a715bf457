"""`pretrained-size` on pinned projects that it never saw, and on real executables."""

from benchmarks import executables
from benchmarks.workspace import Figures, Workspace, saving
from compiler_opt.sample_projects import projects


def run(workspace: Workspace) -> Figures:
    unseen = list(projects.TEST)
    for mode in ('thin', 'full'):
        unseen += [executables.executable(workspace, name, mode) for name in ('fasttext', 'cmark')]
    figures = {each.name: saving(workspace.captured(each), 'pretrained-size') for each in unseen}
    return figures | {
        f'{each.name} without the import rule': saving(
            workspace.captured(each), workspace.without_rules()
        )
        for each in unseen
        if each.name.endswith('thin')
    }
