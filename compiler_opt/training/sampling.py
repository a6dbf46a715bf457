"""Which modules are trained on, and in what order."""

import functools
import math
import statistics
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Annotated

import gin
import numpy as np

from compiler_opt.corpus.corpus import Corpus, Module
from compiler_opt.errors import InputError
from compiler_opt.problems.base import Array
from compiler_opt.progress import Progress, Schedule
from compiler_opt.settings import Count, Settings, by_name, configurable, function, list_of, text
from compiler_opt.system import seeds

_POOLED = ''


@gin.configurable
def name_contains(module: Module, parts: Sequence[str] = ()) -> bool:
    """For `Sampling.discard_modules`: its name contains one of `parts`."""
    return any(part in module.name for part in list_of(text)(parts))


@gin.configurable
def smaller_than(module: Module, size: int = 0) -> bool:
    """For `Sampling.discard_modules`: its bitcode has fewer bytes than `size`."""
    return module.size < size


def require_known(names: Iterable[str], known: Collection[str], binding: str) -> None:
    if unknown := sorted(set(names) - set(known)):
        raise InputError(
            f'{binding} names {", ".join(unknown)}, but the corpora are {", ".join(known)}; '
            'use those names'
        )


@configurable
class Sampling(Settings):
    """Which modules may be drawn, and how many in an iteration."""

    modules_per_iteration: Count | None = 8  # None means all of them.
    # Larger bitcode teaches no more in a second and holds up the other workers, so it is left out,
    # unless it is no larger than its corpus's median.
    max_module_bytes: Count | None = 400_000
    discard_modules: Annotated[tuple[Callable[[Module], bool], ...], list_of(function)] = ()
    # By corpus; those not named weigh 1. With none, an epoch visits each module once.
    weights: Annotated[Mapping[str, Schedule], by_name(Schedule.parse)] | None = None

    def usable(self, corpus: Corpus, with_merged: bool = False) -> list[Module]:
        modules = corpus.trainable(with_merged)
        modules = [m for m in modules if not any(f(m) for f in self.discard_modules)]
        if not modules or self.max_module_bytes is None:
            return modules
        limit = max(self.max_module_bytes, statistics.median_high(m.size for m in modules))
        return [module for module in modules if module.size <= limit or module.merged]


def by_profiled_cost(modules: Sequence[Module], heat: Mapping[Module, float]) -> list[Module]:
    """Repeats each module by the square root of its profiled cost. Unprofiled ones stay once.

    A result is also weighted by its size, so the square root is enough to favour hot code.
    """
    roots = {module: math.sqrt(heat[module]) for module in modules if module in heat}
    if not any(roots.values()):
        return list(modules)
    mean = statistics.fmean(roots.values())
    return [module for module in modules for _ in range(round(roots.get(module, mean) / mean))]


class Sampler:
    """Draws modules in shuffled rounds. Its position is how many it has drawn from each group."""

    def __init__(self, settings: Sampling, corpora: Mapping[str, Sequence[Module]], seed: int):
        self._settings, self._seed = settings, seed
        self.size = sum(map(len, corpora.values()))
        self.per_iteration = min(settings.modules_per_iteration or self.size, self.size)
        self._groups = {name: list(modules) for name, modules in corpora.items() if modules}
        if not settings.weights:
            self._groups = {_POOLED: [m for modules in self._groups.values() for m in modules]}
        self._order = functools.lru_cache(2 * len(self._groups))(self._shuffle)

    def _shuffle(self, group: str, round_: int) -> Array:
        return seeds.generator(self._seed, 'deck', round_).permutation(len(self._groups[group]))

    def draw(self, position: dict[str, int], progress: Progress, most: int | None) -> list[Module]:
        """The next iteration's modules, at most `most` of them. Advances `position`."""
        count = min(self.per_iteration, most or self.size)
        schedules, names = self._settings.weights or {}, list(self._groups)
        weights = np.array([schedules[n].at(progress) if n in schedules else 1 for n in names])
        if not weights.sum():
            raise InputError('Sampling.weights gives every corpus 0; give one of them more')
        random = seeds.generator(self._seed, 'corpora', progress.iteration)
        modules = []
        for name in map(str, random.choice(names, count, p=weights / weights.sum())):
            round_, index = divmod(position.get(name, 0), len(self._groups[name]))
            modules.append(self._groups[name][self._order(name, round_)[index]])
            position[name] = position.get(name, 0) + 1
        return modules
