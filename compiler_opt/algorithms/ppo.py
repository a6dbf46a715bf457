"""PPO (Schulman et al., 2017) on measured advantages, with no critics.

1. Compile each module, and credit each decision in the objective's units (`credit`).
2. Take a few passes over the samples under TF-Agents' clipped loss. The ratio in it is to the
   policy that collected them, which stays frozen for the iteration.
3. Keep the latest `Update.replay` samples for later iterations.

With no replay and sampled actions, as in ppo.gin, this is on-policy PPO. With replayed probes, as
in inlining.gin, it is policy iteration: a probe's comparison stays true when the policy moves on.
"""

import gin

from compiler_opt.algorithms.base import Experience, Improvement, Iteration
from compiler_opt.algorithms.collection import CreditAlgorithm
from compiler_opt.policy.samples import Samples
from compiler_opt.run_dir.checkpoints import State
from compiler_opt.run_dir.history import as_row
from compiler_opt.settings import configurable


@configurable
class PPO(CreditAlgorithm):
    """Its bindings are those of `Collection` and `Update`."""

    def update(self, state: State, experience: Experience, iteration: Iteration) -> Improvement:
        learner, size, row = iteration.learner, self.updates.replay, as_row({})
        assert learner is not None
        parts = [state.replay[-size:]] if state.replay and size else []
        if experience.samples:
            fresh, bonus = learner.add_bonus(experience.samples, iteration.progress)
            row |= as_row(bonus)
            informative = fresh[fresh.advantages != 0]  # The others are not worth replaying.
            parts.append(informative if size and (informative or parts) else fresh)
        if pool := Samples.join(parts) if parts else None:
            row |= self.updates.train(pool, state.collect_policy, iteration)
        replay = pool[-size:] if pool and size else None
        return Improvement(
            learner.policy(True), learner.policy(False), learner.state(), replay, row
        )


gin.external_configurable(PPO, 'PolicyIteration')  # Its name in the literature, with replay.
