"""What identity by content adds to a start, on a corpus of 10,000 modules."""

import shutil
import statistics

from benchmarks import watching
from benchmarks.workspace import Figures, Workspace
from compiler_opt.corpus import corpus
from compiler_opt.llvm import toolchain
from compiler_opt.system import storage

_MODULES = 10_000


def run(workspace: Workspace) -> Figures:
    """The modules are copies, not links, of leveldb's and Lua's."""
    folder = workspace.root / 'hashed'
    storage.remove(folder)
    folder.mkdir()
    modules = [m for n in ('leveldb', 'lua') for m in corpus.load(workspace.corpus(n)).modules]
    for index in range(_MODULES):
        for suffix in ('.bc', '.cmd'):
            shutil.copy(modules[index % len(modules)].path(suffix), folder / f'{index}.o{suffix}')
    corpus.describe(folder, [f'{index}.o' for index in range(_MODULES)])
    large, tools = corpus.load(folder), toolchain.find()
    turns = [watching.seconds(lambda: (large.pinned().digest(), tools.digest())) for _ in range(5)]
    storage.remove(folder)
    megabytes = sum(module.size for module in large.modules) / storage.MEGABYTE
    return {'megabytes': megabytes, 'seconds': statistics.median(turns), 'slowest': max(turns)}
