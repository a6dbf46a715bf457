"""One short iteration of `tune` on a large real program and on generated ones, with each LTO."""

import dataclasses
import functools
import random
import time
from pathlib import Path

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
    'Tuning.trials=2',
    'Tuning.sweeps=0',
    'Tuning.tries_options=False',
)
_MODULE = """
int entry_{next}(int *, int);
static int step_{n}(int *p, int x) {{ if (p[{a}] > x) p[x & 7] ^= x * {b}; return p[{c}] + x; }}
int entry_{n}(int *p, int x) {{
  for (int i = 0; i < x; i++) x += step_{n}(p, i) > {a} ? step_{n}(p + i, {b}) : p[i + {c}] / {b};
  return x & {a} ? entry_{next}(p, x) - entry_{next}(p + {c}, {a}) : step_{n}(p, x);
}}
"""


@dataclasses.dataclass(frozen=True)
class _Generated(projects.Project):
    """Its `folder` is a path."""

    def fetch(self) -> Path:
        return Path(self.folder)


def _generated(workspace: Workspace, count: int) -> projects.Project:
    """A tree of calls, in which each module calls one that is nearer the root."""
    (folder := workspace.root / f'generated-{count}').mkdir(exist_ok=True)
    lot = random.Random(0)
    for n in range(count):
        numbers = dict(zip('abc', lot.sample(range(2, 200), 3), strict=True))
        text = _MODULE.format(n=n, next=n // 2 if n else 'last', **numbers)
        (folder / f'{n}.c').write_text(
            text + 'int entry_last(int *p, int x) { return x; }' * (not n)
        )
    return _Generated(f'generated-{count}', '', str(folder), '*.c', '')


def _measure(workspace: Workspace, project: projects.Project) -> Figures:
    path, root = workspace.captured(project), workspace.root / 'runs' / project.name
    storage.remove(root)
    began, used = time.monotonic(), cpu_seconds()
    tuner = psutil.Popen([*COMMAND, 'tune', f'--root_dir={root}', *run_flags([path], _SHORT)])
    with watching.peak_memory(tuner.pid) as peaks:
        while tuner.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.2)
        own = sum(tuner.cpu_times()[:2])
    if tuner.wait():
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
    figures = {}
    for each in (
        _generated(workspace, 300),
        _generated(workspace, 3000),
        projects.BY_NAME['libsass'],
    ):
        for lto in ('full', 'thin'):
            linked = dataclasses.replace(each, flags=f'{each.flags} -fPIC').linked(lto)
            shared = dataclasses.replace(linked, link_flags=f'-shared {linked.link_flags}')
            measure = functools.partial(_measure, workspace, shared)
            figures[shared.name] = workspace.once(shared.name, measure)
    return figures
