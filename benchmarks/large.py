"""One shortened iteration of the default run on a real program with over 1 MB of code."""

import dataclasses
import time

import psutil

from benchmarks import watching
from benchmarks.workspace import COMMAND, Figures, Workspace, cpu_seconds, run_flags
from compiler_opt.corpus import corpus
from compiler_opt.llvm import elf
from compiler_opt.run_dir import run_files
from compiler_opt.sample_projects import projects
from compiler_opt.system import storage

_SHORT = (
    'Trainer.num_iterations=1',
    'Tuning.trials=4',
    'Tuning.trials_at_once=1',
    'Tuning.codegen_trials=4',
    'Tuning.sweeps=0',
    'Tuning.tries_options=False',
)


def _measure(workspace: Workspace, project: projects.Project) -> Figures:
    path, root = workspace.captured(project), workspace.root / 'runs' / project.name
    storage.remove(root)
    began, used = time.monotonic(), cpu_seconds()
    flags = [f'--root_dir={root}', '--num_workers=1', *run_flags([path], _SHORT)]
    trainer = psutil.Popen([*COMMAND, 'train', *flags])
    with watching.peak_memory(trainer.pid) as peaks:
        while trainer.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.2)
        own = sum(trainer.cpu_times()[:2])
    if trainer.wait():
        raise SystemExit(f'{root} failed')
    program = elf.Elf(path.with_name(f'{path.name}-build').joinpath('program').read_bytes())
    latest = max((root / run_files.CHECKPOINTS).iterdir())
    return {
        'modules': len(corpus.load(path).modules),
        'code_bytes': sum(each.size for each in program.sections if each.name == '.text'),
        'savings': [row['validation_reward'] for row in run_files.read_history(root).scored],
        'seconds': time.monotonic() - began,
        'cpu_seconds': cpu_seconds() - used,
        'serial_seconds': own,
        'megabytes': peaks['parent'],
        'checkpoint_megabytes': sum(p.stat().st_size for p in latest.rglob('*')) / 2**20,
    }


def run(workspace: Workspace) -> Figures:
    libsass = projects.BY_NAME['libsass']
    linked = dataclasses.replace(libsass, flags=f'{libsass.flags} -fPIC -Os').linked('full')
    return _measure(
        workspace, dataclasses.replace(linked, link_flags=f'-shared {linked.link_flags}')
    )
