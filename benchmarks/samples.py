"""Code from training projects, as one bitcode file for each target, for scans and for learning."""

import subprocess
from pathlib import Path

from benchmarks.workspace import Workspace
from compiler_opt.llvm import sizes, toolchain
from compiler_opt.sample_projects import projects, size_projects

_HEADERS = f'-isystem {projects.NEWLIB}'
TARGETS = {
    **{name: f'{flags} {_HEADERS}' for name, flags in projects.TARGETS.items()},
    'x86-64': '--target=x86_64-linux-gnu',
}
# By project, its sources. The two samples share none.
SMALL = {'lua': 'ltable.c lundump.c', 'zlib': 'inftrees.c gzread.c', 'zopfli': 'lz77.c'}
LARGE = {
    'lua': 'lstrlib.c lgc.c lcode.c',
    'zlib': 'deflate.c',
    'fatfs': 'ff.c',
    'wasm3': 'm3_parse.c m3_env.c',
}


def compiler(target: str) -> list[str]:
    flags = '-Oz -w -DNDEBUG -ffunction-sections -fdata-sections'
    return [toolchain.find().clang, *flags.split(), *TARGETS[target].split()]


def bitcode(workspace: Workspace, target: str, sources: dict[str, str]) -> Path:
    """The sources in one module, on which no pass has run."""
    folder = workspace.root / 'samples' / f'{target}-{"-".join(sources)}'
    if not (merged := folder / 'all.bc').exists():
        folder.mkdir(parents=True, exist_ok=True)
        parts = []
        for name, files in sources.items():
            project = size_projects.BY_NAME[name]
            flags = [*project.flags.replace('-DLUA_USE_LINUX', '').split(), '-c', '-emit-llvm']
            for file in files.split():
                parts.append(str(folder / f'{file}.bc'))
                command = [*compiler(target), *flags, '-Xclang', '-disable-llvm-passes', file]
                subprocess.run([*command, '-o', parts[-1]], check=True, cwd=project.fetch())
        linker = str(toolchain.find().companion('llvm-link'))
        subprocess.run([linker, *parts, '-o', merged], check=True)
    return merged


def function_bytes(object_file: bytes) -> dict[str, float]:
    """Each function pays for its tables, and for its share of the outlined code that it calls."""
    return sizes.without_outlined(object_file, sizes.object_costs(object_file)).units
