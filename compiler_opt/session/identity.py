"""What a resumed run must share with its checkpoint for the saved state to mean the same.

A run of format 1 knows its corpus by names and sizes only, and learns the rest when it resumes.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from compiler_opt.errors import InputError
from compiler_opt.session import lineage
from compiler_opt.system import seeds
from compiler_opt.training.dataset import Dataset
from compiler_opt.training.trainer import Trainer

CONTENT = 'corpus content'
# These two keys may change, provided that every module's plain compile stays the same.
COMPILER_FILES, BASELINES = 'compiler files', 'baselines'
COST_VERSION = 'cost version'
REQUIREMENTS = 'requirements'  # If they differ, the saved best is tested again.
_CONSTRAINTS = 2  # Raise it when the constraints or the moves change.


def of(trainer: Trainer, dataset: Dataset, compiler: str, network: str) -> dict[str, str]:
    def summary(names: list[str]) -> str:
        return f'{len(names)} modules (hash {seeds.stable_hash(*sorted(names)):016x})'

    command = trainer.validation.measure.command
    measured = f' with --measure `{command}`' if command else ''
    return {
        'problem': trainer.problem,
        'objective': type(trainer.objective).__name__ if trainer.objective else "its problem's",
        'compiler': compiler,
        'network': network,
        'corpus': ' and '.join(
            sorted(f'{len(c.units)} modules (hash {c.fingerprint()})' for c in dataset.corpora)
        ),
        CONTENT: ' '.join(sorted(corpus.digest() for corpus in dataset.corpora)),
        'training set': summary([module.name for module in dataset.training_modules]),
        'validation set': summary([module.name for module in dataset.validation_modules]),
        'validation weighting': str(sorted((trainer.validation.weights or {}).items())) + measured,
    }


def requirements(trainer: Trainer) -> str:
    tests = trainer.tuning.requirements if trainer.keeps_decisions else None
    return f'{tests} may_grow_stack={trainer.tuning.may_grow_stack} constraints={_CONSTRAINTS}'


def _refusal(change: str, root: Path) -> InputError:
    return InputError(
        f'{change}; change it back, or use a new --root_dir with '
        f'--gin_bindings=Trainer.warmstart_policy_dir={root}'
    )


def require_same(
    saved: Mapping[str, Any],
    current: Mapping[str, str],
    root: Path,
    dataset: Dataset | None = None,
) -> None:
    for name, now in current.items():
        if name == COMPILER_FILES or saved.get(name, now) == now:
            continue
        if name not in ('corpus', CONTENT):
            raise _refusal(f'the {name} of {root} was {saved[name]} and is now {now}', root)
        then, today = (
            sum(map(int, re.findall(r'(\d+) modules', s['corpus']))) for s in (saved, current)
        )
        edited = lineage.edited(root, dataset) if dataset else []
        how = f'it had {then} modules and now has {today} modules'
        if then == today:
            how = f'{edited[0]} is different' if edited else 'its modules are different'
            how += f', as are {len(edited) - 1} more' * (len(edited) > 1)
        raise _refusal(f'the corpus has changed since {root} began: {how}', root)


def require_same_baselines(
    saved: Mapping[str, Any], totals: Mapping[str, float], root: Path
) -> None:
    for key, then in saved.get(BASELINES, {}).items():
        if (now := totals.get(key, then)) != then:
            raise _refusal(
                f'the compiler has changed since {root} began: without a policy, '
                f'{key.partition("/")[2]} cost {then:g} and now costs {now:g}',
                root,
            )
