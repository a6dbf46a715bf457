"""Turns the flags of `train` and `plan` into checked settings, corpora and a toolchain."""

import argparse

from compiler_opt import terminal
from compiler_opt.agents.factory import Factory
from compiler_opt.llvm import toolchain
from compiler_opt.training import config, dataset
from compiler_opt.training.session import Setup
from compiler_opt.training.trainer import Trainer


def from_flags(flags: argparse.Namespace) -> Setup:
    loaded = config.load(flags.gin_files, flags.gin_bindings)
    trainer, agents = loaded.build(Trainer), loaded.build(Factory)
    for notice in loaded.notices:
        terminal.complain('note', notice)
    return Setup(
        trainer,
        agents,
        loaded.build(lambda: dataset.divide(flags.data_path, trainer.sampling, trainer.validation)),
        toolchain.find(flags.clang_path or loaded.clang_path),
        loaded.operative(),
    )
