"""Sends 50 random signals over one run, which must then equal an unbroken run."""

import collections
import contextlib
import os
import random
import signal
import subprocess
import time
from pathlib import Path

import psutil

from benchmarks.workspace import CHANNEL, COMMAND, Figures, Workspace, run_flags
from compiler_opt.policy import folders
from compiler_opt.run_dir import checkpoints, run_files
from compiler_opt.system import storage

_SIGNALS = 50
_PYTHON_STARTS_SECONDS = 0.3  # Before then, no code of ours may be running yet.
_MARK = 'SIGNALS_BENCHMARK'  # In the environment of every process that the run starts.
_BINDINGS = (
    'Trainer.num_iterations=40',
    'Sampling.modules_per_iteration=2',
    'Validation.max_held_out=2',
    'Update.steps_per_iteration=8',
)


def _left_over() -> list[psutil.Process]:
    found = []
    for each in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            found += [each] if each.environ().get(_MARK) == str(os.getpid()) else []
    return found


def _saves(root: Path) -> set[tuple[Path, int]]:
    """Those in progress, and any that a kill left."""
    found = set()
    for path in (root / run_files.CHECKPOINTS).glob('.[0-9]*[0-9].partial'):
        with contextlib.suppress(FileNotFoundError):
            found.add((path, path.stat().st_mtime_ns))
    return found


def _wait_for(
    moment: str, root: Path, trainer: subprocess.Popen[bytes], chance: random.Random
) -> None:
    stale = _saves(root)
    time.sleep(_PYTHON_STARTS_SECONDS)
    if moment == 'starting':
        time.sleep(chance.uniform(0, 4))
        return
    while trainer.poll() is None and _saves(root) <= stale:
        time.sleep(0.0005)
    if moment == 'training':
        time.sleep(chance.uniform(0.02, 0.3))


def _outcome(root: Path) -> object:
    state = checkpoints.load_latest(root)
    if state is None:
        raise SystemExit(f'{root} has no checkpoint')
    keys = ('steps', 'compiles', 'loss', 'train_reward', 'validation_reward')
    return (
        [[row.get(key) for key in keys] for row in state.history.rows],
        {name: array.tobytes() for name, array in state.learner.items()},
        [(root / name / folders.FILE).read_bytes() for name in (folders.BEST, folders.LATEST)],
    )


def run(workspace: Workspace) -> Figures:
    unbroken, root = (
        workspace.train('unbroken', ['lua'], _BINDINGS),
        workspace.root / 'runs' / 'broken',
    )
    storage.remove(root)
    command = [
        *COMMAND,
        'train',
        f'--root_dir={root}',
        *run_flags([workspace.corpus('lua')], [*CHANNEL, *_BINDINGS]),
    ]
    chance, sent, slowest = random.Random(0), collections.Counter[str](), 0.0
    for _ in range(_SIGNALS):
        number = chance.choice([signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
        moment = chance.choice(['starting', 'starting', 'saving', 'training'])
        trainer = subprocess.Popen(
            command,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=os.environ | {_MARK: str(os.getpid())},
        )
        _wait_for(moment, root, trainer, chance)
        trainer.send_signal(number)
        began = time.monotonic()
        output = trainer.communicate()[0].decode()
        slowest = max(slowest, time.monotonic() - began)
        expected = -number if number == signal.SIGKILL else 128 + number
        if trainer.returncode != expected or 'Traceback' in output:
            raise SystemExit(f'{number.name} gave status {trainer.returncode}:\n{output}')
        if alive := psutil.wait_procs(_left_over(), timeout=5)[1]:
            raise SystemExit(f'{number.name} left {alive}')
        sent.update([number.name, moment])
    subprocess.run(command, check=True)
    if _outcome(root) != _outcome(unbroken):
        raise SystemExit(f'{root} differs from {unbroken}')
    return {'sent': dict(sent), 'slowest_exit_seconds': slowest}
