"""Training on one project, then measuring that project."""

import shutil

from benchmarks import linked
from benchmarks.workspace import Figures, Workspace, ask, effort, within
from compiler_opt.corpus import corpus

_SMALL = 'ten-files'


def run(workspace: Workspace) -> Figures:
    """The pretrained policy has seen leveldb, so the small project starts from the clone."""
    root = workspace.train('leveldb', ['leveldb'], [within(3000)])
    figures = {'leveldb with defaults': effort(root) | linked.savings(workspace, root, ['leveldb'])}

    small = workspace.root / 'Oz' / _SMALL
    if not small.exists():
        shutil.copytree(workspace.corpus('leveldb'), small)
        corpus.describe(small, [module.name for module in corpus.load(small).modules[1::4]])
    root = workspace.train(_SMALL, [_SMALL], ['Trainer.start=clone', within(500)])
    measured = ask('evaluate', f'--data_path={small}', f'--policy={root}')
    figures['ten files of leveldb from clone'] = effort(root) | {
        'leveldb': measured['linked_saving_percent']
    }
    return figures
