"""Trains the shipped policy and puts it in the package: `python -m benchmarks ship`."""

import shutil

from benchmarks import learning
from benchmarks.workspace import TRAINING, Figures, Workspace, ask, effort
from compiler_opt import projects
from compiler_opt.policy import folders


def run(workspace: Workspace) -> Figures:
    """It goes on from the first seed of `learning`, on more projects."""
    first = learning.train(workspace, 0)
    names = [*TRAINING, *(project.name for project in projects.MORE_TRAINING)]
    bindings = [f'Trainer.warmstart_policy_dir={first}', 'Budget.max_compiles=2000']
    root = workspace.train('shipped', names, bindings)
    shutil.copy(root / folders.BEST / folders.FILE, folders.locate(folders.PRETRAINED))
    return effort(root) | {'validation_reward': ask('status', root)['best_reward']}
