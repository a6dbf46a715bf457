"""The policy that a new run starts from: a warmstart, the shipped policy, or a student of one."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from compiler_opt.algorithms import demonstrations
from compiler_opt.algorithms.base import FitCritics, Learner
from compiler_opt.algorithms.demonstrations import Teacher
from compiler_opt.algorithms.environment import Environment
from compiler_opt.corpus.corpus import Module
from compiler_opt.errors import InputError
from compiler_opt.llvm.channel import Header
from compiler_opt.policy import critics, files, folders
from compiler_opt.policy.advisor import Heuristic
from compiler_opt.policy.network import Decider, Policy, PortableDecider
from compiler_opt.problems.base import Array, Problem
from compiler_opt.run_dir.history import Row
from compiler_opt.system import seeds, terminal
from compiler_opt.training.trainer import Trainer

_FIRST_LOOK = 2  # Modules that are compiled to see that there are decisions at all.
_MOST_SEARCHED = 2000  # Modules that are searched for a decision before the run gives up.


class Agents(Protocol):
    """What training needs of TensorFlow. `agents.factory.Factory` provides it."""

    @property
    def shape(self) -> str: ...

    @property
    def modules_to_clone(self) -> int: ...

    @property
    def fit_critics(self) -> FitCritics: ...

    def load(self) -> None:
        """Imports TensorFlow now, so that the other methods need not."""

    def clone(
        self,
        problem: Problem,
        demonstrations: demonstrations.Demonstrations,
        seed: int,
        teacher: Teacher | None = None,
    ) -> tuple[Policy, float]: ...

    def learner(self, policy: Policy, seed: int, batch_size: int, cloned: bool) -> Learner: ...

    def saved_model(self, folder: Path) -> PortableDecider: ...

    def export(self, folder: Path, sampling: bool) -> None: ...


def choose(
    trainer: Trainer, problem: Problem, agents: Agents, header: Header, clang: str
) -> tuple[Policy | Decider, str]:
    """A policy to start from or a teacher to clone, and the words for it."""
    if reference := trainer.warmstart_policy_dir:
        folder = folders.locate(reference)
        found = files.problem_of(folder)
        if (found.parent or found.name) != (problem.parent or problem.name):
            raise InputError(
                f'the warmstart {reference} is for {found.name} and this run is for '
                f'{problem.name}; give a policy for {problem.name}'
            )
        if folders.is_foreign(folder):
            teacher = agents.saved_model(folder)
            teacher.require_features(header, clang)
            return teacher, f'a clone of the SavedModel {folder}'
        policy = files.load(folder).reopened()
        policy.require_features(header, clang)
        return _adapted(policy, problem, agents, f'the warmstart {folder}')
    if trainer.start == folders.PRETRAINED and problem.shipped_policy:
        policy = files.load(folders.locate(problem.shipped_policy))
        if not policy.missing_features(header) and policy.problem.name == problem.parent:
            return _adapted(policy, problem, agents, 'the pretrained policy')
    cloned = "LLVM's heuristic" if problem.default_feature else 'a hand-written rule'
    return Heuristic(problem), f'a clone of {cloned}'


def _adapted(
    policy: Policy, problem: Problem, agents: Agents, title: str
) -> tuple[Policy | Teacher, str]:
    """A policy of another shape, or with other inputs than a user's problem has, is distilled."""
    old, header = policy.problem, policy.header
    has_inputs = old.name == problem.name or old.inputs(header) == problem.inputs(header)
    policy = dataclasses.replace(policy, problem=problem)
    if policy.shape == agents.shape and has_inputs:
        return policy, title
    return Teacher(policy, has_inputs), f'a distillation of {title}'


def critics_of(trainer: Trainer, start: Policy | Teacher, policy: Policy) -> dict[str, Array]:
    """The arrays of the starting policy's critics. A bundle has none, but the shipped may fit.

    `policy` is `start` or its student. Critics read the encoded inputs, so those must be the same.
    """
    shipped = folders.locate(folders.PRETRAINED_SIZE)
    folder = folders.locate(trainer.warmstart_policy_dir or folders.PRETRAINED_SIZE)
    if isinstance(start, Teacher) and start.policy.encoder is not policy.encoder:
        terminal.complain('note', 'the network has other inputs, so its critics start afresh')
        return {}
    if not (folder / critics.FILE).exists():
        theirs, ours = files.load(shipped).encoder, policy.encoder
        is_alike = theirs.inputs == ours.inputs and np.array_equal(theirs.mean, ours.mean)
        folder = shipped if is_alike else folder
    found = critics.load(folder, len(policy.encoder.inputs))
    return found.arrays() if found else {}


def prepare(
    start: Policy | Decider,
    agents: Agents,
    environment: Environment,
    modules: Sequence[Module],
    seed: int,
    level_warning: str | None,
) -> tuple[Policy, Row]:
    """The starting policy, and what row 0 says of it. Fails if no module has a decision."""
    order = sorted(modules, key=lambda m: seeds.stable_hash(seed, m.name))[:_MOST_SEARCHED]
    teacher = start if isinstance(start, Teacher) else None
    task = functools.partial(
        demonstrations.record,
        teacher=teacher.policy if teacher else start,
        with_default=environment.sends_default,
    )
    batch = _FIRST_LOOK if isinstance(start, Policy) else agents.modules_to_clone
    found: list[demonstrations.Demonstrations] = []
    while order and not found:
        results = environment.runner.run(order[:batch], task, 'Recording decisions')
        found = [result.value for result in results if result.value]
        order, batch = order[batch:], 2 * batch
    if not found:
        why = level_warning or 'capture a larger program, built at -Oz or -Os'
        if environment.runner.failures.count >= len(modules) / 2:
            why = f'compiles fail, as {environment.runner.failures.last}'
        raise InputError(f'clang asks no {environment.problem.name} decision in any module; {why}')
    if isinstance(start, Policy):
        return start, {}
    taught = demonstrations.Demonstrations.join(found)
    policy, correct = agents.clone(environment.problem, taught, seed, teacher)
    return policy, {'percentage_correct': correct}
