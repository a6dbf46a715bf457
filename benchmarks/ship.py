"""Runs `compiler-opt pretrain`, puts its policy in the package, and measures it."""

import shutil
import subprocess
from pathlib import Path

from benchmarks import learning, linked
from benchmarks.workspace import COMMAND, Figures, Workspace, effort
from compiler_opt import projects
from compiler_opt.policy import folders


def run(workspace: Workspace) -> Figures:
    seeds = {f'seed {seed}': learning.train(workspace, seed) for seed in learning.SEEDS}
    subprocess.run([*COMMAND, 'pretrain', f'--output_dir={workspace.root}'], check=True)
    made = workspace.root / folders.PRETRAINED
    shutil.copy(made / folders.FILE, folders.locate(folders.PRETRAINED))
    runs = [
        *(workspace.root / 'runs' / name for name in ('careful', 'eager', 'c')),
        *seeds.values(),
    ]
    policies: dict[str, Path | linked.HandRule] = {
        **seeds,
        'pretrained': made,
        'hand rule': linked.HandRule(),
    }
    names = [project.name for project in projects.SELECTION]
    return {
        'compiles': {root.name: effort(root)['compiles'] for root in runs},
        'saved': {name: linked.savings(workspace, each, names) for name, each in policies.items()},
    }
