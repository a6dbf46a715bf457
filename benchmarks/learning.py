"""Three seeds from the clone, with default settings, within 4,000 compiles each."""

from pathlib import Path

from benchmarks import linked
from benchmarks.workspace import ALL_SEVEN, TRAINING, Figures, Workspace, effort, within

SEEDS = (0, 1, 2)
KEEP_CHECKPOINTS = ('Checkpoints.every=100 compiles', 'Checkpoints.keep_periodic=100')
_MARKS = (300, 400, 500, 1000, 2000, 4000)


def train(workspace: Workspace, seed: int) -> Path:
    bindings = ['Trainer.start=clone', f'Trainer.seed={seed}', within(4000), *KEEP_CHECKPOINTS]
    return workspace.train(f'seed-{seed}', TRAINING, bindings)


def run(workspace: Workspace) -> Figures:
    figures = {}
    for seed in SEEDS:
        root = train(workspace, seed)
        figures[str(seed)] = effort(root) | {
            'saved': linked.savings(workspace, root, ALL_SEVEN),
            'curve': linked.curve(workspace, root, _MARKS),
        }
    return figures
