"""On-policy PPO (Schulman et al., 2017).

1. Compile each module with actions sampled from the policy, and credit each decision (`credit`).
2. Take a few passes over those samples under TF-Agents' clipped loss. The ratio in it is to the
   policy that sampled them, which stays frozen for the iteration.
3. Throw the samples away.
"""

from compiler_opt.algorithms.base import Experience, Improvement, Iteration
from compiler_opt.algorithms.collection import CreditAlgorithm
from compiler_opt.algorithms.credit import FunctionCredit
from compiler_opt.errors import InputError
from compiler_opt.run_dir.checkpoints import State
from compiler_opt.run_dir.history import as_row
from compiler_opt.settings import configurable


@configurable
class PPO(CreditAlgorithm):
    """Its bindings are those of `Collection` and `Update`."""

    def check(self) -> None:
        for off_policy, fix in (
            (
                isinstance(self.collection.credit, FunctionCredit),
                'Collection.credit = @SampledFunctionCredit()',
            ),
            (self.updates.replay, 'Update.replay = 0'),
            (self.updates.blur, 'Update.blur = 0'),
        ):
            if off_policy:
                raise InputError(
                    f'PPO learns only from what its own policy has just sampled; bind {fix}, '
                    'or give ppo.gin as the last of --gin_files'
                )

    def update(self, state: State, experience: Experience, iteration: Iteration) -> Improvement:
        learner, row = iteration.learner, as_row({})
        assert learner is not None
        if experience.samples:
            samples, bonus = learner.add_bonus(experience.samples, iteration.progress)
            row = as_row(bonus) | self.updates.train(samples, state.collect_policy, iteration)
        return Improvement(learner.policy(True), learner.policy(False), learner.state(), row=row)
