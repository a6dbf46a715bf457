"""Make a shipped policy: capture the pinned projects, and run `train` on them with one gin file.

The corpora and the run are kept in the output directory, so the same command resumes.
"""

import argparse
import shutil
from collections.abc import Sequence
from pathlib import Path

from compiler_opt.commands import arguments, extract, train
from compiler_opt.errors import InputError
from compiler_opt.policy import critics, folders
from compiler_opt.sample_projects import projects, size_projects
from compiler_opt.system import interrupts, storage, terminal

# By problem: the policy's name, and its projects. Its gin file has the same name.
_RECIPES = {
    'inlining': (
        folders.PRETRAINED,
        (*projects.TRAINING, *projects.MORE_TRAINING, *projects.MORE_C),
    ),
    'size': (folders.PRETRAINED_SIZE, size_projects.ALL),
}


def main(argv: Sequence[str]) -> int:
    parser = arguments.Parser('pretrain', __doc__, '--problem size --output_dir work')
    parser.add_argument('--output_dir', required=True, metavar='DIR', help='where to write')
    parser.add_argument(
        '--problem',
        choices=list(_RECIPES),
        default='inlining',
        help='inlining makes pretrained, and size makes pretrained-size',
    )
    parser.add_workers()
    flags = parser.parse_args(argv)
    with interrupts.steps_of(train.command_line('pretrain', flags)):
        output = Path(vars(flags).pop('output_dir')).expanduser()
        return _make(output, *_RECIPES[vars(flags).pop('problem')], flags)


def _make(
    output: Path, name: str, chosen: Sequence[projects.Project], flags: argparse.Namespace
) -> int:
    if any(projects.NEWLIB in each.flags for each in chosen) and not Path(projects.NEWLIB).is_dir():
        raise InputError(f'the embedded targets need {projects.NEWLIB}; apt install libnewlib-dev')
    corpora = [extract.project(each, output / 'Oz' / each.name, flags) for each in chosen]
    root, config = output / 'runs' / name, f'{name.replace("-", "_")}.gin'
    words = arguments.words(root_dir=root, data_path=corpora, gin_files=config, **vars(flags))
    if status := train.main(words):
        return status
    with storage.staged(output / name) as partial:
        partial.mkdir()
        for each in (root / folders.BEST / folders.FILE, root / folders.BEST / critics.FILE):
            if each.exists():
                shutil.copy(each, partial)
    terminal.say(f'Wrote {output / name}')
    return 0
