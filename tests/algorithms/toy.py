"""An algorithm that the source knows nothing of."""

import dataclasses

import gin

from compiler_opt import api


@gin.configurable
class Drift(api.Algorithm):
    """Compiles nothing, and adds 4 to a bias in each iteration."""

    def collect(self, state, iteration):
        return api.Experience(None, decisions=100, rewards=[], row={})

    def update(self, state, experience, iteration):
        *rest, bias = state.policy.weights
        iteration.count_step(loss=-float(bias[0]))
        policy = dataclasses.replace(state.policy, weights=(*rest, bias + 4))
        return api.Improvement(policy, row={'drift': float(bias[0] + 4)})
