"""What `pretrained`, the channel's policy, saves on projects that it was not trained on."""

from benchmarks.workspace import Figures, Workspace, saving
from compiler_opt.sample_projects import projects


def run(workspace: Workspace) -> Figures:
    unseen = (*projects.TEST, *projects.SELECTION)
    return {each.name: saving(workspace.captured(each), 'pretrained') for each in unseen}
