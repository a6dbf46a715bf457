"""The names of a run's files, and the ones that `status` reads without loading anything heavy."""

import contextlib
import dataclasses
import json
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from compiler_opt.errors import InputError
from compiler_opt.policy import folders
from compiler_opt.run_dir import upgrades
from compiler_opt.run_dir.history import History
from compiler_opt.system import locks, storage

FORMAT_VERSION = 1
MAX_BYTES = 256 * storage.MEGABYTE

CHECKPOINTS = 'checkpoints'
CONFIG = 'config.gin'
HISTORY = 'history.jsonl'
LOG = 'train.log'
BASELINES = 'baselines.json'
MODULES = 'modules.json'
TENSORBOARD = 'tensorboard'
_LOCK = '.lock'
_LOCK_ATTEMPTS = 10  # `is_live` takes the lock for an instant, so a trainer retries.
_SUMMARY = 'run.json'


@dataclasses.dataclass(frozen=True)
class Summary:
    """What a run is, and how it last ended."""

    problem: str
    command: list[str]  # The command that resumes the run.
    data_paths: list[str]
    limits: list[Any]  # See `budget.Limit`.
    level_warning: str | None = None
    stop_reason: str | None = None
    stop_detail: str | None = None
    target_bytes: int | None = None
    unit: str = 'linked bytes'  # `unit` and the next field come from the objective.
    is_linked: bool = True
    validates_on_training: bool = False  # Its validation modules are also trained on.

    def ended(self, stop: tuple[str, str]) -> 'Summary':
        return dataclasses.replace(self, stop_reason=stop[0], stop_detail=stop[1])

    def save(self, root: Path) -> None:
        content = {'format_version': FORMAT_VERSION, **dataclasses.asdict(self)}
        storage.write(root / _SUMMARY, json.dumps(content, indent=1) + '\n')


def read(root: Path) -> tuple[Summary, History]:
    """A run as it stands. One that is still starting has an empty history."""
    if not (root / _SUMMARY).is_file():
        if is_live(root):
            return Summary('', [], [], []), History()
        raise InputError(f'{root} is not a run: it has no {_SUMMARY}; give the --root_dir of one')
    content = upgrades.summary(read_versioned(root / _SUMMARY))
    try:
        summary = Summary(**{f.name: content[f.name] for f in dataclasses.fields(Summary)})
    except KeyError as key:
        raise InputError(f'{root / _SUMMARY} lacks {key}; resume the run to repair it') from None
    # The policy is published before the history. After a kill between the two, or while they are
    # written, it is the checkpoint's history that describes it.
    with contextlib.suppress(OSError, InputError, IndexError):
        latest = checkpoint_folders(root)[-1]
        best, rows = (latest / 'best' / folders.FILE), read_history(latest)
        if best.read_bytes() == (root / folders.BEST / folders.FILE).read_bytes():
            return summary, rows
    return summary, read_history(root) if (root / HISTORY).exists() else History()


def iteration_of(checkpoint: Path) -> int:
    return int(checkpoint.name.split('-')[0])


def checkpoint_folders(root: Path) -> list[Path]:
    """The checkpoints' folders, with the latest last."""
    named = [p for p in (root / CHECKPOINTS).glob('*') if re.fullmatch(r'\d+(-final\d*)?', p.name)]
    return sorted(named, key=lambda each: (iteration_of(each), len(each.name), each.name))


def read_versioned(path: Path) -> dict[str, Any]:
    content = storage.read_json(path, MAX_BYTES)
    content = content if isinstance(content, dict) else {}
    storage.check_version(content.get('format_version'), FORMAT_VERSION, path)
    return dict(content)


def read_history(folder: Path) -> History:
    return History.parse(storage.read_text(folder / HISTORY, MAX_BYTES), folder / HISTORY)


def config_text(root: Path) -> str:
    """The config that the run was last started with."""
    path = root / CONFIG
    return upgrades.config(storage.read_text(path, MAX_BYTES)) if path.is_file() else ''


def read_config(root: Path) -> dict[str, str]:
    return dict(line.partition(' = ')[::2] for line in config_text(root).splitlines())


def _is_run(root: Path) -> bool:
    """Whether the folder is a run, even a damaged one or one whose first start failed."""
    for name, key in ((_SUMMARY, 'limits'), (BASELINES, 'modules')):
        with contextlib.suppress(InputError, AttributeError):
            if storage.read_json(root / name, MAX_BYTES).keys() >= {'format_version', key}:
                return True
    return any(root.glob(f'{CHECKPOINTS}/*/collect/{folders.FILE}'))


def require_ours(root: Path) -> None:
    """Refuses a folder that is not a run, if a run would write over anything in it."""
    written = (CHECKPOINTS, CONFIG, HISTORY, LOG, BASELINES, MODULES, TENSORBOARD, _SUMMARY)
    names = (*written, folders.BEST, folders.LATEST)
    if (found := [name for name in names if os.path.lexists(root / name)]) and not _is_run(root):
        start = (
            f', with --gin_bindings=Trainer.warmstart_policy_dir={root} to start from its policy'
        )
        raise InputError(
            f'{root} is not a run, and training would write over its {" and ".join(found)}; '
            f'give a new --root_dir{start * (folders.BEST in found)}'
        )


def claim(root: Path, summary: Summary) -> None:
    """Marks a folder as a run, before anything else is written there."""
    if not (root / _SUMMARY).exists():
        summary.save(root)


@contextlib.contextmanager
def locked(root: Path) -> Iterator[None]:
    """Makes the folder if need be, and keeps other trainers out until this process ends."""
    with contextlib.ExitStack() as stack:
        for _ in range(_LOCK_ATTEMPTS):
            try:
                root.mkdir(parents=True, exist_ok=True)
                stack.enter_context(locks.held(root / _LOCK, wait=False, create=True))
                break
            except BlockingIOError:
                time.sleep(0.05)
            except OSError as error:
                raise InputError(
                    f'cannot write to {root}: {error.strerror}; give a --root_dir that is writable'
                ) from None
        else:
            raise InputError(
                f'another trainer is using {root}; stop it, or give another --root_dir'
            )
        yield


def is_live(root: Path) -> bool:
    """Whether a trainer holds the run's lock."""
    try:
        with locks.held(root / _LOCK, shared=True, wait=False):
            return False
    except OSError as error:
        return isinstance(error, BlockingIOError)
