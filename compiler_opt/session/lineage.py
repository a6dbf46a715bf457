"""`modules.json`: what a run's modules hold, and which modules its policy has been trained on.

It only informs messages, so one that is missing or damaged counts as empty.
"""

import json
from pathlib import Path

from compiler_opt.corpus.corpus import ModuleNames
from compiler_opt.errors import InputError
from compiler_opt.policy import folders
from compiler_opt.run_dir import run_files
from compiler_opt.system import storage
from compiler_opt.training.dataset import Dataset


def _digests(dataset: Dataset) -> dict[str, str]:
    label = ModuleNames(dataset.corpora).label
    return {label(module): module.digest for each in dataset.corpora for module in each.units}


def _read(root: Path) -> tuple[dict[str, str], set[str]]:
    try:
        content = run_files.read_versioned(root / run_files.MODULES)
        return dict(content['digests']), set(map(str, content['trained_on']))
    except (InputError, KeyError, TypeError, ValueError):
        return {}, set()


def begin(root: Path, dataset: Dataset, warmstart: str | None) -> int:
    """Writes the file. Returns how many held-out modules the warmstart was trained on."""
    above = folders.locate(warmstart).resolve().parents[:3] if warmstart else ()
    seen = next((_read(each)[1] for each in above if (each / run_files.MODULES).is_file()), set())
    label, training = ModuleNames(dataset.corpora).label, set(dataset.training_modules)
    # An edited module is recognised by its name, and a copied one by its content.
    trained_on = sorted(seen.union(*((label(module), module.digest) for module in training)))
    content = {'digests': _digests(dataset), 'trained_on': trained_on}
    storage.write(
        root / run_files.MODULES, json.dumps({'format_version': run_files.FORMAT_VERSION} | content)
    )
    held_out = set(dataset.validation_modules) - training
    return sum(label(module) in seen or module.digest in seen for module in held_out)


def edited(root: Path, dataset: Dataset) -> list[str]:
    """The modules whose content is not what it was when the run began."""
    then, _ = _read(root)
    return [name for name, now in _digests(dataset).items() if then.get(name, now) != now]
