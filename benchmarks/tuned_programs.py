"""Tuned Lua, cmark and brotli on real inputs: the same output, and their time and stack."""

import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from benchmarks import watching
from benchmarks.workspace import RESULTS, Figures, Workspace
from compiler_opt.llvm import elf, toolchain
from compiler_opt.sample_projects import projects
from compiler_opt.system import storage


def _workload(name: str, program: Path) -> list[object]:
    """cmark renders this project's manual, and brotli compresses Lua's source."""
    if name == 'lua':
        return [program, Path(__file__).with_name('workload.lua')]
    if name == 'cmark':
        manual = sorted((RESULTS.parent.parent / 'docs').glob('*.md'))
        return [program, '--extension', 'table', '--smart', *manual * 100]
    sources = sorted(projects.BY_NAME['lua'].fetch().glob('l[a-l]*.c'))
    storage.write(text := program.with_name('text'), b''.join(map(Path.read_bytes, sources)))
    return [program, '--stdout', text]


def _peak_stack(workload: Sequence[object], log: Path) -> int:
    massif = ['valgrind', '--tool=massif', '--heap=no', '--stacks=yes', '--peak-inaccuracy=0']
    command = [*massif, f'--massif-out-file={log}', *map(str, workload)]
    subprocess.run(command, check=True, capture_output=True)
    return max(map(int, re.findall(r'mem_stacks_B=(\d+)', log.read_text())))


def _compare(workspace: Workspace, name: str, root: Path) -> Figures:
    """Each figure is a pair: plain, then built with a bundle of the tuned run."""
    project = projects.BY_NAME[name]
    files = [workspace.root / side / 'program' for side in ('plain', 'tuned')]
    for file, flags in zip(files, ((), workspace.bundle(root)), strict=True):
        storage.remove(file.parent)
        project.linked().build(file.parent, toolchain.find(), *flags)
    workloads = [_workload(name, file) for file in files]
    expected, output = (subprocess.check_output(list(map(str, each))) for each in workloads)
    if output != expected or not output:
        raise SystemExit(f'tuned {name} gives another output')
    return {
        'loaded_bytes': [elf.Elf(file.read_bytes()).stored_bytes for file in files],
        'run_seconds': watching.side_by_side([watching.running(each) for each in workloads], 9),
        'stack_bytes': [_peak_stack(each, workspace.root / 'massif') for each in workloads],
    }


def run(workspace: Workspace) -> Figures:
    figures, short = Figures(), 'Trainer.num_iterations=2'
    for name in ('lua', 'cmark', 'brotli'):
        root = workspace.fit(
            'tune',
            f'tune-{name}',
            workspace.captured(projects.BY_NAME[name]),
            *[short] * (name == 'brotli'),
        )
        figures[name] = _compare(workspace, name, root)
    lua = workspace.captured(projects.BY_NAME['lua'])
    root = workspace.fit('tune', 'tune-lua-stack', lua, 'Tuning.may_grow_stack=True')
    return figures | {'lua, may_grow_stack': _compare(workspace, 'lua', root)}
