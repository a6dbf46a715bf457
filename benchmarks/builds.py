"""Real executables, built with and without `launch --policy pretrained`."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path

from benchmarks import programs, watching
from benchmarks.workspace import Figures, Workspace
from compiler_opt.llvm import elf
from compiler_opt.reward import evaluation

_SMALL = '-Oz -DNDEBUG -ffunction-sections -fdata-sections'
_VARIANTS = {
    'plain': '-Oz -DNDEBUG',
    'gc-sections': f'{_SMALL} -Wl,--gc-sections',
    'thinlto': f'{_SMALL} -Wl,--gc-sections -flto=thin',
    'full-lto': f'{_SMALL} -Wl,--gc-sections -flto',
}


def _prepare(name: str, folder: Path, prefix: Sequence[str], flags: str) -> Callable[[], object]:
    """Returns what makes a clean build."""
    if name == 'lua':
        return functools.partial(programs.build_lua, folder, prefix, flags)
    programs.configure_fasttext(folder, prefix, flags)
    return functools.partial(programs.build_fasttext, folder)


def _compare(workspace: Workspace, name: str, flags: str, builds: int) -> Figures:
    """Each figure is a pair: without the launcher, then with it."""
    files = [workspace.root / side / name for side in ('build-llvm', 'build-ours')]
    prefixes = [[], programs.launcher('pretrained')]
    works = [_prepare(name, f.parent, p, flags) for f, p in zip(files, prefixes, strict=True)]
    building = watching.side_by_side(works, builds)
    workload = programs.lua_workload if name == 'lua' else programs.fasttext_workload
    workloads = [workload(file) for file in files]
    expected, output = map(programs.output, workloads)
    if output != expected or not output:
        raise SystemExit(f'{name} with {flags} gives another output under the policy')
    loaded = [elf.Elf(file.read_bytes()).stored_bytes for file in files]
    return {
        'file_bytes': [file.stat().st_size for file in files],
        'loaded_bytes': loaded,
        'loaded_saving_percent': evaluation.percent_saved(loaded),
        'regression': loaded[1] > loaded[0],
        'build_seconds': building,
        'run_seconds': watching.side_by_side([watching.running(w) for w in workloads], 7),
    }


def run(workspace: Workspace) -> Figures:
    return {
        f'{name}, {variant}': _compare(workspace, name, flags, 5 if variant == 'plain' else 1)
        for name in ('lua', 'fasttext')
        for variant, flags in _VARIANTS.items()
    }
