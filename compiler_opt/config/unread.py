"""Finds the bindings that would have no effect on a run, so that none is ignored in silence."""

import dataclasses
import inspect
from collections.abc import Iterable, Iterator

from compiler_opt.agents.settings import AgentSettings
from compiler_opt.errors import InputError
from compiler_opt.settings import CONFIGURABLES, gin_name
from compiler_opt.training.trainer import Trainer

_WITHOUT_A_LEARNER = ('Network', 'Cloning')  # The agent's settings that every algorithm reads.
# The bindings that only a run that keeps decisions reads, and those that only other runs read.
_IF_KEPT = ('Tuning.trials', 'Tuning.sweeps', 'Tuning.tries_options', 'Tuning.max_slowdown')
_UNLESS_KEPT = ('Sampling.', 'FunctionCredit.', 'ActorCritic.probe_builds')


def _parts(settings: object) -> Iterator[str]:
    """The gin names of an object and of all the settings that it holds."""
    if dataclasses.is_dataclass(settings):
        yield from map(gin_name, inspect.getmro(type(settings)))
        for field in dataclasses.fields(settings):
            yield from _parts(getattr(settings, field.name))


def refuse(names: Iterable[str], trainer: Trainer, agent: AgentSettings, algorithm: str) -> None:
    """Raises InputError for a binding that a built-in algorithm does not read."""
    if not type(trainer.algorithm).__module__.startswith('compiler_opt.'):
        return
    read = {
        *_parts(trainer),
        *(_parts(agent) if trainer.algorithm.batch_size else _WITHOUT_A_LEARNER),
    }
    ours = (gin_name(each) for each in CONFIGURABLES if each.__module__.startswith('compiler_opt.'))
    unread = (
        *(f'{each}.' for each in ours if each not in read),
        *trainer.algorithm.unread_bindings,
    )
    for name in sorted(names):
        if name.startswith(unread):
            raise InputError(
                f'{algorithm} does not read {name}; take that binding out, or choose another '
                'Trainer.algorithm'
            )


def notes(names: Iterable[str], keeps: bool) -> list[str]:
    """Notes on unread bindings.

    They are not errors, since the corpora decide whether a run keeps decisions.
    """
    kind = 'keeps its decisions' if keeps else 'trains the network alone'
    unread = ', '.join(
        sorted(n for n in names if n.startswith(_UNLESS_KEPT if keeps else _IF_KEPT))
    )
    return [f'this run {kind}, so it does not read {unread}'] if unread else []
