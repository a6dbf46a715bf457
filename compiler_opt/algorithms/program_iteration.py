"""Policy iteration whose probes are builds of a whole program, with its own link."""

import functools

from compiler_opt.algorithms import program_probes
from compiler_opt.algorithms.base import STEP_METRICS, Experience, Iteration
from compiler_opt.algorithms.environment import Environment
from compiler_opt.algorithms.policy_iteration import PolicyIteration
from compiler_opt.errors import InputError
from compiler_opt.policy.network import Policy
from compiler_opt.run_dir.checkpoints import State
from compiler_opt.settings import Count, Flag, configurable
from compiler_opt.system import seeds


@configurable
class ProgramIteration(PolicyIteration):
    """Each iteration builds each program `probe_builds + 1` times. `Update` binds the rest."""

    probe_builds: Count = 11
    only_link_calls: Flag = False  # Other probes leave a build little room for these.

    @property
    def builds_programs(self) -> bool:
        return True

    @property
    def compiles_per_module(self) -> int:
        return self.probe_builds + 1

    @property
    def metrics(self) -> tuple[str, ...]:
        return ('regret', *STEP_METRICS)

    def begin(self, policy: Policy, environment: Environment) -> Policy:
        if not policy.problem.names_sites:
            raise InputError('ProgramIteration needs the plugin; give size.gin before its config')
        return policy

    def collect(self, state: State, iteration: Iteration) -> Experience:
        environment, found = iteration.environment, []
        for corpus in environment.builds.corpora.values():
            random = seeds.generator(iteration.seed, 'programs', iteration.progress.iteration)
            how = (self.probe_builds, random, self.only_link_calls)
            found.append(program_probes.probe(environment, corpus, state.policy, *how))
        return functools.reduce(program_probes.joined, found)
