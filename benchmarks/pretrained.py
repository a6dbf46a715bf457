"""The shipped policy beside the hand rule, and how well validation predicts a real link."""

from benchmarks import linked
from benchmarks.workspace import ALL_SEVEN, Figures, Workspace, ask
from compiler_opt.policy import folders


def _predicted(workspace: Workspace, name: str) -> float:
    """The validation reward, when the whole project is the validation set."""
    corpora = {name: str(workspace.corpus(name))}
    bindings = ['Trainer.num_iterations=0', f'Validation.corpora={corpora}']
    root = workspace.train(f'predicted-{name}', [name], bindings)
    return float(ask('status', root)['best_reward'])


def run(workspace: Workspace) -> Figures:
    shipped = folders.locate(folders.PRETRAINED)
    return {
        'pretrained': linked.savings(workspace, shipped, ALL_SEVEN),
        'hand_rule': linked.savings(workspace, linked.HandRule(), ALL_SEVEN),
        'predicted': {name: _predicted(workspace, name) for name in ('leveldb', 'lua', 'fasttext')},
    }
