"""Register allocation without a profile: the estimated cost on held-out and on unseen code."""

from benchmarks.workspace import Figures, Workspace, ask, effort, within
from compiler_opt.run_dir import run_files

_TRAINED_ON = ('lua', 'hiredis', 'libyaml', 'chipmunk', 'libastro')
_UNSEEN = ('cmark', 'crfsuite', 'libuv', 'readstat')


def _problem(workspace: Workspace, problem: str) -> Figures:
    root = workspace.train(problem, _TRAINED_ON, [within(1200)], f'{problem}.gin es.gin', 'O2')
    corpora = [f'--data_path={workspace.corpus(name, "O2")}' for name in _UNSEEN]
    measured = ask('evaluate', *corpora, f'--policy={root}')['corpora']
    return effort(root) | {
        'held_out': [row['validation_reward'] for row in run_files.read_history(root).scored],
        'unseen': {name: each['cost_saving_percent'] for name, each in measured.items()},
    }


def run(workspace: Workspace) -> Figures:
    return {each: _problem(workspace, each) for each in ('regalloc_eviction', 'regalloc_priority')}
