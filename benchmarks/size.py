"""`pretrained-size` on every pinned project that it never saw, and on real executables."""

from benchmarks import executables
from benchmarks.workspace import Figures, Workspace, saving
from compiler_opt import projects, size_projects
from compiler_opt.llvm import elf, toolchain
from compiler_opt.reward import evaluation

_FOR_M4 = ('libyaml', 'cmark')  # The others need an operating system's headers.


def _saved_by_import_limit(workspace: Workspace) -> float:
    """What plain clang saves on fasttext under ThinLTO by importing less, with no policy."""
    project, folder = projects.BY_NAME['fasttext'].linked('thin'), workspace.root / 'import-limit'
    stored = []
    for flags in ([], ['-Wl,-mllvm,-import-instr-limit=10']):
        project.build(folder, toolchain.find(), [], flags)
        stored.append(elf.Elf((folder / 'program').read_bytes()).stored_bytes)
    return evaluation.percent_saved(stored)


def run(workspace: Workspace) -> Figures:
    seen = {(each.requirement, each.folder) for each in size_projects.ALL}
    unseen = [p for p in projects.BY_NAME.values() if (p.requirement, p.folder) not in seen]
    unseen += [projects.BY_NAME[name].for_target('m4') for name in _FOR_M4]
    unseen += [executables.executable(workspace, 'fasttext', m) for m in ('none', 'thin', 'full')]
    unseen.append(executables.firmware(workspace))
    figures = {each.name: saving(workspace.captured(each), 'pretrained-size') for each in unseen}
    return figures | {'fasttext-lto-thin, import limit': _saved_by_import_limit(workspace)}
