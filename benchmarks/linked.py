"""Real links of whole projects. Unlike `evaluate`, it compiles each baseline only once."""

import contextlib
import functools
import hashlib
from collections.abc import Iterable
from pathlib import Path

from benchmarks.workspace import Workspace
from compiler_opt.corpus import corpus
from compiler_opt.execution import local
from compiler_opt.execution.jobs import Job
from compiler_opt.llvm import sizes, toolchain
from compiler_opt.policy import files, folders
from compiler_opt.policy.layout import Layout
from compiler_opt.policy.network import Choose, Decider
from compiler_opt.problems import PROBLEMS
from compiler_opt.reward import evaluation
from compiler_opt.rollout.compiler import Compiler
from compiler_opt.run_dir import run_files
from compiler_opt.system import process, storage


class HandRule:
    """Inlines when LLVM would, or when the callee is cheap and has few users."""

    def chooser(self, layout: Layout) -> Choose:
        def choose(record: bytes) -> int:
            features = layout.features(record)
            few_and_cheap = features['callee_users'][0] <= 2 and features['cost_estimate'][0] < 500
            return int(features['inlining_default'][0] or few_and_cheap)

        return choose


def _object(compiler: Compiler, decider: Decider | None) -> bytes:
    if decider is None:
        return compiler.plain().object_file
    return compiler.run(decider, with_default=isinstance(decider, HandRule)).object_file


def _size(workspace: Workspace, name: str, decider: Decider | None, key: str) -> int:
    known = workspace.root / 'linked' / f'{name}-{key}'
    if not known.exists():
        tools, task = toolchain.find(), functools.partial(_object, decider=decider)
        modules = corpus.load(workspace.corpus(name)).modules
        executor = local.LocalExecutor(tools.clang, 600, local.usable_cores())
        with contextlib.closing(executor), process.scratch() as folder:
            objects: list[Path] = []
            for result in executor.map([Job(PROBLEMS['inlining'], m, task) for m in modules]):
                if result.value is None:  # As `launch` does.
                    print(f'{name}/{result.module.name} falls back to LLVM: {result.error}')
                plain = Compiler(tools.clang, PROBLEMS['inlining'], result.module, 600).plain
                objects.append(Path(folder, f'{len(objects)}.o'))
                objects[-1].write_bytes(result.value or plain().object_file)
            storage.write(known, str(sizes.linked_size(tools.linker(), objects)))
    return int(known.read_text())


def savings(
    workspace: Workspace, policy: Path | HandRule, names: Iterable[str]
) -> dict[str, float]:
    """The percent of each project's linked bytes that the policy saves."""
    decider: Decider = HandRule()
    key = 'hand-rule'
    if isinstance(policy, Path):
        decider = loaded = files.load(folders.locate(str(policy)))
        key = hashlib.sha256(files.serialise(loaded)).hexdigest()[:16]
    return {
        name: evaluation.percent_saved(
            [_size(workspace, name, None, 'llvm'), _size(workspace, name, decider, key)]
        )
        for name in names
    }


def curve(workspace: Workspace, run: Path, marks: Iterable[int]) -> list[tuple[int, float]]:
    """Compiles and the saving on fasttext, at the first checkpoint at or after each mark."""
    saved = sorted((run / run_files.CHECKPOINTS).iterdir())
    by_compiles = {run_files.read_history(f).progress.compiles: f for f in saved}
    chosen = {min((c for c in by_compiles if c >= m), default=max(by_compiles)) for m in marks}
    return [
        (c, savings(workspace, by_compiles[c], ['fasttext'])['fasttext']) for c in sorted(chosen)
    ]
