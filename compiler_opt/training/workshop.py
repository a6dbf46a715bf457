"""A run's way to clang: it counts every compile, names every failure and knows the baselines."""

import concurrent.futures
import json
from collections.abc import Callable, Sequence
from pathlib import Path

from compiler_opt import storage
from compiler_opt.errors import InputError
from compiler_opt.llvm.corpus import Corpus, Module
from compiler_opt.llvm.sizes import Costs
from compiler_opt.problems.base import Problem
from compiler_opt.rollout import evaluation
from compiler_opt.rollout.compiler import Compiler
from compiler_opt.rollout.jobs import Executor, Job, Result, T
from compiler_opt.rollout.link import LinkModel
from compiler_opt.terminal import Terminal

_SURVEY_VERSION = 1
_MAX_SURVEY_BYTES = 1024 * storage.MEGABYTE


class Workshop:
    def __init__(
        self,
        executor: Executor,
        problem: Problem,
        corpora: Sequence[Corpus],
        sends_default: bool,
        terminal: Terminal,
    ) -> None:
        self.problem = problem
        self.sends_default = sends_default
        self.compiles = 0
        self.failures = 0
        self.last_failure = ''
        self.baselines: dict[Module, Costs] = {}
        self.link = LinkModel({})
        self._executor = executor
        self._terminal = terminal
        self._corpora = {corpus.root: corpus.name for corpus in reversed(corpora)}
        self._fingerprints = {corpus.root: corpus.fingerprint() for corpus in corpora}
        self._named: set[Module] = set()
        self._chore: Callable[[], None] | None = None

    def corpus_of(self, module: Module) -> str:
        return self._corpora[module.root]

    def label(self, module: Module) -> str:
        return f'{self.corpus_of(module)}/{module.name}'

    def key(self, module: Module) -> str:
        """Names a module in a way that survives a move of its corpus."""
        return f'{self._fingerprints[module.root]}/{module.name}'

    def meanwhile(self, chore: Callable[[], None]) -> None:
        """Has `chore` done while the next jobs compile, so that the other cores do not wait."""
        self._chore = chore

    def run(
        self, modules: Sequence[Module], task: Callable[[Compiler], T], title: str | None = None
    ) -> list[Result[T]]:
        return self.run_each([Job(self.problem, module, task) for module in modules], title)

    def run_each(self, jobs: Sequence[Job[T]], title: str | None = None) -> list[Result[T]]:
        with self._terminal.counting(title, len(jobs)) as advance:
            if chore := self._chore:
                self._chore = None
                with concurrent.futures.ThreadPoolExecutor(1) as thread:
                    with self._terminal.held():
                        compiling = thread.submit(self._executor.map, jobs, advance)
                        chore()
                    results = compiling.result()
            else:
                results = self._executor.map(jobs, advance)
        for result in results:
            self.compiles += result.compiles
            if result.error is not None:
                self.note_failure(result.module, result.error)
        return results

    def note_failure(self, module: Module, error: str) -> None:
        self.failures += 1
        self.last_failure = f'{self.label(module)}: {error}'
        if module not in self._named:
            self._named.add(module)
            self._terminal.warn(f'skipped a compile of {self.last_failure}')

    def survey(self, modules: Sequence[Module], cache: Path) -> set[Module]:
        """Compiles the modules plainly, unless `cache` has them. Returns those that fail."""
        known = _read_survey(cache)
        missing = [module for module in modules if self.key(module) not in known]
        for result in self.run(missing, evaluation.baseline, 'Measuring LLVM'):
            known[self.key(result.module)] = result.value
        self.baselines = {m: costs for m in modules if (costs := known[self.key(m)]) is not None}
        if 2 * len(self.baselines) < len(modules):
            raise InputError(
                f'{len(modules) - len(self.baselines)} of {len(modules)} modules do not compile, '
                f'as {self.last_failure}; extract the corpus again with this clang'
            )
        # However much came from the cache, so that a resumed run counts as an unbroken one does.
        self.compiles, self.failures = len(modules), len(modules) - len(self.baselines)
        if missing:
            table = {key: costs and [costs.units, costs.shared] for key, costs in known.items()}
            storage.write(cache, json.dumps({'format_version': _SURVEY_VERSION, 'modules': table}))
        self.link = LinkModel(self.baselines)
        return set(modules) - self.baselines.keys()


def _read_survey(path: Path) -> dict[str, Costs | None]:
    """It is only a cache: whatever cannot be read is compiled again."""
    try:
        survey = storage.read_json(path, _MAX_SURVEY_BYTES)
        storage.check_version(survey['format_version'], _SURVEY_VERSION, path)
        return {key: costs and Costs(*costs) for key, costs in survey['modules'].items()}
    except (InputError, KeyError, TypeError, AttributeError):
        return {}
