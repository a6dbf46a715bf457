"""The part of `pretrain` that makes `pretrained-size`: five runs gather samples to fit it to."""

import argparse
import contextlib
import functools
import statistics
from collections.abc import Sequence
from pathlib import Path

from compiler_opt import projects, size_projects
from compiler_opt.algorithms import modes, offsets
from compiler_opt.commands import arguments, extract, train, workers
from compiler_opt.corpus import corpus
from compiler_opt.errors import InputError
from compiler_opt.execution.jobs import Job
from compiler_opt.llvm import toolchain
from compiler_opt.policy import files, folders
from compiler_opt.policy.network import Policy
from compiler_opt.policy.samples import Samples
from compiler_opt.reward import evaluation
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
_PROGRAMS = 'ProgramIteration.probe_builds=6'
_LINKS = (
    'ProgramIteration.probe_builds=14 ProgramIteration.only_link_calls=True Budget.max_epochs=2'
)


def make(output: Path, flags: argparse.Namespace) -> int:
    if not Path(projects.NEWLIB).is_dir():
        raise InputError(f'the embedded targets need {projects.NEWLIB}; apt install libnewlib-dev')

    def captured(on: Sequence[projects.Project]) -> list[Path]:
        return [extract.project(each, output / 'Oz' / each.name, flags) for each in on]

    def run(name: str, on: Sequence[projects.Project], bindings: Sequence[str], *more: str) -> Path:
        root, configs = output / 'runs' / f'size-{name}', ['size.gin', 'pretrained_size.gin', *more]
        data = captured(on)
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
        files.save(_refit(roots, with_links=False), first)
    start = [f'Trainer.warmstart_policy_dir={str(first)!r}', 'Network.hidden_layers=(64,64)']
    roots += [
        run('programs', size_projects.PROGRAMS, [*start, _PROGRAMS], 'programs.gin'),
        run('links', size_projects.LINKS, [*start, *_LINKS.split()], 'programs.gin'),
    ]
    policy = _refit(roots, with_links=True)
    for mode in offsets.MODES:
        programs = captured([each for each in size_projects.LINKS if f'-flto={mode}' in each.flags])
        policy = _with_best_offsets(policy, mode, programs, flags)
    policy = _with_modes(policy, captured([*size_projects.C, *size_projects.CXX]), flags)
    files.save(policy, output / folders.PRETRAINED_SIZE)
    terminal.say(f'Wrote {output / folders.PRETRAINED_SIZE}')
    return 0


def _refit(roots: Sequence[Path], with_links: bool) -> Policy:
    from compiler_opt.agents import ensemble, generalising
    from compiler_opt.run_dir import checkpoints

    states = [state for state in map(checkpoints.load_latest, roots) if state]
    kinds = [*generalising.KINDS, *[generalising.AT_LINK] * with_links]
    return generalising.refit(states[0].policy, ensemble.pooled(states, states[0].policy), kinds)


def _with_best_offsets(
    policy: Policy, mode: str, programs: Sequence[Path], flags: argparse.Namespace
) -> Policy:
    """A program of one module shares nothing, so it has no say."""
    corpora = [each for each in map(corpus.load, programs) if each.link_inputs[1:]]
    tools = toolchain.find(flags.clang_path)
    with contextlib.closing(workers.executor(flags, tools, terminal.Terminal())) as executor:

        def saving(trial: Policy) -> float:
            totals = (evaluation.measure(executor, tools, c, trial.problem, trial) for c in corpora)
            mean = statistics.fmean(evaluation.percent_saved(each.linked) for each in totals)
            terminal.say(f'  A trial saves {mean:.2f}%.')
            return mean

        terminal.say(f'Searching the offsets for -flto={mode} on {len(corpora)} programs.')
        if mode == 'thin':
            policy = offsets.with_imports(policy, offsets.search_imports(policy, saving))
        return offsets.with_offsets(policy, mode, offsets.search(policy, mode, saving))


def _with_modes(policy: Policy, corpora: Sequence[Path], flags: argparse.Namespace) -> Policy:
    from compiler_opt.agents import generalising

    task = functools.partial(modes.sweep, policy=policy)
    jobs = [Job(policy.problem, m, task) for each in corpora for m in corpus.load(each).modules]
    terminal.say(f"Trying the code generator's modes in {len(jobs)} modules.")
    tools = toolchain.find(flags.clang_path)
    with contextlib.closing(workers.executor(flags, tools, terminal.Terminal())) as executor:
        found = [result.value for result in executor.map(jobs) if result.value]
    return generalising.with_modes(policy, Samples.join(found))
