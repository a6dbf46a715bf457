"""Runs `compiler-opt pretrain` for both problems, and puts its policies in the package."""

import shutil
import subprocess

from benchmarks.workspace import COMMAND, Figures, Workspace
from compiler_opt.policy import folders
from compiler_opt.run_dir import run_files


def ship(workspace: Workspace, problem: str, name: str) -> Figures:
    flags = [f'--problem={problem}', f'--output_dir={workspace.root}']
    subprocess.run([*COMMAND, 'pretrain', *flags], check=True)
    shutil.copytree(workspace.root / name, folders.locate(name), dirs_exist_ok=True)
    history = run_files.read_history(workspace.root / 'runs' / name)
    return {
        'compiles': history.progress.compiles,
        'minutes': history.progress.seconds / 60,
        'probes': sum(history.values('samples')),
        'validations': history.scores,
    }


def run(workspace: Workspace) -> Figures:
    shipped = (('size', folders.PRETRAINED_SIZE), ('inlining', folders.PRETRAINED))
    return {name: ship(workspace, problem, name) for problem, name in shipped}
