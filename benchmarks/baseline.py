"""MLGO's published recipe on this trainer, at several learning rates."""

from benchmarks import linked
from benchmarks.learning import KEEP_CHECKPOINTS
from benchmarks.workspace import TRAINING, Figures, Workspace
from compiler_opt.run_dir import run_files

_RATES = (3e-5, 3e-4, 3e-3)
_COMPILES = 1600


def run(workspace: Workspace) -> Figures:
    figures = {}
    for rate in _RATES:
        bindings = [f'LearningRate.peak={rate}', f'Budget.max_compiles={_COMPILES}']
        bindings += ['Validation.every_iterations=5', *KEEP_CHECKPOINTS]
        root = workspace.train(f'baseline-{rate:g}', TRAINING, bindings, 'mlgo_recipe.gin')
        figures[f'{rate:g}'] = {
            'curve': linked.curve(workspace, root, range(700, _COMPILES + 1, 300)),
            'validations': run_files.read_history(root).scores,
        }
    return figures
