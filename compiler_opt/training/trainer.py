"""The training loop, and the gin bindings that control it."""

import dataclasses
from typing import Annotated, Protocol

import gin

from compiler_opt.problems import PROBLEMS
from compiler_opt.settings import Count, Settings, Text, Whole, list_of, one_of
from compiler_opt.training.budget import Budget, Limit
from compiler_opt.training.callbacks import (
    Annealing,
    Callback,
    ImprovementPatience,
    LossThreshold,
    RewardThreshold,
    Stop,
    as_callback,
)
from compiler_opt.training.checkpoints import Checkpoints
from compiler_opt.training.collection import Collection, Harvest
from compiler_opt.training.history import History
from compiler_opt.training.sampling import Sampling
from compiler_opt.training.updates import LearningRate, Update
from compiler_opt.training.validation import Validation


class Phases(Protocol):
    """What an iteration is made of. `training.run.Run` has the details."""

    @property
    def history(self) -> History: ...

    def collect(self) -> Harvest: ...

    def update(self, harvest: Harvest) -> None: ...

    def validate_if_due(self) -> None: ...

    def save(self, harvest: Harvest | None) -> None: ...

    def validate_at_the_end(self) -> bool:
        """Returns whether the last iteration had yet to be validated."""


@gin.configurable
@dataclasses.dataclass(frozen=True)
class Trainer(Settings):
    """All of a run's controls. Each of the objects below has gin bindings of its own."""

    problem: Annotated[str, one_of(*PROBLEMS)] = 'inlining'
    num_iterations: Whole | None = None  # Over the run's whole life.
    default_iterations: Count = 100  # Applies only when no other limit is set.
    seed: Whole = 0
    warmstart_policy_dir: Text | None = None
    start: Annotated[str, one_of('pretrained', 'clone')] = 'pretrained'  # With no warmstart.
    callbacks: Annotated[tuple[Callback, ...], list_of(as_callback)] = ()
    logging_steps: Count | None = 1

    budget: Budget = dataclasses.field(default_factory=Budget)
    sampling: Sampling = dataclasses.field(default_factory=Sampling)
    collection: Collection = dataclasses.field(default_factory=Collection)
    update: Update = dataclasses.field(default_factory=Update)
    learning_rate: LearningRate = dataclasses.field(default_factory=LearningRate)
    validation: Validation = dataclasses.field(default_factory=Validation)
    checkpoints: Checkpoints = dataclasses.field(default_factory=Checkpoints)
    loss_threshold: LossThreshold = dataclasses.field(default_factory=LossThreshold)
    patience: ImprovementPatience = dataclasses.field(default_factory=ImprovementPatience)
    reward_threshold: RewardThreshold = dataclasses.field(default_factory=RewardThreshold)
    annealing: Annealing = dataclasses.field(default_factory=Annealing)

    def limits(self) -> list[Limit]:
        limits = self.budget.limits()
        if self.num_iterations is not None:
            return [Limit('num_iterations', 'iterations', self.num_iterations), *limits]
        return limits or [Limit('num_iterations', 'iterations', self.default_iterations)]

    def should_stop(self, history: History) -> Stop | None:
        stops = [limit.stop(history.progress) for limit in self.limits()]
        if self.budget.allows_early_stop(history.progress):
            rules: list[Callback] = [self.reward_threshold, self.loss_threshold, self.patience]
            rules += [self.annealing, *self.callbacks]
            stops += [rule.should_stop(history) for rule in rules]
        return next(filter(None, stops), None)

    def train(self, run: Phases) -> Stop:
        """Goes on from wherever the run's history ends."""
        if not run.history.rows:
            run.validate_if_due()
            run.save(None)
        while True:
            if stop := self.should_stop(run.history):
                if run.validate_at_the_end():
                    continue  # A resumed run would ask the rules again now, so this one does too.
                return stop
            harvest = run.collect()
            run.update(harvest)
            run.validate_if_due()
            run.save(harvest)
