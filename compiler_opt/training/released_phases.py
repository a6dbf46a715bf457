"""Release 197a07a's way to step a run phase by phase. Only `compiler_opt.released` uses it."""

from typing import Any

from compiler_opt.algorithms.base import Experience
from compiler_opt.run_dir.history import History, Row
from compiler_opt.training.callbacks import Stop
from compiler_opt.training.run import Run
from compiler_opt.training.sampling import Sampler
from compiler_opt.training.trainer import Trainer


class Phases:
    """An iteration's phases. A `Run` that was made with a `trainer` has them, in these words."""

    history: History
    first_row: Row | None

    def collect(self: Any) -> Experience:
        self.trainer._resume(self)
        self.iteration = self.trainer._next_iteration(self, _sampler(self))
        return self.trainer._collect(self, self.iteration, _sampler(self))  # type: ignore[no-any-return]

    def update(self: Any, harvest: Experience) -> None:
        self.first_row = self.trainer._update(self, self.iteration, harvest)

    def validate_if_due(self: Any) -> None:
        self.first_row = self.trainer._validate_if_due(self, self.first_row or {}, _sampler(self))

    def save(self: Any, harvest: Experience | None) -> None:
        self.trainer._save(self, self.first_row or Row(), harvest.rewards if harvest else [])

    def validate_at_the_end(self: Any) -> bool:
        return bool(self.trainer._settle(self))


def _sampler(run: Any) -> Sampler:
    return Sampler(run.trainer.sampling, run.dataset.training, run.trainer.seed)


def _train(self: Trainer, run: Any, train: Any = Trainer.train) -> Stop:
    """`Trainer.train`, which also takes a caller's own `Phases`."""
    if isinstance(run, Run):
        return train(self, run)  # type: ignore[no-any-return]
    if not run.history.rows:
        run.validate_if_due()
        run.save(None)
    while not (stop := self.should_stop(run.history)) or run.validate_at_the_end():
        if not stop:
            run.update(harvest := run.collect())
            run.validate_if_due()
            run.save(harvest)
    return stop


Trainer.train = _train  # type: ignore[method-assign]
for _name in ('collect', 'update', 'validate_if_due', 'save', 'validate_at_the_end'):
    setattr(Run, _name, vars(Phases)[_name])
