"""A build's time with a bundle of `pretrained-size`, and how it grows with a caller's calls."""

import functools

from benchmarks import watching
from benchmarks.workspace import Figures, Workspace
from compiler_opt.llvm import toolchain
from compiler_opt.sample_projects import projects
from compiler_opt.system import storage

_CALLS = (300, 3000)
_TURNS = 7
Flags = tuple[list[str], list[str]]  # For compiles, and for the link.


def _caller_seconds(workspace: Workspace, calls: int, flags: list[str]) -> list[float]:
    source = 'int sink(int);\n'
    source += ''.join(f'static int f{i}(int x) {{ return sink(x + {i}); }}\n' for i in range(calls))
    source += f'int all(int x) {{ {"".join(f"x = f{i}(x);" for i in range(calls))} return x; }}'
    storage.write(path := workspace.root / 'caller.c', source)
    command = [toolchain.find().clang, '-Oz', '-c', path, '-o', '/dev/null']
    return watching.side_by_side([watching.running([*command, *f]) for f in ([], flags)], 5)


def _build_seconds(workspace: Workspace, project: projects.Project, flags: Flags) -> Figures:
    folder, tools = workspace.root / 'timed', toolchain.find()
    works = [functools.partial(project.build, folder, tools, *each) for each in ((), flags)]
    return {project.name: watching.side_by_side(works, _TURNS)}


def run(workspace: Workspace) -> Figures:
    """Each figure is a pair: without the bundle, then with it."""
    flags = workspace.bundle('pretrained-size')
    figures: Figures = {}
    for name in ('lua', 'fasttext'):
        for project in map(projects.BY_NAME[name].linked, ('none', 'thin')):
            measure = functools.partial(_build_seconds, workspace, project, flags)
            figures |= workspace.once(f'bundles-{project.name}', measure)
    return figures | {f'{n} calls': _caller_seconds(workspace, n, flags[0]) for n in _CALLS}
