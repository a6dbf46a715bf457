"""The channel's shipped policy beside the hand rule."""

from benchmarks import linked
from benchmarks.workspace import Figures, Workspace
from compiler_opt import projects
from compiler_opt.policy import folders


def run(workspace: Workspace) -> Figures:
    unseen = [each.name for each in (*projects.TEST, *projects.SELECTION)]
    return {
        'pretrained': linked.savings(workspace, folders.locate(folders.PRETRAINED), unseen),
        'hand_rule': linked.savings(workspace, linked.HandRule(), unseen),
    }
