"""Three seeds of on-policy PPO from the clone, within 3,000 compiles each."""

from benchmarks import linked
from benchmarks.learning import KEEP_CHECKPOINTS, SEEDS
from benchmarks.workspace import TRAINING, Figures, Workspace, effort, within

_MARKS = (500, 1000, 2000, 3000)


def run(workspace: Workspace) -> Figures:
    figures = {}
    for seed in SEEDS:
        bindings = ['Trainer.start=clone', f'Trainer.seed={seed}', within(3000), *KEEP_CHECKPOINTS]
        root = workspace.train(f'ppo-{seed}', TRAINING, bindings, 'inlining.gin ppo.gin')
        figures[str(seed)] = effort(root) | {
            'saved': linked.savings(workspace, root, ['fasttext', 'cmark']),
            'curve': linked.curve(workspace, root, _MARKS),
        }
    return figures
