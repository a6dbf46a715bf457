"""Checkpoints: one folder each, renamed into place, with all that a run needs to go on."""

import contextlib
import dataclasses
import itertools
import json
import os
from pathlib import Path
from typing import Any

from compiler_opt.errors import InputError
from compiler_opt.policy import files, folders
from compiler_opt.policy.network import Policy
from compiler_opt.policy.samples import Samples
from compiler_opt.policy.upgrades import feature_table
from compiler_opt.problems.base import Array
from compiler_opt.run_dir import run_files, upgrades
from compiler_opt.run_dir.history import History, progress_of
from compiler_opt.run_dir.search_state import SearchState
from compiler_opt.settings import Count, Flag, Settings, When, Whole, configurable
from compiler_opt.system import locks, storage

_MAX_ARRAY_BYTES = 4096 * storage.MEGABYTE
_DIGESTS = 'digests.json'
_REPLAY_ARRAYS = [f'replay.{name}' for name in 'inputs masks actions rivals advantages'.split()]


@dataclasses.dataclass(frozen=True)
class Evidence:
    """What a validation saw. The best policy's evidence is kept for `report`."""

    modules: list[tuple[str, float, float]]  # Name, linked cost under LLVM, linked saving.
    functions: list[tuple[str, str, float]]  # Name, module, saving: the best and the worst.
    decisions: dict[str, Array]  # A sample: see `evaluation.Judged`.
    # For each program that was linked: see `Checker.stack_figures`.
    stacks: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass
class State:
    """All that a run needs to go on."""

    # What must stay the same for the run to resume: see `session/identity.py`.
    identity: dict[str, Any]
    policy: Policy  # The one that is validated: the average of the weights.
    collect_policy: Policy
    best_policy: Policy
    history: History = dataclasses.field(default_factory=History)
    evidence: Evidence | None = None
    learner: dict[str, Array] = dataclasses.field(default_factory=dict)
    replay: Samples | None = None
    sampler_position: dict[str, int] = dataclasses.field(default_factory=dict)
    credit_memory: dict[str, float] = dataclasses.field(default_factory=dict)
    search: SearchState = dataclasses.field(default_factory=SearchState)
    log_lengths: dict[str, int] = dataclasses.field(default_factory=dict)  # See `event_log`.


@configurable
class Checkpoints(Settings):
    """Which checkpoints to keep. One is written after every iteration."""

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
        name = f'{state.history.progress.iteration:06}'
        for last in run_files.checkpoint_folders(root)[-1:]:
            if last.name.partition('-')[0] == name:  # That iteration has been validated again.
                _, is_final, number = last.name.partition('-final')
                name += f'-final{int(number or 1) + 1 if is_final else ""}'
        folder = root / run_files.CHECKPOINTS / name
        with storage.staged(folder) as partial:
            _write(partial, state)
        kept = self.kept(state.history)
        newest = {run_files.iteration_of(each): each for each in run_files.checkpoint_folders(root)}
        for each in run_files.checkpoint_folders(root):
            if each not in (newest.get(iteration) for iteration in kept):
                # Skip a locked checkpoint; a later save deletes it.
                with contextlib.suppress(BlockingIOError), locks.held(each, wait=False):
                    storage.discard(each)
        for leftover in folder.parent.glob('.[0-9]*'):
            storage.remove(leftover)


def _write(folder: Path, state: State) -> None:
    arrays = {f'learner.{name}': array for name, array in state.learner.items()}
    if state.replay is not None:
        arrays |= dict(zip(_REPLAY_ARRAYS, vars(state.replay).values(), strict=True))
    summary = {
        'format_version': run_files.FORMAT_VERSION,
        'identity': state.identity,
        'dealt': state.sampler_position,
        'credit_memory': state.credit_memory,
        'search': vars(state.search),
        'journals': state.log_lengths,
    }
    if state.evidence is not None:
        arrays |= {f'evidence.{name}': array for name, array in state.evidence.decisions.items()}
        summary['evidence'] = [state.evidence.modules, state.evidence.functions]
        summary['stacks'] = state.evidence.stacks
    for name, policy in (
        ('', state.policy),
        ('collect', state.collect_policy),
        ('best', state.best_policy),
    ):
        (folder / name).mkdir()
        (folder / name / folders.FILE).write_bytes(files.serialise(policy))
        for file, text in files.texts(policy).items():
            (folder / name / file).write_bytes(os.fsencode(text))
    (folder / 'state.json').write_text(json.dumps(summary))
    (folder / 'state.npz').write_bytes(files.pack_arrays(arrays))
    (folder / run_files.HISTORY).write_text(state.history.text())
    (folder / _DIGESTS).write_text(json.dumps(_digests(folder)))


def _digests(folder: Path) -> dict[str, str]:
    policies = (os.path.join(name, folders.FILE) for name in ('', 'collect', 'best'))
    pinned = (str(path.relative_to(folder)) for path in folder.rglob('*.txt'))
    names = ('state.json', 'state.npz', run_files.HISTORY, *policies, *pinned)
    return {name: storage.digest(folder / name) for name in names}


def _require_whole(folder: Path, history: History) -> None:
    """A checkpoint of format 1 may have no digests. Its history must still reach its name."""
    if [row['iteration'] for row in history.rows] != list(
        range(run_files.iteration_of(folder) + 1)
    ):
        raise ValueError(f'its {run_files.HISTORY} is incomplete')
    if (folder / _DIGESTS).exists():
        saved = dict(storage.read_json(folder / _DIGESTS, storage.MEGABYTE))
        now = _digests(folder)
        if changed := [name for name in now | saved if saved.get(name) != now.get(name)]:
            raise ValueError(f'its {changed[0]} is not as it was written')


def load_latest(root: Path) -> State | None:
    """Loads the latest checkpoint. It is safe to call while the run is going on."""
    while saved := run_files.checkpoint_folders(root):
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(locks.held(saved[-1], shared=True))
            except FileNotFoundError:
                if saved[-1].is_symlink():
                    raise
                continue
            return _load(saved[-1])
    return None


def _load(folder: Path) -> State:
    summary = run_files.read_versioned(folder / 'state.json')
    arrays = files.read_arrays(folder / 'state.npz', _MAX_ARRAY_BYTES)

    def group(prefix: str) -> dict[str, Array]:
        return {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}

    try:
        evidence, history = None, run_files.read_history(folder)
        _require_whole(folder, history)
        best = files.load(folder / 'best')
        if 'evidence' in summary:
            modules, functions = summary['evidence']
            if 'features' in (seen := group('evidence.')):
                seen['features'] = feature_table(best, seen['features'])
            evidence = Evidence(modules, functions, seen, summary.get('stacks', {}))
        return State(
            dict(summary['identity']),
            files.load(folder),
            files.load(folder / 'collect'),
            best,
            history,
            evidence,
            group('learner.'),
            Samples(*(arrays[name] for name in _REPLAY_ARRAYS)) if group('replay.') else None,
            dict(summary['dealt']),
            *upgrades.memories(summary, history),
            dict(summary['journals']),
        )
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f'the checkpoint {folder} is damaged ({error}); restore it, or remove it to go on '
            'from an earlier one'
        ) from None
