"""What a resumed run must share with its checkpoint for the saved state to mean the same."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from compiler_opt import seeds
from compiler_opt.errors import InputError
from compiler_opt.training.dataset import Dataset
from compiler_opt.training.trainer import Trainer


def of(trainer: Trainer, dataset: Dataset, compiler: str, network: str) -> dict[str, str]:
    def summary(names: list[str]) -> str:
        return f'{len(names)} modules (hash {seeds.stable_hash(*sorted(names)):016x})'

    return {
        'problem': trainer.problem,
        'compiler': compiler,
        'network': network,
        'corpus': ' and '.join(
            sorted(f'{len(c.modules)} modules (hash {c.fingerprint()})' for c in dataset.corpora)
        ),
        'training set': summary([module.name for module in dataset.training_modules]),
        'validation set': summary([module.name for module in dataset.validation_modules]),
        'validation weighting': str(sorted((trainer.validation.weights or {}).items())),
    }


def require_same(saved: Mapping[str, Any], current: Mapping[str, str], root: Path) -> None:
    for name, now in current.items():
        if saved.get(name, now) != now:
            raise InputError(
                f'the {name} of {root} was {saved[name]} and is now {now}; change it back, or use '
                f'a new --root_dir with --gin_bindings=Trainer.warmstart_policy_dir={root}'
            )
