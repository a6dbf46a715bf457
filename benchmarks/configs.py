"""Each shipped config for size trains on a project that no shipped policy was trained on.

It fails if a run's last validation is below zero, or below half of its best.
"""

import functools

from benchmarks.workspace import Figures, Workspace
from compiler_opt.run_dir import run_files

_PROJECT, _COMPILES = 'marisa', 3000
_NO_PATIENCE = 'ImprovementPatience.patience=None'
# A policy of the channel cannot be repaired, and here nearly all of them enlarge a recursive frame.
_ANY_STACK = 'Tuning.may_grow_stack=True'
RUNS = {  # The gin files, and more bindings.
    'size.gin': (['size.gin'], []),
    'size.gin, the network alone': (['size.gin'], ['Trainer.keeps_decisions=False']),
    'tune.gin': (['tune.gin'], [_NO_PATIENCE]),
    'inlining.gin': (['inlining.gin'], [_ANY_STACK]),
    'ppo.gin': (['ppo.gin'], []),
    'es.gin': (['es.gin'], []),
    'mlgo_recipe.gin': (['mlgo_recipe.gin'], [_ANY_STACK]),
}


def _measure(workspace: Workspace, name: str) -> Figures:
    gin_files, bindings = RUNS[name]
    root = workspace.fit(
        'train',
        f'configs/{name}',
        workspace.corpus(_PROJECT),
        f'Budget.max_compiles={_COMPILES}',
        *bindings,
        flags=[f'--gin_files={each}' for each in gin_files],
    )
    history = run_files.read_history(root)
    return {
        'first': history.scores[0],
        'best': max(history.scores),
        'last': history.scores[-1],
        'rollbacks': sum(bool(row.get('rolled_back')) for row in history.rows),
        'compiles': history.progress.compiles,
    }


def run(workspace: Workspace) -> Figures:
    found = {
        n: workspace.once(f'configs {n}', functools.partial(_measure, workspace, n)) for n in RUNS
    }
    if fallen := {n: each for n, each in found.items() if each['last'] < max(0, each['best'] / 2)}:
        raise SystemExit(f'these runs ended badly: {fallen}')
    return found
