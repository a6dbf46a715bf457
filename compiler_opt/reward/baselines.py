"""What each module costs under LLVM's own heuristic. Every saving is measured from that."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

from compiler_opt.corpus.corpus import Module
from compiler_opt.errors import InputError
from compiler_opt.execution.runner import Runner
from compiler_opt.llvm.sizes import Costs
from compiler_opt.reward import evaluation
from compiler_opt.reward.link import LinkModel
from compiler_opt.system import storage

_CACHE_VERSION = 1
_MAX_CACHE_BYTES = 1024 * storage.MEGABYTE
_SPOT_CHECKS = 2  # Modules that are compiled again to see that the compiler is the same.


class Baselines(dict[Module, Costs]):
    """The costs of the modules that were measured, and the model of their link."""

    def __init__(self, runner: Runner, key: Callable[[Module], str]) -> None:
        self._runner, self._key, self.link = runner, key, LinkModel({})

    def measure(
        self,
        modules: Sequence[Module],
        cache: Path,
        source: str = '',
        approve: Callable[[dict[str, float]], None] = lambda totals: None,
    ) -> set[Module]:
        """Compiles the modules plainly, unless `cache` has them. Returns those that fail.

        `source` stands for the content of the corpora and the compiler; a cache of any other is
        not used. `approve` sees `totals()`, and may refuse them before anything is written.
        """
        runner, known = self._runner, _read_cache(cache, source)
        self.update({m: known[self._key(m)] for m in modules if self._key(m) in known})
        if not self.still_hold():
            self.clear()
        cached = len(self)
        for title in ('Measuring LLVM', None):  # A compile may have been killed by chance.
            missing = [module for module in modules if module not in self]
            results = runner.run(missing, evaluation.baseline, title) if missing else []
            self.update({each.module: each.value for each in results if each.value is not None})
            if 2 * len(self) < len(modules):
                raise InputError(
                    f'{len(modules) - len(self)} of {len(modules)} modules do not compile, '
                    f'as {runner.failures.last}; extract the corpus again with this clang'
                )
        approve(self.totals())
        # Count cached modules too, so that a resumed run has the same count as an unbroken one.
        runner.compiles, runner.failures.count = len(modules), len(modules) - len(self)
        if len(self) > cached:
            table = {self._key(m): [costs.units, costs.shared] for m, costs in self.items()}
            content = {'format_version': _CACHE_VERSION, 'source': source, 'modules': table}
            storage.write(cache, json.dumps(content))
        self.link = LinkModel({module: self[module] for module in modules if module in self})
        return set(modules) - self.keys()

    def totals(self) -> dict[str, float]:
        return {self._key(module): costs.total for module, costs in self.items()}

    def still_hold(self) -> bool:
        """Compiles a few modules again, since the compiler behind a script can change."""
        by_cost = sorted((m for m in self if self[m].total), key=lambda m: (self[m].total, m.name))
        chosen = by_cost[max(0, len(by_cost) // 2 - 1) :][:_SPOT_CHECKS]
        results = self._runner.run_uncounted(chosen, evaluation.baseline) if chosen else []
        return all(r.value is None or r.value.units == self[r.module].units for r in results)


def _read_cache(path: Path, source: str) -> dict[str, Costs]:
    """Whatever cannot be read is compiled again."""
    try:
        cache = storage.read_json(path, _MAX_CACHE_BYTES)
        storage.check_version(cache['format_version'], _CACHE_VERSION, path)
        modules = cache['modules'] if cache['source'] == source else {}
        return {key: Costs(dict(units), dict(shared)) for key, (units, shared) in modules.items()}
    except (InputError, KeyError, TypeError, ValueError, AttributeError):
        return {}
