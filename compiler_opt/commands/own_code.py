"""Gives a saved policy its run's problem and objective, if the user names their modules."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from compiler_opt.policy import files
from compiler_opt.problems.base import Problem
from compiler_opt.run_dir import run_files
from compiler_opt.system import terminal, user_modules


def problem_of(folder: Path, imports: Sequence[str]) -> Problem:
    """Imports these modules and no others. Without the run's own, the cost is linked bytes."""
    for name in imports:
        user_modules.load(name)
    problem = files.problem_of(folder)
    root = next((p for p in folder.resolve().parents[:3] if (p / run_files.CONFIG).is_file()), None)
    is_bound = root and run_files.read_config(root).get('Trainer.objective', 'None') != 'None'
    if not (is_bound or problem.missing_modules):
        return problem

    from compiler_opt.config import config
    from compiler_opt.training.trainer import Trainer

    text = run_files.config_text(root) if root and is_bound else ''
    wanted = dict.fromkeys([*problem.missing_modules, *config.imported_by(text)])
    if missing := [name for name in wanted if name not in imports]:
        if not problem.needs_modules:
            given = shlex.join(f'--import={name}' for name in missing)
            terminal.complain(
                'note', f'the run had code of its own; for its objective, give {given}'
            )
        return problem
    return problem.with_objective(config.load([], [], problem.name, text).build(Trainer).objective)
