"""Turns the flags of `train` and `plan` into checked settings, corpora and a toolchain."""

import argparse

from compiler_opt.agents.factory import Factory
from compiler_opt.config import config
from compiler_opt.llvm import toolchain
from compiler_opt.problems import PROBLEMS
from compiler_opt.session.session import Setup
from compiler_opt.system import terminal
from compiler_opt.training import dataset
from compiler_opt.training.trainer import Trainer


def from_flags(flags: argparse.Namespace) -> Setup:
    measure = [] if flags.measure is None else [f'Measure.command={flags.measure!r}']
    loaded = config.load(flags.gin_files, [*flags.gin_bindings, *measure])
    trainer, agents = loaded.build(Trainer), loaded.build(Factory)
    for notice in loaded.notices:
        terminal.complain('note', notice)
    problem = PROBLEMS[trainer.problem]
    how = (trainer.sampling, trainer.validation, problem, trainer.algorithm.builds_programs)
    return Setup(
        trainer,
        agents,
        loaded.build(lambda: dataset.divide(flags.data_path, *how)),
        toolchain.find(flags.clang_path or loaded.clang_path),
        loaded.operative(),
    )
