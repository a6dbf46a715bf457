"""Real executables, built with and without `launch --policy pretrained`."""

import functools
from collections.abc import Sequence
from pathlib import Path

from benchmarks import programs, watching
from benchmarks.workspace import Figures, Workspace
from compiler_opt.llvm import elf

_SMALL = '-Oz -DNDEBUG -ffunction-sections -fdata-sections'
_VARIANTS = {
    'plain': '-Oz -DNDEBUG',
    'gc-sections': f'{_SMALL} -Wl,--gc-sections',
    'thinlto': f'{_SMALL} -Wl,--gc-sections -flto=thin',
    'full-lto': f'{_SMALL} -Wl,--gc-sections -flto',
}


def _measure(name: str, folder: Path, prefix: Sequence[str], flags: str) -> tuple[Figures, bytes]:
    if name == 'lua':
        building = watching.seconds(lambda: programs.build_lua(folder, prefix, flags))
        workload = programs.lua_workload(folder / name)
    else:
        programs.configure_fasttext(folder, prefix, flags)
        building = watching.seconds(functools.partial(programs.build_fasttext, folder))
        workload = programs.fasttext_workload(folder / name)
    content = (folder / name).read_bytes()
    figures = {
        'file_bytes': len(content),
        'loaded_bytes': elf.Elf(content).stored_bytes,
        'build_seconds': building,
        'run_seconds': watching.median_seconds(workload, 3),
    }
    return figures, programs.output(workload)


def run(workspace: Workspace) -> Figures:
    figures, folder = {}, workspace.root / 'build'
    for name in ('lua', 'fasttext'):
        for variant, flags in _VARIANTS.items():
            llvm, expected = _measure(name, folder, [], flags)
            policy, output = _measure(name, folder, programs.launcher('pretrained'), flags)
            if output != expected or not output:
                raise SystemExit(f'{name} ({variant}) gives another output under the policy')
            saved = 100 * (1 - policy['loaded_bytes'] / llvm['loaded_bytes'])
            figures[f'{name}, {variant}'] = {
                'llvm': llvm,
                'policy': policy,
                'loaded_saving_percent': saved,
                'regression': saved < 0,
            }
    return figures
