"""Today's `tune` beside that of release a5d5e30, on one worker, and from the link alone."""

import functools
import os
import shlex
import subprocess
import time
from collections.abc import Sequence

from benchmarks import headline
from benchmarks.workspace import COMMAND, RESULTS, Figures, Workspace, cpu_seconds, saving
from compiler_opt.llvm import toolchain
from compiler_opt.sample_projects import projects

_RELEASE = 'a5d5e30'


def _link(workspace: Workspace, project: projects.Project) -> str:
    return shlex.join(project.build(workspace.root / 'built', toolchain.find()))


def _released(workspace: Workspace, project: projects.Project) -> Figures:
    (tree := workspace.root / _RELEASE).mkdir(exist_ok=True)
    archive = subprocess.check_output(['git', 'archive', _RELEASE], cwd=RESULTS.parent.parent)
    subprocess.run(['tar', 'x'], input=archive, cwd=tree, check=True)

    def run(*words: object) -> None:
        settings = os.environ | {'PYTHONPATH': str(tree)}
        subprocess.run([*COMMAND, *map(str, words)], check=True, cwd=tree, env=settings)

    corpus, root, link = (
        tree / project.name,
        tree / 'runs' / project.name,
        _link(workspace, project),
    )
    run('extract', '--input', workspace.root / 'built', '--output_dir', corpus, '--link', link)
    run('doctor', '--problem=size')  # It builds the plugin.
    began = cpu_seconds()
    run('tune', '--root_dir', root, '--data_path', corpus)
    return {'curve': headline.curve(root, cpu_seconds() - began)}


def _by_workers(workspace: Workspace, project: projects.Project) -> Figures:
    def seconds(flags: Sequence[str]) -> float:
        corpus, began = workspace.captured(project), time.monotonic()
        workspace.fit('tune', flags[0][2:], corpus, 'Trainer.num_iterations=2', flags=flags)
        return time.monotonic() - began

    return {str(count): seconds([f'--num_workers={count}']) for count in (1, 2)}


def _from_the_link(workspace: Workspace, project: projects.Project) -> Figures:
    corpus = workspace.root / f'{project.name}-alone'
    flags = ['--link', _link(workspace, project), '--output_dir', str(corpus)]
    subprocess.run([*COMMAND, 'extract', *flags], check=True)
    return {'saving': saving(corpus, workspace.fit('tune', corpus.name, corpus))}


def run(workspace: Workspace) -> Figures:
    chosen = [project for project, _ in headline.programs(workspace)]
    jobs = [(_released, each) for each in chosen]
    jobs += [(_by_workers, chosen[0]), (_from_the_link, chosen[0]), (_from_the_link, chosen[1])]
    named = {f'{job.__name__[1:]} {each.name}': (job, each) for job, each in jobs}
    return {
        name: workspace.once(name, functools.partial(job, workspace, each))
        for name, (job, each) in named.items()
    }
