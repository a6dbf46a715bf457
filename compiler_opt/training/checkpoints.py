"""Checkpoints: one folder each, renamed into place, with all that a run needs to go on."""

import dataclasses
import itertools
import json
import re
from pathlib import Path
from typing import Any

import gin

from compiler_opt import storage
from compiler_opt.errors import InputError
from compiler_opt.policy import files, folders
from compiler_opt.policy.network import Policy
from compiler_opt.problems.base import Array
from compiler_opt.rollout.samples import Samples
from compiler_opt.settings import Count, Flag, Settings, When, Whole
from compiler_opt.training import run_files
from compiler_opt.training.history import History, progress_of
from compiler_opt.training.validation import Evidence

_MAX_ARRAY_BYTES = 4096 * storage.MEGABYTE


@dataclasses.dataclass
class State:
    identity: dict[str, Any]  # What must not change for the rest to keep its meaning.
    policy: Policy  # The one that is validated: the average of the weights.
    collect_policy: Policy
    best_policy: Policy
    history: History = dataclasses.field(default_factory=History)
    evidence: Evidence | None = None
    learner: dict[str, Array] = dataclasses.field(default_factory=dict)
    replay: Samples | None = None
    dealt: dict[str, int] = dataclasses.field(default_factory=dict)
    credit_memory: dict[str, float] = dataclasses.field(default_factory=dict)
    journals: dict[str, int] = dataclasses.field(default_factory=dict)  # Each one's length.


@gin.configurable
@dataclasses.dataclass(frozen=True)
class Checkpoints(Settings):
    """One is written after every iteration. These say which are kept."""

    keep_latest: Count = 1
    keep_best: Flag = True
    every: When | None = None
    keep_periodic: Whole = 3

    def check(self) -> None:
        if self.every and not self.every.amount:
            raise InputError('Checkpoints.every is 0; make it larger, or None')

    def kept(self, history: History) -> set[int]:
        kept = {row['iteration'] for row in history.rows[-self.keep_latest :]}
        if self.keep_best and history.best:
            kept.add(history.best['iteration'])
        if self.every and self.keep_periodic:
            pairs = itertools.pairwise(map(progress_of, history.rows))
            due = [now.iteration for before, now in pairs if self.every.passed_again(before, now)]
            kept.update(due[-self.keep_periodic :])
        return kept

    def save(self, root: Path, state: State) -> None:
        folder = root / run_files.CHECKPOINTS / f'{state.history.progress.iteration:06}'
        if folder.exists():  # The last iteration has now been validated as well.
            folder = folder.with_name(f'{folder.name}-final')
        with storage.staged(folder) as partial:
            _write(partial, state)
        kept = self.kept(state.history)
        newest = {int(each.name.split('-')[0]): each for each in _folders(root)}
        for each in _folders(root):
            if each not in (newest.get(iteration) for iteration in kept):
                storage.discard(each)
        for leftover in folder.parent.glob(f'.*{storage.PARTIAL_SUFFIX}'):
            storage.remove(leftover)


def _folders(root: Path) -> list[Path]:
    found = (root / run_files.CHECKPOINTS).glob('*')
    named = [each for each in found if re.fullmatch(r'\d+(-final)?', each.name)]
    return sorted(named, key=lambda each: (int(each.name.split('-')[0]), each.name))


def _write(folder: Path, state: State) -> None:
    arrays = {f'learner.{name}': array for name, array in state.learner.items()}
    if state.replay is not None:
        arrays |= {f'replay.{name}': array for name, array in vars(state.replay).items()}
    summary = {
        'format_version': run_files.FORMAT_VERSION,
        'identity': state.identity,
        'dealt': state.dealt,
        'credit_memory': state.credit_memory,
        'journals': state.journals,
    }
    if state.evidence is not None:
        arrays |= {f'evidence.{name}': array for name, array in state.evidence.decisions.items()}
        summary['evidence'] = [state.evidence.modules, state.evidence.functions]
    for name, policy in (
        ('', state.policy),
        ('collect', state.collect_policy),
        ('best', state.best_policy),
    ):
        (folder / name).mkdir()
        (folder / name / folders.FILE).write_bytes(files.serialise(policy))
    (folder / 'state.json').write_text(json.dumps(summary))
    (folder / 'state.npz').write_bytes(files.pack_arrays(arrays))
    (folder / run_files.HISTORY).write_text(state.history.text())


def load_latest(root: Path) -> State | None:
    saved = _folders(root)
    if not saved:
        return None
    folder = saved[-1]
    summary = run_files.read_versioned(folder / 'state.json')
    arrays = files.read_arrays(folder / 'state.npz', _MAX_ARRAY_BYTES)

    def group(prefix: str) -> dict[str, Array]:
        return {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}

    try:
        evidence = None
        if 'evidence' in summary:
            modules, functions = summary['evidence']
            evidence = Evidence(modules, functions, group('evidence.'))
        return State(
            dict(summary['identity']),
            files.load(folder),
            files.load(folder / 'collect'),
            files.load(folder / 'best'),
            run_files.read_history(folder),
            evidence,
            group('learner.'),
            Samples(**group('replay.')) if group('replay.') else None,
            dict(summary['dealt']),
            dict(summary['credit_memory']),
            dict(summary['journals']),
        )
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f'the checkpoint {folder} is damaged ({error!r}); restore it, or remove it to go on '
            'from an earlier one'
        ) from None
