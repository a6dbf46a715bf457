"""Makes the shipped policy and puts it in the package: `python -m benchmarks ship`."""

import dataclasses
import shutil
import statistics
from pathlib import Path

import numpy as np

from benchmarks import ensemble, learning, linked
from benchmarks.workspace import Figures, Workspace, effort
from compiler_opt import projects
from compiler_opt.llvm import corpus
from compiler_opt.policy import files, folders
from compiler_opt.training import checkpoints, config
from compiler_opt.training.trainer import Trainer

_CONFIG = 'pretrained.gin'
_TRAINING = [project.name for project in (*projects.TRAINING, *projects.MORE_TRAINING)]
_SELECTION = [project.name for project in projects.SELECTION]


def _candidates(workspace: Workspace, runs: list[Path], wide: Path) -> dict[str, Path]:
    """The last policy of the `wide` run, and the mean of policies trained on its samples."""
    state = checkpoints.load_latest(wide)
    assert state is not None and state.replay is not None
    trainer = config.load([_CONFIG], []).build(Trainer)
    members = [state.policy]
    for seed, root in enumerate(runs):
        start, seeded = files.load(root / folders.BEST), dataclasses.replace(trainer, seed=seed)
        members.append(ensemble.member(start, state.replay, state.policy, seeded))
    modules = [
        module
        for name in _TRAINING
        for module in trainer.sampling.usable(corpus.load(workspace.corpus(name)))
    ]
    inputs = np.concatenate([ensemble.decisions(state.policy, modules), state.replay.inputs])
    made = {'last': state.policy, 'ensemble': ensemble.distil(state.policy, members, inputs)}
    for name, policy in made.items():
        files.save(policy, workspace.root / 'candidates' / name)
    return {name: workspace.root / 'candidates' / name for name in made}


def run(workspace: Workspace) -> Figures:
    """It is the candidate that does best on projects that none was trained on."""
    runs = [learning.train(workspace, seed) for seed in learning.SEEDS]
    bindings = [
        f'Trainer.warmstart_policy_dir={runs[0]}',
        'Trainer.seed=1',
        'Validation.held_out_share=0',
    ]
    wide = workspace.train('wide', _TRAINING, bindings, _CONFIG)
    candidates = {f'seed {seed}': root / folders.BEST for seed, root in enumerate(runs)}
    candidates |= _candidates(workspace, runs, wide)
    saved = {name: linked.savings(workspace, each, _SELECTION) for name, each in candidates.items()}
    chosen = max(saved, key=lambda name: statistics.fmean(saved[name].values()))
    shutil.copy(candidates[chosen] / folders.FILE, folders.locate(folders.PRETRAINED))
    hand_rule = linked.savings(workspace, linked.HandRule(), _SELECTION)
    return effort(wide) | {'chosen': chosen, 'saved': saved, 'hand_rule': hand_rule}
