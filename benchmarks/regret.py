"""How `regret` falls, and what the threshold that `status` suggests does to a second seed."""

import statistics

from benchmarks.workspace import Figures, Workspace, ask
from compiler_opt.run_dir import run_files
from compiler_opt.run_dir.history import History
from compiler_opt.training.callbacks import LossThreshold

_PROJECTS = ('leveldb', 'protobuf-lite', 'lua')
_BINDINGS = ('Trainer.start=clone', 'Trainer.num_iterations=60')


def _fall(history: History) -> float:
    regrets = history.values('regret')
    return statistics.fmean(regrets[-len(regrets) // 3 :]) / statistics.fmean(regrets[:10])


def _project(workspace: Workspace, name: str) -> Figures:
    """The rule is a function of the history, so it is replayed on the second seed's full run."""
    roots = [
        workspace.train(f'regret-{name}-{seed}', [name], [*_BINDINGS, f'Trainer.seed={seed}'])
        for seed in (0, 1)
    ]
    first, second = map(run_files.read_history, roots)
    threshold, part = ask('status', roots[0])['suggested_loss_threshold'], History()
    for row in second.rows:
        part.append(row)
        if LossThreshold(threshold).should_stop(part):
            break
    return {
        'last_third_over_first_ten': [_fall(first), _fall(second)],
        'threshold': threshold,
        'stops_at': part.progress.iteration,
        'reward_at_the_stop': part.best_reward,
        'reward_of_the_full_run': second.best_reward,
        'regret': second.values('regret'),
        'rewards': [(row['iteration'], row['validation_reward']) for row in second.scored],
    }


def run(workspace: Workspace) -> Figures:
    return {name: _project(workspace, name) for name in _PROJECTS}
