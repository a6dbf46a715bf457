"""What the documented patience would have saved on the full runs of `learning`."""

from benchmarks import learning, linked
from benchmarks.workspace import Figures, Workspace
from compiler_opt.config import config
from compiler_opt.run_dir import run_files
from compiler_opt.run_dir.history import History
from compiler_opt.training.trainer import Trainer


def run(workspace: Workspace) -> Figures:
    rule = config.load(['examples/patience.gin'], []).build(Trainer).patience
    figures = {}
    for seed in learning.SEEDS:
        root = learning.train(workspace, seed)
        full, part = run_files.read_history(root), History()
        for row in full.rows:
            part.append(row)
            if rule.should_stop(part):
                break
        figures[str(seed)] = {
            'share_of_compiles': part.progress.compiles / full.progress.compiles,
            'share_of_reward': max(part.scores) / max(full.scores),
            'fasttext_near_the_stop': linked.curve(workspace, root, [part.progress.compiles])[0],
            'validations': [(row['compiles'], row['validation_reward']) for row in full.scored],
        }
    return figures
