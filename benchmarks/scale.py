"""Large corpora, large databases and long runs."""

import json
import os
import statistics
import subprocess
import time
import tracemalloc
from pathlib import Path

from benchmarks import watching
from benchmarks.workspace import CHANNEL, COMMAND, Figures, Workspace, run_flags
from compiler_opt.corpus import corpus, database
from compiler_opt.run_dir import run_files
from compiler_opt.system import storage


def _copies(workspace: Workspace, count: int, smallest: int | None = None) -> Path:
    folder = workspace.root / 'Oz' / f'copies-{count}'
    if not (folder / corpus.DESCRIPTION).exists():
        storage.remove(folder)
        folder.mkdir()
        modules = [m for n in ('leveldb', 'lua') for m in corpus.load(workspace.corpus(n)).modules]
        if smallest:
            modules = sorted((m for m in modules if m.size > 12_000), key=lambda m: m.size)[
                :smallest
            ]
        for index in range(count):
            for suffix in ('.bc', '.cmd'):
                os.link(modules[index % len(modules)].path(suffix), folder / f'{index}.o{suffix}')
        corpus.describe(folder, [f'{index}.o' for index in range(count)])
    return folder


def _train(root: Path, data: Path, *bindings: str) -> Figures:
    storage.remove(root)
    began = time.monotonic()
    trainer = subprocess.Popen(
        [*COMMAND, 'train', f'--root_dir={root}', *run_flags([data], [*CHANNEL, *bindings])]
    )
    with watching.peak_memory(trainer.pid) as peaks:
        # Row 0 is written just before the first iteration starts.
        while trainer.poll() is None and not (root / run_files.HISTORY).exists():
            time.sleep(0.05)
        waited = time.monotonic() - began
        if trainer.wait():
            raise SystemExit(f'{root} failed')
    return {'seconds_to_first_iteration': waited, 'trainer_megabytes': peaks['parent']}


def _long_run(workspace: Workspace) -> Figures:
    root = workspace.root / 'runs' / 'long'
    small = ['Sampling.modules_per_iteration=2', 'FunctionCredit.probe_compiles=1']
    small += ['Update.steps_per_iteration=4', 'Update.replay=200']
    figures = _train(root, _copies(workspace, 4, smallest=4), 'Trainer.num_iterations=1000', *small)
    seconds = [row['seconds'] for row in run_files.read_history(root).rows]
    for name, first in (('early', 100), ('late', 900)):
        steps = (seconds[i + 1] - seconds[i] for i in range(first, first + 100))
        figures[f'{name}_seconds_per_iteration'] = statistics.fmean(steps)
    return figures | {'megabytes_on_disk': sum(p.stat().st_size for p in root.rglob('*')) / 2**20}


def _database(workspace: Workspace, entries: int) -> Figures:
    path = workspace.root / 'databases' / 'large.json'
    flags = ' '.join(f'-I/project/include/{i} -DOPTION_{i}=1' for i in range(20))
    rows = [
        {'directory': '/project', 'file': f'{i}.cc', 'command': f'c++ {flags} -c {i}.cc -o {i}.o'}
        for i in range(entries)
    ]
    storage.write(path, json.dumps(rows))
    seconds = watching.seconds(lambda: database.read(path))
    tracemalloc.start()
    database.read(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return {'seconds': seconds, 'megabytes': peak / 2**20}


def run(workspace: Workspace) -> Figures:
    figures = {f'{count} entries': _database(workspace, count) for count in (3000, 30_000)}
    for count in (300, 30_000):
        root = workspace.root / 'runs' / f'copies-{count}'
        figures[f'{count} modules'] = _train(
            root, _copies(workspace, count), 'Trainer.num_iterations=2'
        )
    return figures | {'1000 iterations': _long_run(workspace)}
