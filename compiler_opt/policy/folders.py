"""Where policies are kept. It is apart from `files` so that finding one needs no NumPy."""

from pathlib import Path

from compiler_opt.errors import InputError

FILE = 'policy.npz'
BEST, LATEST = 'saved_policy', 'saved_collect_policy'
PRETRAINED, PRETRAINED_SIZE = 'pretrained', 'pretrained-size'
SAVED_MODEL = 'saved_model.pb'
# What `export` adds beside `FILE`. It is written in reverse, so the first marks it complete.
EXPORTED = (
    SAVED_MODEL,
    'model.tflite',
    'output_spec.json',
    'fingerprint.pb',
    'policy_specs.pbtxt',
    'variables',
    'assets',
)


def network_file(folder: Path) -> Path:
    """`FILE`, or else the packed policy, which is all that a bundle of format 1 has."""
    if (folder / FILE).exists():
        return folder / FILE
    return min(folder.glob('policy-*.policy'), default=folder / FILE)


def locate(reference: str) -> Path:
    """The folder that a policy folder, a run, a checkpoint, a bundle or a shipped name means."""
    if reference in (PRETRAINED, PRETRAINED_SIZE):
        return Path(__file__).with_name(reference.replace('-', '_'))
    path = Path(reference).expanduser()
    if path.name in (FILE, SAVED_MODEL):
        path = path.parent
    for folder in (path / BEST, path):
        if network_file(folder).exists() or (folder / SAVED_MODEL).exists():
            return folder
    fault = f'has neither {FILE} nor {SAVED_MODEL}' if path.exists() else 'does not exist'
    raise InputError(
        f'the policy {reference} {fault}; give a policy directory, a run, a bundle, '
        f'or the word {PRETRAINED} or {PRETRAINED_SIZE}'
    )


def is_foreign(folder: Path) -> bool:
    """Whether it holds only a SavedModel, as MLGO's policies do."""
    return not network_file(folder).exists()
