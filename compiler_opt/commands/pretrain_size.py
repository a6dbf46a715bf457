"""The part of `pretrain` that makes `pretrained-size`: one run gathers samples to fit it to."""

import argparse
from pathlib import Path

from compiler_opt import projects
from compiler_opt.commands import arguments, extract, train
from compiler_opt.errors import InputError
from compiler_opt.policy import files, folders
from compiler_opt.system import terminal


def make(output: Path, flags: argparse.Namespace) -> int:
    if not Path(projects.NEWLIB).is_dir():
        raise InputError(f'the embedded targets need {projects.NEWLIB}; apt install libnewlib-dev')
    data = [extract.project(each, output / 'Oz' / each.name, flags) for each in projects.FOR_SIZE]
    root, configs = output / 'runs' / 'size', ['size.gin', 'pretrained_size.gin']
    words = arguments.words(root_dir=root, data_path=data, gin_files=configs, **vars(flags))
    if status := train.main(words):
        return status
    from compiler_opt.agents import generalising
    from compiler_opt.run_dir import checkpoints

    state = checkpoints.load_latest(root)
    assert state is not None and state.replay is not None
    files.save(generalising.refit(state.policy, state.replay), output / folders.PRETRAINED_SIZE)
    terminal.say(f'Wrote {output / folders.PRETRAINED_SIZE}')
    return 0
