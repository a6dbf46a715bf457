"""Picks the shipped policy and puts it in the package: `python -m benchmarks ship`."""

import shutil
import statistics

from benchmarks import learning, linked
from benchmarks.workspace import Figures, Workspace
from compiler_opt import projects
from compiler_opt.policy import folders


def run(workspace: Workspace) -> Figures:
    """It is the seed of `learning` that does best on four projects that none was trained on."""
    names = [project.name for project in projects.SELECTION]
    runs = {seed: learning.train(workspace, seed) for seed in learning.SEEDS}
    saved = {seed: linked.savings(workspace, root, names) for seed, root in runs.items()}
    chosen = max(saved, key=lambda seed: statistics.fmean(saved[seed].values()))
    shutil.copy(runs[chosen] / folders.BEST / folders.FILE, folders.locate(folders.PRETRAINED))
    hand_rule = linked.savings(workspace, linked.HandRule(), names)
    return {'chosen_seed': chosen, 'saved': saved, 'hand_rule': hand_rule}
