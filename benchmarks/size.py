"""`pretrained-size` on pinned projects that it never saw, and on real executables."""

from benchmarks import executables
from benchmarks.workspace import Figures, Workspace, saving
from compiler_opt.sample_projects import projects

_PORTABLE = ('libyaml', 'cmark')  # The others need an operating system's headers.


def run(workspace: Workspace) -> Figures:
    unseen = [*projects.TEST, *projects.SELECTION]
    unseen += [projects.BY_NAME[name].for_target(t) for name in _PORTABLE for t in projects.TARGETS]
    unseen += [executables.executable(workspace, 'fasttext', m) for m in ('none', 'thin', 'full')]
    unseen += [projects.BY_NAME['cmark'].linked(mode) for mode in ('thin', 'full')]
    unseen.append(executables.firmware(workspace))
    return {each.name: saving(workspace.captured(each), 'pretrained-size') for each in unseen}
