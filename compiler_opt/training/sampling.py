"""Which modules are trained on, and in what order."""

import dataclasses
import functools
import statistics
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Annotated

import gin
import numpy as np

from compiler_opt import seeds
from compiler_opt.errors import InputError
from compiler_opt.llvm.corpus import Corpus, Module
from compiler_opt.problems.base import Array
from compiler_opt.progress import Progress, Schedule
from compiler_opt.settings import Count, Settings, by_name, function, list_of, text

_POOLED = ''


@gin.configurable
def name_contains(module: Module, parts: Sequence[str] = ()) -> bool:
    """For `Sampling.discard_modules`: its name contains one of `parts`."""
    return any(part in module.name for part in list_of(text)(parts))


def require_known(names: Iterable[str], known: Collection[str], binding: str) -> None:
    if unknown := sorted(set(names) - set(known)):
        raise InputError(
            f'{binding} names {", ".join(unknown)}, but the corpora are {", ".join(known)}; '
            'use those names'
        )


@gin.configurable
@dataclasses.dataclass(frozen=True)
class Sampling(Settings):
    modules_per_iteration: Count = 8
    # Larger bitcode teaches no more in a second and holds up the other workers, so it is left out,
    # unless it is no larger than its corpus's median.
    max_module_bytes: Count | None = 400_000
    discard_modules: Annotated[tuple[Callable[[Module], bool], ...], list_of(function)] = ()
    # By corpus; those not named weigh 1. With none, an epoch visits each module once.
    weights: Annotated[Mapping[str, Schedule], by_name(Schedule.parse)] | None = None

    def usable(self, corpus: Corpus) -> list[Module]:
        modules = [m for m in corpus.modules if not any(f(m) for f in self.discard_modules)]
        if not modules or self.max_module_bytes is None:
            return modules
        limit = max(self.max_module_bytes, statistics.median_high(m.size for m in modules))
        return [module for module in modules if module.size <= limit]


class Sampler:
    """Deals modules from shuffled decks. Its only state is how many each deck has dealt."""

    def __init__(self, settings: Sampling, corpora: Mapping[str, Sequence[Module]], seed: int):
        self._settings, self._seed = settings, seed
        self.size = sum(map(len, corpora.values()))
        self._decks = {name: list(modules) for name, modules in corpora.items() if modules}
        if not settings.weights:
            self._decks = {_POOLED: [module for deck in self._decks.values() for module in deck]}
        self._order = functools.lru_cache(2 * len(self._decks))(self._shuffle)

    def _shuffle(self, deck: str, round_: int) -> Array:
        return seeds.generator(self._seed, 'deck', round_).permutation(len(self._decks[deck]))

    def draw(self, dealt: dict[str, int], progress: Progress, most: int | None) -> list[Module]:
        """The next iteration's modules, at most `most` of them. Advances `dealt`."""
        count = min(self._settings.modules_per_iteration, self.size, most or self.size)
        schedules = self._settings.weights or {}
        weights = np.array(
            [schedules[d].at(progress) if d in schedules else 1 for d in self._decks]
        )
        if not weights.sum():
            raise InputError('Sampling.weights gives every corpus 0; give one of them more')
        random = seeds.generator(self._seed, 'corpora', progress.iteration)
        modules = []
        for deck in map(str, random.choice(list(self._decks), count, p=weights / weights.sum())):
            round_, position = divmod(dealt.get(deck, 0), len(self._decks[deck]))
            modules.append(self._decks[deck][self._order(deck, round_)[position]])
            dealt[deck] = dealt.get(deck, 0) + 1
        return modules
