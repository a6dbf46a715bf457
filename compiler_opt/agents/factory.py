"""The trainer's interface to TensorFlow, which is not imported until the first call."""

import dataclasses
import importlib
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from compiler_opt.agents.settings import AgentSettings
from compiler_opt.algorithms.base import CriticBatches
from compiler_opt.algorithms.demonstrations import Demonstrations, Teacher
from compiler_opt.policy.critics import Critics
from compiler_opt.policy.network import Policy
from compiler_opt.problems.base import Problem

if TYPE_CHECKING:
    from compiler_opt.agents.foreign import SavedModel
    from compiler_opt.agents.ppo import PPOLearner


def saved_model(folder: Path) -> 'SavedModel':
    from compiler_opt.agents.foreign import SavedModel

    return SavedModel(folder.resolve())


def export(folder: Path, sampling: bool = False) -> None:
    from compiler_opt.agents import export

    export.export(folder, sampling)


@dataclasses.dataclass(frozen=True)
class Factory:
    """Makes clones, learners and exports with these settings."""

    settings: AgentSettings = dataclasses.field(default_factory=AgentSettings)

    saved_model = staticmethod(saved_model)
    export = staticmethod(export)

    @property
    def shape(self) -> str:
        network = self.settings.network
        return Policy.describe_shape(network.hidden_layers, network.activation, network.features)

    @property
    def modules_to_clone(self) -> int:
        return self.settings.cloning.modules

    def load(self) -> None:
        importlib.import_module('compiler_opt.agents.ppo')

    def clone(
        self,
        problem: Problem,
        demonstrations: Demonstrations,
        seed: int,
        teacher: Teacher | None = None,
    ) -> tuple[Policy, float]:
        from compiler_opt.agents import cloning

        network, settings = self.settings.network, self.settings.cloning
        if teacher:
            return cloning.distil(teacher, demonstrations, network, settings, seed)
        return cloning.clone(problem, demonstrations, network, settings, seed)

    def fit_critics(
        self, critics: Critics, batches: Iterable[CriticBatches], weight_decay: float
    ) -> Critics:
        from compiler_opt.agents.critics import fit

        return fit(critics, batches, weight_decay)

    def learner(self, policy: Policy, seed: int, batch_size: int, cloned: bool) -> 'PPOLearner':
        from compiler_opt.agents.ppo import PPOLearner

        return PPOLearner(policy, self.settings, seed, batch_size, cloned)
