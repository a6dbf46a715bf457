"""Register allocation without a profile: the estimated cost on held-out and on unseen code."""

from benchmarks.workspace import Figures, Workspace, ask, effort
from compiler_opt.run_dir import run_files

_TRAINED_ON = 'lua hiredis libyaml chipmunk libastro brotli leveldb ninja'.split()
_UNSEEN = 'cmark fasttext crfsuite libuv marisa readstat spoa'.split()
_SEEDS = {'regalloc_eviction': 3, 'regalloc_priority': 1}
_BINDINGS = ('Budget.max_compiles=6000', 'Validation.every_iterations=6')


def _seed(workspace: Workspace, problem: str, seed: int) -> Figures:
    bindings, configs = [*_BINDINGS, f'Trainer.seed={seed}'], f'{problem}.gin es.gin'
    root = workspace.train(f'{problem}-{seed}', _TRAINED_ON, bindings, configs, 'O2')
    corpora = [f'--data_path={workspace.corpus(name, "O2")}' for name in _UNSEEN]
    measured = ask('evaluate', *corpora, f'--policy={root}')['corpora']
    history = run_files.read_history(root)
    return effort(root) | {
        'seconds': history.progress.seconds,
        'held_out': [row['validation_reward'] for row in history.scored],
        'unseen': {name: each['cost_saving_percent'] for name, each in measured.items()},
    }


def run(workspace: Workspace) -> Figures:
    return {
        problem: [_seed(workspace, problem, seed) for seed in range(seeds)]
        for problem, seeds in _SEEDS.items()
    }
