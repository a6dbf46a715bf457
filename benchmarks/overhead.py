"""What the plugin, a real link and `tune` add to plain compiles, and a large link's memory."""

import json
import shlex
import subprocess
from pathlib import Path

from benchmarks import executables, speed, watching
from benchmarks.workspace import COMMAND, Figures, Workspace, run_flags
from compiler_opt.corpus import corpus
from compiler_opt.llvm import toolchain
from compiler_opt.problems import PROBLEMS
from compiler_opt.reward import programs
from compiler_opt.system import storage

_OBJECTS = 2000


def _capture_megabytes(workspace: Workspace) -> float:
    """Each object has 50 generated functions."""
    storage.remove(folder := workspace.root / 'large-link')
    clang, entries = toolchain.find().clang, []
    for n in range(_OBJECTS):
        lines = [f'int f{n}_{i}(int x) {{ return x * {n} + {i}; }}' for i in range(50)]
        storage.write(folder / f'{n}.c', '\n'.join([*lines, 'int main() {}' * (n == 0)]))
        words = [clang, '-Oz', '-ffunction-sections', '-c', f'{n}.c', '-o', f'{n}.o']
        subprocess.run(words, check=True, cwd=folder)
        entries.append({'directory': str(folder), 'file': f'{n}.c', 'arguments': words})
    storage.write(folder / 'compile_commands.json', json.dumps(entries))
    link = [clang, '-fuse-ld=lld', *(f'{n}.o' for n in range(_OBJECTS)), '-o', 'app']
    subprocess.run(link, check=True, cwd=folder)
    flags = [f'--input={folder}', f'--output_dir={folder}/corpus', f'--link={shlex.join(link)}']
    child = subprocess.Popen([*COMMAND, 'extract', *flags])
    with watching.peak_memory(child.pid) as peaks:
        if child.wait():
            raise SystemExit('the large link is not captured')
    return peaks['parent']


def _with_links(figures: Figures, path: Path) -> Figures:
    """Adds a plain link for each build to the plain side."""
    program, tools = corpus.load(path), toolchain.find()
    builds = range(figures['compiles'] // len(program.link_inputs))
    replay = programs.Linker.of(tools, program, PROBLEMS['size']).replay
    links = watching.seconds(lambda: [replay.run(tools) for _ in builds])
    ratio = figures['training_seconds'] / (figures['plain_seconds'] + links)
    return figures | {'link_seconds': links, 'ratio': ratio}


def run(workspace: Workspace) -> Figures:
    root, budget = workspace.root / 'runs' / 'overhead', ['Budget.max_compiles=2000']
    program = workspace.captured(executables.executable(workspace, 'leveldb'))
    runs = {
        'default': run_flags([program], budget),
        'tune': ['--gin_files=tune.gin', *run_flags([program], budget)],
    }
    figures: Figures = {name: speed.against_plain(root, flags) for name, flags in runs.items()}
    figures['tune'] = _with_links(figures['tune'], program)
    return figures | {'capture_megabytes': _capture_megabytes(workspace)}
