"""The part of `pretrain` that makes `pretrained-size`: four runs gather samples to fit it to."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from compiler_opt import projects, size_projects
from compiler_opt.commands import arguments, extract, train
from compiler_opt.errors import InputError
from compiler_opt.policy import files, folders
from compiler_opt.system import terminal

_ONE_EPOCH = 'Budget.max_epochs=1'
_CXX = (
    f'{_ONE_EPOCH} FunctionCredit.probe_compiles=9 Sampling.modules_per_iteration=12 '
    'Cloning.modules=16'
)
# A learning policy is soon sure of most calls, and then hardly probes them. This one stays a clone.
_C_CALLS = (
    f'{_ONE_EPOCH} FunctionCredit.probe_compiles=6 FunctionCredit.skip_weight=0.01 '
    'LearningRate.peak=0 Sampling.modules_per_iteration=64 Cloning.modules=24'
)
_PROGRAMS = 'ProgramIteration.probe_builds=6 Network.hidden_layers=(64,64)'


def make(output: Path, flags: argparse.Namespace) -> int:
    if not Path(projects.NEWLIB).is_dir():
        raise InputError(f'the embedded targets need {projects.NEWLIB}; apt install libnewlib-dev')

    def run(name: str, on: Sequence[projects.Project], bindings: Sequence[str], *more: str) -> Path:
        data = [extract.project(each, output / 'Oz' / each.name, flags) for each in on]
        root, configs = output / 'runs' / f'size-{name}', ['size.gin', 'pretrained_size.gin', *more]
        words = arguments.words(root_dir=root, data_path=data, gin_files=configs, **vars(flags))
        if status := train.main([*words, *arguments.words(gin_bindings=list(bindings))]):
            raise SystemExit(status)
        return root

    roots = [
        run('c', size_projects.C, []),
        run('cxx', size_projects.CXX, _CXX.split()),
        run('c-calls', size_projects.C, _C_CALLS.split()),
    ]
    first = output / 'without-lto'
    if not (first / folders.FILE).exists():
        _refit(roots, first)
    bindings = [f'Trainer.warmstart_policy_dir={str(first)!r}', *_PROGRAMS.split()]
    roots.append(run('programs', size_projects.PROGRAMS, bindings, 'programs.gin'))
    _refit(roots, output / folders.PRETRAINED_SIZE)
    terminal.say(f'Wrote {output / folders.PRETRAINED_SIZE}')
    return 0


def _refit(roots: Sequence[Path], folder: Path) -> None:
    from compiler_opt.agents import ensemble, generalising
    from compiler_opt.run_dir import checkpoints

    states = [state for state in map(checkpoints.load_latest, roots) if state]
    files.save(
        generalising.refit(states[0].policy, ensemble.pooled(states, states[0].policy)), folder
    )
