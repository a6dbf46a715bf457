"""`pretrained-size` on every pinned project that it never saw, and on real executables."""

from benchmarks import executables
from benchmarks.workspace import Figures, Workspace, saving
from compiler_opt import projects, size_projects

_FOR_M4 = ('libyaml', 'cmark')  # The others need an operating system's headers.


def run(workspace: Workspace) -> Figures:
    seen = {(each.requirement, each.folder) for each in size_projects.ALL}
    unseen = [p for p in projects.BY_NAME.values() if (p.requirement, p.folder) not in seen]
    unseen += [projects.BY_NAME[name].for_target('m4') for name in _FOR_M4]
    unseen += [executables.executable(workspace, 'fasttext', m) for m in ('none', 'thin', 'full')]
    unseen.append(executables.firmware(workspace))
    return {each.name: saving(workspace.captured(each), 'pretrained-size') for each in unseen}
