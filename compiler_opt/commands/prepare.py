"""Turns the flags of `train` and `plan` into checked settings, corpora and a toolchain."""

import argparse
from pathlib import Path

from compiler_opt.agents.factory import Factory
from compiler_opt.config import config
from compiler_opt.errors import InputError
from compiler_opt.execution import capabilities
from compiler_opt.llvm import toolchain
from compiler_opt.policy import files, folders
from compiler_opt.problems import PROBLEMS
from compiler_opt.run_dir import run_files
from compiler_opt.session.session import Setup
from compiler_opt.system import terminal
from compiler_opt.training import dataset
from compiler_opt.training.trainer import Trainer

_CHANNEL = 'inlining'
_BEGUN_WITH = ('Trainer.problem', 'Trainer.algorithm')


def from_flags(flags: argparse.Namespace) -> Setup:
    measure = [] if flags.measure is None else [f'Measure.command={flags.measure!r}']
    bindings, root = [*flags.gin_bindings, *measure], Path(flags.root_dir or '').expanduser()
    if flags.root_dir and run_files.checkpoint_folders(root) and run_files.read_config(root):
        loaded = _resumed(flags, bindings, root)
    else:
        loaded = _new(flags, bindings)
    trainer, agents = loaded.build(Trainer), loaded.build(Factory)
    for notice in loaded.notices:
        terminal.complain('note', notice)
    problem, algorithm = PROBLEMS[trainer.problem], trainer.algorithm
    how = (trainer.sampling, trainer.validation, problem)
    how_built = (algorithm.builds_programs, algorithm.probes_links)
    return Setup(
        trainer,
        agents,
        loaded.build(lambda: dataset.divide(flags.data_path, *how, *how_built)),
        toolchain.find(flags.clang_path or loaded.clang_path),
        loaded.operative(),
    )


def _new(flags: argparse.Namespace, bindings: list[str]) -> config.Config:
    """By default the problem is the warmstart's, or else the plugin's if clang can load that."""
    loaded = config.load(flags.gin_files, bindings)
    if loaded.names_problem:
        return loaded
    if warmstart := loaded.build(Trainer).warmstart_policy_dir:
        if files.problem_of(folders.locate(warmstart)).name == config.DEFAULT_PROBLEM:
            return loaded
        return config.load(flags.gin_files, bindings, _CHANNEL)
    tools = toolchain.find(flags.clang_path or loaded.clang_path)
    try:
        capabilities.detect(tools.clang, PROBLEMS[config.DEFAULT_PROBLEM])
    except InputError as why:
        loaded = config.load(flags.gin_files, bindings, _CHANNEL)
        loaded.notices.append(f'this run trains inlining over the channel, since {why}')
    return loaded


def _resumed(flags: argparse.Namespace, bindings: list[str], root: Path) -> config.Config:
    """A run keeps its problem, algorithm and reward, even if the shipped configs have changed."""
    stored = run_files.read_config(root)
    # A run of release a5d5e30 has no such binding.
    reward = f'Validation.reward={stored.get("Validation.reward", "held_out")}'
    problem = stored.get('Trainer.problem', '').strip("'")
    loaded = config.load(flags.gin_files, [reward, *bindings], problem)
    now = dict(line.partition(' = ')[::2] for line in loaded.operative().splitlines())
    typed = {each.partition('=')[0].strip() for each in bindings}
    changed = [n for n in _BEGUN_WITH if n not in typed and stored.get(n, now[n]) != now[n]]
    command = run_files.read(root)[0].command if changed else []
    earlier = [Path(word.partition('=')[2]).name for word in command if '--gin_files=' in word]
    if not changed or [Path(each).name for each in flags.gin_files] not in ([], earlier):
        return loaded
    shipped = config.shipped_folder().resolve()
    own = [each for each in flags.gin_files if not config.find_file(each).is_relative_to(shipped)]
    return config.load([str(root / run_files.CONFIG), *own], [reward, *bindings], problem)
