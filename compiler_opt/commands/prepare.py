"""Turns the flags of `train` and `plan` into checked settings, corpora and a toolchain."""

import argparse
import os
from pathlib import Path

from compiler_opt.agents.factory import Factory
from compiler_opt.config import config, unread
from compiler_opt.corpus import corpus
from compiler_opt.errors import InputError
from compiler_opt.execution import capabilities
from compiler_opt.llvm import toolchain
from compiler_opt.policy import files, folders
from compiler_opt.problems import PROBLEMS
from compiler_opt.run_dir import run_files, upgrades
from compiler_opt.session.session import Setup
from compiler_opt.system import terminal
from compiler_opt.training import dataset
from compiler_opt.training.trainer import Trainer

_CHANNEL = 'inlining'
_BEGUN_WITH = ('Trainer.problem', 'Trainer.algorithm')
_KEPT_ON_RESUME = ('Validation.reward', 'Trainer.keeps_decisions')
_FLAGS = {
    'measure': 'Measure.command',
    'check': 'Tuning.check_command',
    'target_bytes': 'SizeTarget.target_bytes',
}
# A run that keeps its decisions and has none of these stops by its rate of gain.
_RULES = (
    *('Trainer.num_iterations', 'Budget.max_', 'Annealing.max_anneals', 'Trainer.callbacks'),
    *('ImprovementPatience.patience', 'LossThreshold.loss_threshold', 'RewardThreshold.'),
)
_BY_RATE_OF_GAIN = {'ImprovementPatience.patience': 2, 'ImprovementPatience.min_delta': 0.1}
_MOST_ITERATIONS = 40


def from_flags(flags: argparse.Namespace) -> Setup:
    given = ((name, getattr(flags, flag)) for flag, name in _FLAGS.items())
    bindings = [
        *flags.gin_bindings,
        *(f'{name}={value!r}' for name, value in given if value is not None),
    ]
    root = Path(flags.root_dir or '').expanduser()
    stored = (
        run_files.read_config(root) if flags.root_dir and run_files.checkpoint_folders(root) else {}
    )
    loaded = _resumed(flags, bindings, root, stored) if stored else _new(flags, bindings)
    changed = {name for name in loaded.changed if loaded.bindings.get(name) != stored.get(name)}
    trainer, agents = loaded.build(Trainer), loaded.build(Factory)
    unread.refuse(
        changed, trainer, agents.settings, loaded.bindings.get('Trainer.algorithm', '@PPO()')
    )
    loaded.bind('Trainer.keeps_decisions', keeps := _keeps(trainer, flags.data_path))
    if keeps:
        _bind_for_keeping(loaded)
    trainer = loaded.build(Trainer)
    for notice in (*loaded.notices, *unread.notes(changed, keeps)):
        terminal.complain('note', notice)
    _check_own_code(trainer)
    how = (trainer.sampling, trainer.validation, trainer.chosen_problem())
    return Setup(
        trainer,
        agents,
        loaded.build(
            lambda: dataset.divide(flags.data_path, *how, keeps, trainer.algorithm.probes_links)
        ),
        toolchain.find(flags.clang_path or loaded.clang_path),
        loaded.operative(),
    )


def _check_own_code(trainer: Trainer) -> None:
    """Says now what a problem or an objective of the user's own will not be able to do."""
    problem = trainer.chosen_problem()
    for each in (problem, trainer.objective):
        if type(each).__module__ == '__main__':
            raise InputError(
                f'workers cannot import {type(each).__name__} from the main script; move it into '
                'a module of its own'
            )
    if problem.name == problem.parent:
        return
    if problem.names_sites and problem.derived:
        raise InputError(
            f'the plugin cannot compute {", ".join(problem.derived)}, which {problem.name} derives '
            'in Python; make it an `Input`, which is a weighted sum, or subclass Inlining'
        )
    if not problem.names_sites:
        terminal.complain(
            'note',
            f'{problem.name} runs over the channel, so its policy is for `launch`, not `bundle`',
        )


def _keeps(trainer: Trainer, paths: list[str]) -> bool:
    algorithm, problem = trainer.algorithm, trainer.chosen_problem()
    may_keep = trainer.keeps_decisions and algorithm.probes_links and problem.names_sites
    if algorithm.is_frozen:
        if len(corpus.load_all(paths)) != 1 or trainer.validation.corpora:
            raise InputError(
                'tuning fits one program; give one --data_path, and a run to each other'
            )
        if not problem.names_sites:
            raise InputError("tuning needs the plugin's pins; give size.gin before its config")
        if not may_keep:
            raise InputError(
                '`tune` does nothing but keep decisions; use `train` for the network alone'
            )
    elif not (
        may_keep and problem.objective.is_linked and dataset.can_keep(paths, trainer.validation)
    ):
        if trainer.tuning.check_command:
            raise InputError(
                '--check tests the decisions that a run keeps, and this one trains the network '
                'alone; give one --data_path and the default config'
            )
        return False
    return True


def _bind_for_keeping(loaded: config.Config) -> None:
    """Binds what a run that keeps decisions needs.

    Each iteration builds the whole program, so it is one epoch, and its last build is the
    validation.
    """
    loaded.bind('Sampling.modules_per_iteration', None)
    loaded.bind('Sampling.max_module_bytes', None)
    defaults: dict[str, object] = {'Trainer.default_iterations': _MOST_ITERATIONS}
    if not any(name.startswith('Validation.every_') for name in loaded.typed):
        defaults['Validation.every_iterations'] = 1
    if not any(name.startswith(_RULES) for name in loaded.typed):
        defaults |= _BY_RATE_OF_GAIN
    for name in defaults.keys() - loaded.typed:
        loaded.bind(name, defaults[name])


def _new(flags: argparse.Namespace, bindings: list[str]) -> config.Config:
    """By default the problem is the warmstart's, or else the plugin's if clang can load that."""
    loaded = config.load(flags.gin_files, bindings)
    if loaded.names_problem:
        return loaded
    if warmstart := loaded.build(Trainer).warmstart_policy_dir:
        if files.problem_of(folders.locate(warmstart)).parent == config.DEFAULT_PROBLEM:
            return loaded
        return config.load(flags.gin_files, bindings, _CHANNEL)
    tools = toolchain.find(flags.clang_path or loaded.clang_path)
    try:
        capabilities.detect(tools.clang, PROBLEMS[config.DEFAULT_PROBLEM])
    except InputError as why:
        loaded = config.load(flags.gin_files, bindings, _CHANNEL)
        loaded.notices.append(f'this run trains inlining over the channel, since {why}')
    return loaded


def _resumed(
    flags: argparse.Namespace, bindings: list[str], root: Path, stored: dict[str, str]
) -> config.Config:
    """A run keeps its problem, algorithm and reward, even if the shipped configs have changed."""
    typed = {each.partition('=')[0].strip() for each in bindings}
    bindings = [*(f'{name}={stored[name]}' for name in _KEPT_ON_RESUME), *bindings]
    problem = stored.get('Trainer.problem', '').strip("'")
    given = [
        each
        for each in flags.gin_files
        if os.path.isfile(each) or Path(each).name not in upgrades.DELETED_CONFIGS
    ]
    loaded = config.load(given, bindings, problem)
    now = dict(line.partition(' = ')[::2] for line in loaded.operative().splitlines())
    changed = [n for n in _BEGUN_WITH if n not in typed and stored.get(n, now[n]) != now[n]]
    command = run_files.read(root)[0].command if changed else []
    earlier = [Path(word.partition('=')[2]).name for word in command if '--gin_files=' in word]
    if not changed or [Path(each).name for each in flags.gin_files] not in ([], earlier):
        return loaded
    shipped = config.shipped_folder().resolve()
    own = [each for each in given if not config.find_file(each).is_relative_to(shipped)]
    return config.load(own, bindings, problem, run_files.config_text(root))
