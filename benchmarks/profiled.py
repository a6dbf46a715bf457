"""Executables at -O2 with a profile, each with two workloads."""

import dataclasses
import os
import shlex
import subprocess
from pathlib import Path

from benchmarks import executables
from benchmarks.workspace import Workspace
from compiler_opt import projects
from compiler_opt.llvm import toolchain

NAMES = ('lua', 'cmark', 'libyaml')


@dataclasses.dataclass(frozen=True)
class Program:
    """The commands are for `--measure`."""

    corpus: Path
    seen: str  # It made the profile.
    unseen: str


def _files(project: str, pattern: str, times: int) -> list[str]:
    return sorted(map(str, projects.BY_NAME[project].fetch().glob(pattern))) * times


def _arguments(name: str) -> tuple[list[str], list[str]]:
    if name == 'lua':
        here = Path(__file__).parent
        return [f'{here}/workload.lua', '4'], [f'{here}/unseen.lua']
    if name == 'cmark':
        return _files('libuv', '*.md', 20), _files('brotli', '*.md', 100)
    return _files('libuv', '.github/workflows/*.yml', 10), _files('ninja', '../../**/*.y*ml', 100)


def program(workspace: Workspace, name: str) -> Program:
    tools, project = toolchain.find(), projects.BY_NAME[name].linked()
    if name == 'libyaml':
        project = executables.with_main(workspace, project, 'copy_yaml.c')
    folder, (seen, unseen) = workspace.root / 'profiles' / name, _arguments(name)
    if not (profile := folder / 'merged').exists():
        flags = ['-O2', '-fprofile-generate']
        project.build(folder, tools, flags, flags)
        environment = os.environ | {'LLVM_PROFILE_FILE': str(raw := folder / 'raw')}
        subprocess.run(
            [folder / 'program', *seen], check=True, env=environment, capture_output=True
        )
        profdata = Path(tools.clang).resolve().with_name('llvm-profdata')
        subprocess.run([profdata, 'merge', raw, '-o', profile], check=True)
    with_profile = f'{project.flags} -O2 -fprofile-use={profile}'
    project = dataclasses.replace(project, name=f'{name}-profiled', flags=with_profile)
    commands = (f'{{}} {shlex.join(each)}' for each in (seen, unseen))
    return Program(workspace.captured(project), *commands)
