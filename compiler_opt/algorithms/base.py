"""The interface between the trainer and an algorithm."""

import abc
import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from compiler_opt.algorithms.environment import Environment
from compiler_opt.corpus.corpus import Module
from compiler_opt.policy.critics import Critics
from compiler_opt.policy.network import Policy
from compiler_opt.policy.samples import Batch, Samples
from compiler_opt.problems.base import Array
from compiler_opt.progress import Progress
from compiler_opt.run_dir.checkpoints import State
from compiler_opt.run_dir.history import Row
from compiler_opt.run_dir.search_state import SearchState
from compiler_opt.system import interrupts

# The history gets each iteration's mean of these metrics of a step.
STEP_METRICS = ('loss', 'entropy', 'perplexity', 'kl', 'clip_fraction')


class CriticBatches(NamedTuple):
    """One batch for each of several steps, with targets and weights for each network."""

    inputs: Array  # [steps, batch, inputs]
    targets: Array  # [steps, batch, networks]: the log of the stake, then the chance of a gain.
    shares: Array  # The same shape: each target's weight.
    rates: Array  # [steps]


# Returns the critics after a step on each batch, with this weight decay.
FitCritics = Callable[[Critics, Iterable[CriticBatches], float], Critics]


class Learner(Protocol):
    """A network with its optimiser. `agents.ppo.PPOLearner` is the real one."""

    def step(self, batches: Sequence[Batch], rate: float, progress: Progress) -> dict[str, float]:
        """Takes one optimiser step on the batches' summed gradient, and returns its metrics."""

    def warm_up(self) -> None:
        """Compiles the step ahead of time, without changing any weight."""

    def add_bonus(self, samples: Samples, progress: Progress) -> tuple[Samples, dict[str, float]]:
        """Adds the exploration bonus, if there is one, to new samples."""

    def policy(self, averaged: bool) -> Policy: ...

    def set_policy(self, policy: Policy) -> None: ...

    def state(self) -> dict[str, Array]: ...

    def restore(self, state: Mapping[str, Array]) -> None: ...


@dataclasses.dataclass
class Iteration:
    """One iteration's modules and tools. It counts the optimiser steps that are taken."""

    environment: Environment
    modules: Sequence[Module]
    seed: int  # The run's seed. Derive all randomness from it and from `progress.iteration`.
    progress: Progress
    learner: Learner | None  # None unless the algorithm has a `batch_size`.
    schedule: Callable[[Progress], float] = lambda progress: 0.0
    max_steps: int | None = None
    on_step: Callable[[Mapping[str, float], Progress], None] = lambda metrics, progress: None
    warn_once: Callable[[str], None] = lambda message: None
    fit_critics: FitCritics | None = None
    # Below 1 after a rollback. `learning_rate` includes it, unless `is_off_policy`.
    step_size: float = 1.0
    steps: list[Mapping[str, float]] = dataclasses.field(default_factory=list)

    @property
    def learning_rate(self) -> float:
        """The rate for the next step."""
        return self.schedule(self.progress)

    @property
    def steps_left(self) -> int | None:
        return None if self.max_steps is None else self.max_steps - self.progress.steps

    def may_step(self) -> bool:
        interrupts.check()
        return self.progress.steps != self.max_steps

    def count_step(self, **metrics: float) -> None:
        self.steps.append(metrics | {'learning_rate': self.learning_rate})
        self.progress = dataclasses.replace(self.progress, steps=self.progress.steps + 1)
        self.on_step(self.steps[-1], self.progress)


@dataclasses.dataclass(frozen=True)
class Experience:
    """What an iteration's compiles showed."""

    samples: Samples | None
    decisions: int
    rewards: list[float]  # The percent saved in each module.
    row: Row  # For the history.
    memory: Mapping[str, float] = dataclasses.field(default_factory=dict)  # New `credit_memory`.
    _: dataclasses.KW_ONLY
    sources: Sequence[tuple[str, str]] = ()  # For each sample: its corpus, and a part of that.
    met: Sequence[Array] = ()  # Encoded decisions, probed or not, if they were asked for.
    size: float = 0  # The total cost that the row's percentages refer to.


@dataclasses.dataclass(frozen=True)
class Improvement:
    """What an update gives. The trainer saves it, and hands it back in the next `State`."""

    policy: Policy  # To be validated.
    collect_policy: Policy | None = None  # The policy that explores, if it differs from `policy`.
    learner: dict[str, Array] = dataclasses.field(default_factory=dict)
    replay: Samples | None = None
    row: Row = dataclasses.field(default_factory=lambda: Row())
    search: SearchState | None = None  # In a run that keeps its decisions.


class Algorithm(abc.ABC):
    """A learning algorithm. It keeps no state, and does not change the state that it is given."""

    unread_bindings = tuple[str, ...]()  # Bindings of its own settings that the algorithm ignores.
    is_frozen = False  # It never changes the network, so it can only keep decisions.
    tolerated_fall = 1.0  # Points below the best reward, past which an update is rolled back.
    # An off-policy algorithm can collect with a rejected policy, and applies `step_size` itself.
    is_off_policy = False

    @property
    def compiles_per_module(self) -> int:
        return 1

    @property
    def batch_size(self) -> int | None:
        """The batch size of the learner that it needs. None if it needs no learner."""
        return None

    @property
    def metrics(self) -> tuple[str, ...]:
        """The history keys that it gives, for `LossThreshold.metric`."""
        return ('loss',)

    @property
    def probes_links(self) -> bool:
        """Whether it measures moves in whole programs. Only then can a run keep its decisions."""
        return False

    def begin(self, policy: Policy, environment: Environment) -> Policy:
        """The policy of a new run's iteration 0, given the one that was chosen to start from."""
        return policy

    @abc.abstractmethod
    def collect(self, state: State, iteration: Iteration) -> Experience:
        """Compiles the iteration's modules."""

    @abc.abstractmethod
    def update(self, state: State, experience: Experience, iteration: Iteration) -> Improvement:
        """Learns from what was collected, and tells `iteration` of each step."""
