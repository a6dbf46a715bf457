"""The parts of a running session that the trainer works with."""

import contextlib
import dataclasses
import time
from collections.abc import Iterator

from compiler_opt.algorithms.base import FitCritics, Learner
from compiler_opt.algorithms.environment import Environment
from compiler_opt.policy.pins import Edits
from compiler_opt.progress import Progress
from compiler_opt.run_dir.checkpoints import State
from compiler_opt.run_dir.history import History, Row, score_of
from compiler_opt.training.dataset import Dataset
from compiler_opt.training.recorder import Recorder


@dataclasses.dataclass
class Run:
    """A run's dataset, environment, learner, state and clock."""

    dataset: Dataset
    environment: Environment
    learner: Learner | None
    recorder: Recorder
    state: State
    started: float  # When this process began its work, by `time.monotonic`.
    first_row: Row | None = None
    # Whether it resumes with requirements that its best policy was not tested against.
    needs_review: bool = False
    edits: Edits | None = None  # The user's changes to pins.txt since it was last saved.
    fit_critics: FitCritics | None = None

    def __post_init__(self) -> None:
        self.phase_seconds: dict[str, float] = {}
        self._origin = self.started - self.history.progress.seconds

    @property
    def history(self) -> History:
        return self.state.history

    def counted(self, progress: Progress) -> Progress:
        """Returns the progress with today's counts of compiles and seconds."""
        compiles, seconds = self.environment.runner.compiles, time.monotonic() - self._origin
        return dataclasses.replace(progress, compiles=compiles, seconds=seconds)

    @contextlib.contextmanager
    def phase(self, name: str) -> Iterator[None]:
        start = time.monotonic()
        yield
        self.phase_seconds[name] = time.monotonic() - start


def is_settled(history: History) -> bool:
    """Whether its last iteration has been validated."""
    last = history.rows[-1]
    return (
        bool(last.get('judged_by_training') or last.get('validation_lost_modules'))
        or score_of(last) is not None
    )
