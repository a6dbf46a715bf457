"""With the plugin repeating LLVM's choices, every object and LTO program is plain clang's."""

import contextlib
from collections.abc import Sequence

from benchmarks.workspace import Figures, Workspace
from compiler_opt.corpus import corpus
from compiler_opt.execution import local
from compiler_opt.execution.compiler import Compiler
from compiler_opt.execution.jobs import Job
from compiler_opt.llvm import plugin, toolchain
from compiler_opt.policy import packed
from compiler_opt.policy.advisor import Heuristic
from compiler_opt.problems import PROBLEMS
from compiler_opt.sample_projects import projects, size_projects
from compiler_opt.system import storage


def _compare(compiler: Compiler) -> tuple[bool, int]:
    echoed = compiler.run(Heuristic(compiler.problem))
    return echoed.object_file == compiler.plain().object_file, len(echoed.advisor.actions)


def _same_program(
    workspace: Workspace, tools: toolchain.Toolchain, project: projects.Project
) -> bool:
    storage.remove(folder := workspace.root / 'echo')
    folder.mkdir()
    loaded = plugin.place(tools.clang, folder / 'policy', packed.pack(None))
    made = []
    for flags in ((), ([f'-fpass-plugin={loaded}'], [f'-Wl,--load-pass-plugin={loaded}'])):
        project.build(folder, tools, *flags)
        made.append((folder / 'program').read_bytes())
    return made[0] == made[1]


def _with(workspace: Workspace, clang: str | None, chosen: Sequence[projects.Project]) -> Figures:
    tools = toolchain.find(clang)
    corpora = [corpus.load(workspace.captured(p, clang)) for p in chosen]
    jobs = [Job(PROBLEMS['size'], m, _compare) for each in corpora for m in each.modules]
    with contextlib.closing(local.LocalExecutor(tools.clang, 600, local.usable_cores())) as workers:
        results = workers.map(jobs)
    linked = [projects.BY_NAME[n].linked(m) for n in ('lua', 'fasttext') for m in ('thin', 'full')]
    return {
        'projects': len(corpora),
        'modules': len(results),
        'decisions': sum(each.value[1] for each in results if each.value),
        'differing': [each.module.name for each in results if not (each.value and each.value[0])],
        'same_programs': {each.name: _same_program(workspace, tools, each) for each in linked},
    }


def run(workspace: Workspace) -> Figures:
    few = [size_projects.BY_NAME[name] for name in ('lua', 'leveldb')]
    few += [few[0].for_target(target) for target in projects.TARGETS]
    more = [size_projects.BY_NAME[name] for name in 'zlib wasm3 yara ninja protobuf-lite'.split()]
    return {
        '22': _with(workspace, None, [*few, *more]),
        '19': _with(workspace, 'clang-19', few),
    }
