"""The corpora and runs that the benchmarks share."""

import dataclasses
import json
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from compiler_opt import projects
from compiler_opt.commands import arguments, extract
from compiler_opt.run_dir import run_files

RESULTS = Path(__file__).with_name('results')
COMMAND = (sys.executable, '-m', 'compiler_opt')
TRAINING = [project.name for project in projects.TRAINING]
# For the figures of policy iteration over the channel, judged on held-out modules.
CHANNEL = ('Trainer.problem=inlining', 'Validation.reward=held_out')
ALL_SEVEN = [*TRAINING, *(project.name for project in projects.TEST)]

Figures = dict[str, Any]


def recorded(name: str) -> Figures:
    return dict(json.loads((RESULTS / f'{name}.json').read_text()))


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

    def bundle(self, policy: object) -> tuple[list[str], list[str]]:
        """The flags that apply it: for compiles, and for the link."""
        folder = self.root / 'bundles' / Path(str(policy)).name
        flags = [f'--policy={policy}', f'--output_dir={folder}']
        subprocess.run([*COMMAND, 'bundle', *flags], check=True, capture_output=True)
        return [f'@{folder}/compile.rsp'], [f'@{folder}/link.rsp']

    def train(
        self,
        run: str,
        names: Sequence[str],
        bindings: Sequence[str],
        configs: str = 'inlining.gin',
        level: str = 'Oz',
    ) -> Path:
        root = self.root / 'runs' / run
        corpora = (self.corpus(name, level) for name in names)
        flags = run_flags(corpora, ['Validation.reward=held_out', *bindings])
        flags += [f'--gin_files={each}' for each in configs.split()]
        subprocess.run([*COMMAND, 'train', f'--root_dir={root}', *flags], check=True)
        return root


def within(compiles: int) -> str:
    """The binding that leaves room for the last iteration and its validation."""
    return f'Budget.max_compiles={compiles - 64}'


def effort(run: Path) -> Figures:
    return {'compiles': run_files.read_history(run).progress.compiles}
