"""The agent's gin bindings. They are checked before TensorFlow loads, so this has none of it."""

import dataclasses
from typing import Annotated

import gin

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
    count,
    list_of,
    one_of,
)

MAX_LAYERS, MAX_WIDTH = 8, 1024


@gin.configurable
@dataclasses.dataclass(frozen=True)
class Network(Settings):
    hidden_layers: Annotated[tuple[int, ...], list_of(count)] = (64, 64)
    activation: Annotated[str, one_of(*ACTIVATIONS)] = 'relu'
    features: Annotated[str, one_of('asinh', 'quantiles')] = 'asinh'

    def check(self) -> None:
        if len(self.hidden_layers) > MAX_LAYERS or max(self.hidden_layers, default=0) > MAX_WIDTH:
            raise InputError(
                f'Network.hidden_layers is {self.hidden_layers}; '
                f'give at most {MAX_LAYERS} layers of at most {MAX_WIDTH}'
            )


@gin.configurable
@dataclasses.dataclass(frozen=True)
class PPOAgent(Settings):
    """The arguments of TF-Agents' class of this name."""

    importance_ratio_clipping: Scheduled = Schedule.parse(0.3)
    entropy_regularization: Scheduled = Schedule.parse(0.01)
    initial_adaptive_kl_beta: NonNegative = 0.0  # A fixed weight on the KL from the last policy.
    gradient_clipping: Positive | None = 5.0  # Of the global norm.

    def check(self) -> None:
        if min(value for _, value in self.importance_ratio_clipping.knots) == 0:
            raise InputError('PPOAgent.importance_ratio_clipping reaches 0; keep it above 0')


@gin.configurable
@dataclasses.dataclass(frozen=True)
class Optimizer(Settings):
    name: Annotated[str, one_of('adam', 'sgd')] = 'adam'
    beta_1: Share = 0.9  # SGD's momentum.
    beta_2: Share = 0.999
    epsilon: Positive = 1e-7
    # Pulls the weights towards the run's first ones, not towards 0. Times the learning rate.
    weight_decay: NonNegative = 1.0


@gin.configurable
@dataclasses.dataclass(frozen=True)
class WeightAverage(Settings):
    """A moving average of the weights over the steps is validated and saved in their place."""

    decay: Share = 0.998  # 0 turns it off.


@gin.configurable
@dataclasses.dataclass(frozen=True)
class Cloning(Settings):
    modules: Count = 48
    max_decisions: Count = 40_000
    steps: Count = 2000
    batch_size: Count = 256
    learning_rate: Positive = 5e-3
    confidence: Positive = 1.5  # The log-odds of the teacher's action. Lower explores more.


@gin.configurable
@dataclasses.dataclass(frozen=True)
class RandomNetworkDistillation(Settings):
    """A bonus for trying what a predictor of a fixed random network has rarely seen."""

    weight: Scheduled | None = None  # In units of the mean advantage. None turns it off.
    width: Count = 32
    steps: Count = 16  # Of the predictor, in each iteration.
    learning_rate: Positive = 1e-3


@dataclasses.dataclass(frozen=True)
class AgentSettings:
    network: Network = dataclasses.field(default_factory=Network)
    ppo: PPOAgent = dataclasses.field(default_factory=PPOAgent)
    optimizer: Optimizer = dataclasses.field(default_factory=Optimizer)
    average: WeightAverage = dataclasses.field(default_factory=WeightAverage)
    cloning: Cloning = dataclasses.field(default_factory=Cloning)
    novelty: RandomNetworkDistillation = dataclasses.field(
        default_factory=RandomNetworkDistillation
    )
