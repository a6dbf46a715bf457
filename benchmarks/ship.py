"""Makes the shipped policy and puts it in the package: `python -m benchmarks ship`."""

import dataclasses
import shutil
from pathlib import Path

import numpy as np

from benchmarks import ensemble, learning, linked
from benchmarks.workspace import Figures, Workspace, effort
from compiler_opt import projects
from compiler_opt.llvm import corpus
from compiler_opt.policy import files, folders
from compiler_opt.policy.network import Policy
from compiler_opt.training import checkpoints, config
from compiler_opt.training.trainer import Trainer

_CONFIG = 'pretrained.gin'
_MIXED = [project.name for project in (*projects.TRAINING, *projects.MORE_TRAINING)]
_MORE_C = [project.name for project in projects.MORE_C]
_SELECTION = [project.name for project in projects.SELECTION]
# It inlines more, so it measures decisions that the careful run never comes to.
_EAGER = (
    'FunctionCredit.object_share=0',
    'FunctionCredit.removal_discount=0.12',
    'Update.blur=1',
    'Update.batch_size=512',
    'Optimizer.weight_decay=0.5',
)


def _explore(workspace: Workspace, start: Path) -> list[Path]:
    """Runs that are made for their samples. C asks few questions, so it gets one of its own."""

    def train(run: str, names: list[str], warmstart: Path, *more: str) -> Path:
        bindings = [f'Trainer.warmstart_policy_dir={warmstart}', 'Validation.held_out_share=0']
        return workspace.train(run, names, [*bindings, *more], _CONFIG)

    careful = train('careful', _MIXED, start, 'Trainer.seed=1')
    c_only = ['lua', 'readstat', 'crfsuite', *_MORE_C]
    return [
        careful,
        train('eager', _MIXED, start, *_EAGER),
        train('c', c_only, careful / folders.LATEST, 'Budget.max_compiles=3000'),
    ]


def _combine(workspace: Workspace, starts: list[Path], runs: list[Path]) -> Policy:
    """The mean of policies that each learn from the samples of all the runs."""
    states = [state for state in map(checkpoints.load_latest, runs) if state]
    student, trainer = states[0].policy, config.load([_CONFIG], []).build(Trainer)
    samples = ensemble.pooled(states, student)
    members = [
        ensemble.member(
            files.load(root / folders.BEST),
            samples,
            student,
            dataclasses.replace(trainer, seed=seed),
        )
        for seed, root in enumerate(starts)
    ]
    corpora = [corpus.load(workspace.corpus(name)) for name in (*_MIXED, *_MORE_C)]
    modules = [module for each in corpora for module in trainer.sampling.usable(each)]
    inputs = np.concatenate([ensemble.decisions(student, modules), samples.inputs])
    return ensemble.distil(student, members, inputs)


def run(workspace: Workspace) -> Figures:
    seeds = [learning.train(workspace, seed) for seed in learning.SEEDS]
    runs = [*_explore(workspace, seeds[0]), *seeds]
    made = workspace.root / 'ensemble'
    files.save(_combine(workspace, seeds, runs), made)
    shutil.copy(made / folders.FILE, folders.locate(folders.PRETRAINED))
    policies = {f'seed {seed}': root for seed, root in enumerate(seeds)} | {'pretrained': made}
    saved = {name: linked.savings(workspace, each, _SELECTION) for name, each in policies.items()}
    return {
        'compiles': {root.name: effort(root)['compiles'] for root in runs},
        'saved': saved | {'hand rule': linked.savings(workspace, linked.HandRule(), _SELECTION)},
    }
