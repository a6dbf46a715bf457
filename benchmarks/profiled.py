"""Executables at -O2, with a profile or without, each with two workloads."""

import dataclasses
import os
import shlex
import subprocess
from pathlib import Path

from benchmarks import executables
from benchmarks.workspace import Workspace
from compiler_opt.llvm import toolchain
from compiler_opt.sample_projects import projects

NAMES = ('lua', 'cmark', 'libyaml')
_MAINS = {'libyaml': 'copy_yaml.c', 'marisa': 'marisa.cc'}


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
    if name == 'marisa':
        return [f'a{n * 7919 % 10007}-{n}' for n in range(6000)], [f'a{n**3}' for n in range(6000)]
    if name == 'cmark':
        return _files('libuv', '*.md', 20), _files('brotli', '*.md', 100)
    return _files('libuv', '.github/workflows/*.yml', 10), _files('ninja', '../../**/*.y*ml', 100)


def _profile(folder: Path, project: projects.Project, arguments: list[str]) -> Path:
    if not (profile := folder / 'merged').exists():
        tools, flags = toolchain.find(), ['-O2', '-fprofile-generate']
        project.build(folder, tools, flags, flags)
        environment = os.environ | {'LLVM_PROFILE_FILE': str(raw := folder / 'raw')}
        subprocess.run(
            [folder / 'program', *arguments], check=True, env=environment, capture_output=True
        )
        profdata = Path(tools.clang).resolve().with_name('llvm-profdata')
        subprocess.run([profdata, 'merge', raw, '-o', profile], check=True)
    return profile


def program(workspace: Workspace, name: str) -> Program:
    project, (seen, unseen) = projects.BY_NAME[name].linked(), _arguments(name)
    if name in _MAINS:
        project = executables.with_main(workspace, project, _MAINS[name])
    profile = _profile(workspace.root / 'profiles' / name, project, seen)
    flags = f'{project.flags} -O2 -fprofile-use={profile}'
    project = dataclasses.replace(project, name=f'{name}-profiled', flags=flags)
    commands = (f'{{}} {shlex.join(each)}' for each in (seen, unseen))
    return Program(workspace.captured(project), *commands)
