"""The agent's gin bindings. They are checked before TensorFlow loads, so it is not imported."""

import dataclasses
from typing import Annotated

from compiler_opt.errors import InputError
from compiler_opt.policy.network import ACTIVATIONS
from compiler_opt.progress import Schedule
from compiler_opt.settings import (
    Count,
    NonNegative,
    Positive,
    Scheduled,
    Settings,
    Share,
    configurable,
    count,
    list_of,
    one_of,
)

MAX_LAYERS, MAX_WIDTH = 8, 1024  # The limits of docs/limits.md.


@configurable
class Network(Settings):
    """The shape of the policy's network."""

    hidden_layers: Annotated[tuple[int, ...], list_of(count)] = (64, 64)
    activation: Annotated[str, one_of(*ACTIVATIONS)] = 'relu'
    features: Annotated[str, one_of('asinh', 'quantiles')] = 'asinh'

    def check(self) -> None:
        if len(self.hidden_layers) > MAX_LAYERS or max(self.hidden_layers, default=0) > MAX_WIDTH:
            raise InputError(
                f'Network.hidden_layers is {self.hidden_layers}; '
                f'give at most {MAX_LAYERS} layers of at most {MAX_WIDTH}'
            )


@configurable
class PPOSettings(Settings):
    """The arguments of TF-Agents' `PPOAgent`, which gin binds under that name."""

    GIN_NAME = 'PPOAgent'

    importance_ratio_clipping: Scheduled = Schedule.parse(0.3)
    entropy_regularization: Scheduled = Schedule.parse(0.01)
    initial_adaptive_kl_beta: NonNegative = 0.0  # The weight on the KL from the last policy.
    adaptive_kl_target: Positive | None = None  # None keeps that weight fixed.
    adaptive_kl_tolerance: NonNegative = 0.3
    kl_cutoff_factor: NonNegative = 0.0  # The KL above this many targets is penalised, squared.
    kl_cutoff_coef: NonNegative = 1000.0
    policy_l2_reg: NonNegative = 0.0
    gradient_clipping: Positive | None = 5.0  # The limit on the gradient's global norm.

    def check(self) -> None:
        if min(value for _, value in self.importance_ratio_clipping.knots) == 0:
            raise InputError('PPOAgent.importance_ratio_clipping reaches 0; keep it above 0')
        if self.kl_cutoff_factor and self.adaptive_kl_target is None:
            raise InputError('PPOAgent.kl_cutoff_factor counts in adaptive_kl_target; set that too')


@configurable
class Optimizer(Settings):
    """The optimiser and its weight decay."""

    name: Annotated[str, one_of('adam', 'sgd')] = 'adam'
    beta_1: Share = 0.9  # SGD's momentum.
    beta_2: Share = 0.999
    epsilon: Positive = 1e-7
    # Pulls the weights towards their initial values, not towards 0. It is multiplied by the
    # learning rate.
    weight_decay: NonNegative = 1.0
    # The weight on the change in the log-probabilities of samples with no advantage.
    drift_penalty: NonNegative = 0.0


@configurable
class WeightAverage(Settings):
    """A moving average of the weights over the steps is validated and saved in their place."""

    decay: Share = 0.998  # 0 turns it off.


@configurable
class Cloning(Settings):
    """How a new policy is fitted to its teacher."""

    modules: Count = 48
    max_decisions: Count = 40_000
    steps: Count = 2000
    batch_size: Count = 256
    learning_rate: Positive = 5e-3
    confidence: Positive = 1.5  # The log-odds of the teacher's action. Lower explores more.

    def check(self) -> None:
        self.at_most(batch_size=1 << 16)


@configurable
class RandomNetworkDistillation(Settings):
    """A bonus for trying what a predictor of a fixed random network has rarely seen."""

    weight: Scheduled | None = None  # In units of the mean advantage. None turns it off.
    width: Count = 32
    steps: Count = 16  # The predictor's optimiser steps in each iteration.
    learning_rate: Positive = 1e-3

    def check(self) -> None:
        self.at_most(width=4096)


@dataclasses.dataclass(frozen=True)
class AgentSettings:
    """All the settings of the TensorFlow side."""

    network: Network = dataclasses.field(default_factory=Network)
    ppo: PPOSettings = dataclasses.field(default_factory=PPOSettings)
    optimizer: Optimizer = dataclasses.field(default_factory=Optimizer)
    average: WeightAverage = dataclasses.field(default_factory=WeightAverage)
    cloning: Cloning = dataclasses.field(default_factory=Cloning)
    novelty: RandomNetworkDistillation = dataclasses.field(
        default_factory=RandomNetworkDistillation
    )
