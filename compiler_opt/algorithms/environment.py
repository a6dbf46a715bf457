"""The environment of an algorithm: the corpora, and the means to compile and measure them."""

from collections.abc import Sequence

from compiler_opt.corpus.corpus import Corpus, Module, ModuleNames
from compiler_opt.execution.jobs import Executor
from compiler_opt.execution.runner import FailureLog, Runner
from compiler_opt.moves.acceptance import Acceptance
from compiler_opt.moves.keeper import Keeper
from compiler_opt.moves.tuning import Tuning
from compiler_opt.policy.critics import Critics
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
        self.keeper: Keeper | None = None

    def lto_program(self, module: Module) -> Corpus | None:
        """The module's corpus, if that is linked with LTO."""
        corpus = self.corpora[module.root]
        return corpus if corpus.is_lto else None

    def keep_decisions(self, settings: Tuning, critics: Critics | None) -> None:
        """Makes the run search its one program. The policy then applies to no other program."""
        (name,), self.enforcer.confines = self.builds.corpora, True
        self.builds.price_with(critics)
        self.keeper = Keeper(Acceptance(self.builds, self.enforcer, self.terminal, name, settings))
