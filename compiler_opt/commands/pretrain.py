"""Make the policy that ships as `pretrained`, from 15 pinned projects. It takes about an hour.

Corpora and runs are kept in the output directory, so the same command goes on from where it was.
"""

import argparse
import contextlib
import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from compiler_opt import projects
from compiler_opt.algorithms import demonstrations
from compiler_opt.commands import arguments, extract, pretrain_size, workers
from compiler_opt.commands import train as train_command
from compiler_opt.config import config
from compiler_opt.corpus import corpus
from compiler_opt.execution.jobs import Job
from compiler_opt.llvm import toolchain
from compiler_opt.policy import files, folders
from compiler_opt.run_dir import checkpoints
from compiler_opt.system import interrupts, terminal
from compiler_opt.training.sampling import Sampling

_CONFIG = 'pretrained.gin'
_SEED_COMPILES, _C_COMPILES = 3936, 3000
_MIXED = (*projects.TRAINING, *projects.MORE_TRAINING)
_C = (*(projects.BY_NAME[name] for name in ('lua', 'readstat', 'crfsuite')), *projects.MORE_C)
# It inlines more, so it measures decisions that the careful run never comes to.
_EAGER = (
    'FunctionCredit.object_share=0 FunctionCredit.removal_discount=0.12 Update.blur=1 '
    'Update.batch_size=512 Optimizer.weight_decay=0.5'
)


def main(argv: Sequence[str]) -> int:
    parser = arguments.Parser('pretrain', __doc__, '--output_dir work')
    parser.add_argument('--output_dir', required=True, metavar='DIR', help='where to write')
    parser.add_argument(
        '--problem',
        choices=('inlining', 'size'),
        default='inlining',
        help='size is pretrained-size',
    )
    parser.add_workers()
    flags = parser.parse_args(argv)
    with interrupts.steps_of(train_command.command_line('pretrain', flags)):
        output = Path(vars(flags).pop('output_dir')).expanduser()
        make = pretrain_size.make if vars(flags).pop('problem') == 'size' else _make
        return make(output, flags)


def _make(output: Path, flags: argparse.Namespace) -> int:
    paths = {p: extract.project(p, output / 'Oz' / p.name, flags) for p in (*_MIXED, *_C)}

    def train(name: str, on: Sequence[projects.Project], start: Path | None, more: str) -> Path:
        root, bindings = output / 'runs' / name, more.split()
        if start:
            bindings += [
                f'Trainer.warmstart_policy_dir={str(start)!r}',
                'Validation.held_out_share=0',
            ]
        data = [paths[each] for each in on]
        words = arguments.words(
            root_dir=root, data_path=data, gin_files=start and _CONFIG, **vars(flags)
        )
        if status := train_command.main([*words, *arguments.words(gin_bindings=bindings)]):
            raise SystemExit(status)
        return root

    cloned = f'Trainer.start=clone Budget.max_compiles={_SEED_COMPILES} Trainer.seed='
    seeds = [train(f'seed-{seed}', projects.TRAINING, None, f'{cloned}{seed}') for seed in range(3)]
    # These are made for their samples. C asks few questions, so it gets a run of its own.
    careful = train('careful', _MIXED, seeds[0], 'Trainer.seed=1')
    eager = train('eager', _MIXED, seeds[0], _EAGER)
    c_only = train('c', _C, careful / folders.LATEST, f'Budget.max_compiles={_C_COMPILES}')

    from compiler_opt.agents import ensemble

    states = [s for s in map(checkpoints.load_latest, [careful, eager, c_only, *seeds]) if s]
    student, sampling = states[0].policy, config.load([_CONFIG], []).build(Sampling)
    samples = ensemble.pooled(states, student)
    starts = enumerate(files.load(root / folders.BEST) for root in seeds)
    members = [ensemble.member(start, samples, student, seed) for seed, start in starts]
    task = functools.partial(demonstrations.record, teacher=student, with_default=False)
    modules = [module for path in paths.values() for module in sampling.usable(corpus.load(path))]
    executor = workers.executor(flags, toolchain.find(flags.clang_path), terminal.Terminal())
    with contextlib.closing(executor):
        results = executor.map([Job(student.problem, module, task) for module in modules])
    met = demonstrations.Demonstrations.join([result.value for result in results if result.value])
    inputs = np.unique(student.encoder.encode(met.layout, met.decisions), axis=0)
    made = ensemble.distil(student, members, np.concatenate([inputs, samples.inputs]))
    files.save(made, output / folders.PRETRAINED)
    terminal.say(f'Wrote {output / folders.PRETRAINED}')
    return 0
