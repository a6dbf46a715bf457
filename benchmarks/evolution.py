"""Evolution strategies from the clone."""

from benchmarks import linked
from benchmarks.learning import KEEP_CHECKPOINTS
from benchmarks.workspace import TRAINING, Figures, Workspace, effort, within

_MARKS = (1000, 2000, 4000, 6000)


def run(workspace: Workspace) -> Figures:
    bindings = ['Trainer.start=clone', within(_MARKS[-1]), *KEEP_CHECKPOINTS]
    root = workspace.train('evolution', TRAINING, bindings, 'inlining.gin es.gin')
    return effort(root) | {
        'saved': linked.savings(workspace, root, ['fasttext', 'cmark']),
        'curve': linked.curve(workspace, root, _MARKS),
    }
