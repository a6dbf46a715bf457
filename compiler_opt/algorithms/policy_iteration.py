"""Policy iteration on replayed probes. It is the algorithm of inlining.gin.

1. Compile each module greedily, then again with some decisions changed (`probing`).
2. Price each change in bytes of the linked program (`credit`).
3. Add the comparisons to the replay buffer. One stays true when the policy moves on.
4. Move the policy towards each comparison's winner, by its margin, under PPO's clip.
"""

from compiler_opt.algorithms.base import Experience, Improvement, Iteration
from compiler_opt.algorithms.collection import CreditAlgorithm
from compiler_opt.policy.samples import Samples
from compiler_opt.run_dir.checkpoints import State
from compiler_opt.run_dir.history import as_row
from compiler_opt.settings import configurable


@configurable
class PolicyIteration(CreditAlgorithm):
    """Its bindings are those of `Collection` and `Update`."""

    def update(self, state: State, experience: Experience, iteration: Iteration) -> Improvement:
        learner, size, row = iteration.learner, self.updates.replay, as_row({})
        assert learner is not None
        parts = [state.replay[-size:]] if state.replay and size else []
        if experience.samples:
            fresh, bonus = learner.add_bonus(experience.samples, iteration.progress)
            row |= as_row(bonus)
            informative = fresh[fresh.advantages != 0]  # What changed nothing teaches nothing.
            parts.append(informative if informative or parts else fresh)
        if pool := Samples.join(parts) if parts else None:
            row |= self.updates.train(pool, state.collect_policy, iteration)
        replay = pool[-size:] if pool and size else None
        return Improvement(
            learner.policy(True), learner.policy(False), learner.state(), replay, row
        )
