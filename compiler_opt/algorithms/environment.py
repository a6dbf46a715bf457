"""The environment of an algorithm: the corpora, and the means to compile and measure them."""

from collections.abc import Sequence

from compiler_opt.corpus.corpus import Corpus, Module, ModuleNames
from compiler_opt.execution.jobs import Executor
from compiler_opt.execution.runner import FailureLog, Runner
from compiler_opt.problems.base import Problem
from compiler_opt.reward.baselines import Baselines
from compiler_opt.reward.builds import Builds
from compiler_opt.reward.enforcement import Enforcer
from compiler_opt.system.terminal import Terminal


class Environment:
    """A problem, with a runner that compiles its modules and the baselines that judge them."""

    def __init__(
        self,
        executor: Executor,
        problem: Problem,
        corpora: Sequence[Corpus],
        sends_default: bool,
        terminal: Terminal,
    ) -> None:
        self.problem, self.sends_default, self.terminal = problem, sends_default, terminal
        self.corpora = {corpus.root: corpus for corpus in reversed(corpora)}
        self.names = ModuleNames(corpora)
        self.runner = Runner(executor, problem, FailureLog(self.names.label, terminal), terminal)
        self.baselines = Baselines(self.runner, self.names.key)
        self.builds = Builds(self.runner, problem, sends_default)
        self.enforcer = Enforcer(self.builds)
        self._warned: set[str] = set()

    def lto_program(self, module: Module) -> Corpus | None:
        """The module's corpus, if that is linked with LTO."""
        corpus = self.corpora[module.root]
        return corpus if corpus.is_lto else None

    def warn_once(self, message: str) -> None:
        """Once for each kind of message, whatever its numbers and names."""
        if (kind := message[:20]) not in self._warned:
            self._warned.add(kind)
            self.terminal.warn(message)
