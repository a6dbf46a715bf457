"""The corpora and runs that the benchmarks share."""

import contextlib
import dataclasses
import json
import resource
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from compiler_opt.commands import arguments, extract
from compiler_opt.corpus import corpus as corpora
from compiler_opt.corpus.corpus import Corpus
from compiler_opt.execution import local
from compiler_opt.execution.runner import FailureLog, Runner
from compiler_opt.llvm import toolchain
from compiler_opt.policy import files, folders
from compiler_opt.problems.base import Problem
from compiler_opt.reward.builds import Builds
from compiler_opt.run_dir import run_files
from compiler_opt.sample_projects import projects
from compiler_opt.system import storage
from compiler_opt.system.terminal import Terminal

RESULTS = Path(__file__).with_name('results')
COMMAND = (sys.executable, '-m', 'compiler_opt')
# For the figures of policy iteration over the channel, judged on held-out modules.
CHANNEL = ('Trainer.problem=inlining', 'Validation.reward=held_out')
Figures = dict[str, Any]


def recorded(name: str) -> Figures:
    return dict(json.loads((RESULTS / f'{name}.json').read_text()))


def cpu_seconds() -> float:
    """Of all the processes that this one has started and waited for."""
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def ask(*arguments: object) -> Figures:
    """The JSON answer of a command."""
    return dict(json.loads(subprocess.check_output([*COMMAND, *map(str, arguments), '--json'])))


def saving(corpus: Path, policy: object) -> float:
    figures = ask('evaluate', f'--data_path={corpus}', f'--policy={policy}')
    if figures['failed']:
        raise SystemExit(f'{figures["failed"]} modules of {corpus} fail under {policy}')
    return float(figures['linked_saving_percent'])


def run_flags(corpora: Iterable[Path], bindings: Iterable[str]) -> list[str]:
    return [*(f'--data_path={c}' for c in corpora), *(f'--gin_bindings={b}' for b in bindings)]


@dataclasses.dataclass(frozen=True)
class Workspace:
    root: Path

    def once(self, name: str, measure: Callable[[], Figures]) -> Figures:
        """Keeps figures that hold times, since a run that is resumed would give others."""
        if not (path := self.root / 'figures' / f'{name}.json').exists():
            storage.write(path, json.dumps(measure()))
        return dict(json.loads(path.read_text()))

    def corpus(self, name: str, level: str = 'Oz') -> Path:
        folder = self.root / level / name
        if not folder.exists():
            database = self.root / 'databases' / f'{name}.json'
            projects.BY_NAME[name].write_database(database)
            flags = [f'--input={database}', f'--output_dir={folder}', f'--opt_level={level}']
            subprocess.run([*COMMAND, 'extract', *flags], check=True)
        return folder

    def captured(self, project: projects.Project, clang: str | None = None) -> Path:
        """For a project's other targets and its executables too, and for another compiler."""
        parser = arguments.Parser('extract', None, '')
        parser.add_workers()
        flags = parser.parse_args(arguments.words(clang_path=clang))
        return extract.project(project, self.root / (clang or 'Oz') / project.name, flags)

    def fit(
        self, command: str, run: str, corpus: Path, *bindings: str, flags: Sequence[str] = ()
    ) -> Path:
        """`train` or `tune`, on one corpus."""
        root = self.root / 'runs' / run
        flags = [*flags, *run_flags([corpus], bindings)]
        subprocess.run([*COMMAND, command, f'--root_dir={root}', *flags], check=True)
        return root

    @contextlib.contextmanager
    def builds(self, path: Path, problem: Problem) -> Iterator[tuple[Builds, Corpus]]:
        """A corpus with its plain build, for a benchmark that builds it in this process."""
        tools, corpus, terminal = toolchain.find(), corpora.load(path), Terminal()
        with contextlib.closing(
            local.LocalExecutor(tools.clang, 600, local.usable_cores())
        ) as pool:
            runner = Runner(pool, problem, FailureLog(lambda m: m.name, terminal), terminal)
            builds = Builds(runner, problem, sends_default=False)
            builds.measure([corpus], tools)
            yield builds, corpus

    def without_rules(self) -> Path:
        """`pretrained-size` without its hand-written rules for imports and for Rust's library."""
        shipped = files.load(folders.locate(folders.PRETRAINED_SIZE))
        files.save(
            dataclasses.replace(shipped, limits_imports=False), path := self.root / 'no-rules'
        )
        return path

    def bundle(self, policy: object, fitted_to: Path | None = None) -> tuple[list[str], list[str]]:
        """The flags that apply it: for compiles, and for the link."""
        folder = self.root / 'bundles' / Path(str(policy)).name
        flags = arguments.words(policy=policy, output_dir=folder, data_path=fitted_to)
        subprocess.run([*COMMAND, 'bundle', *flags], check=True, capture_output=True)
        return [f'@{folder}/compile.rsp'], [f'@{folder}/link.rsp']


def effort(run: Path) -> Figures:
    return {'compiles': run_files.read_history(run).progress.compiles}
