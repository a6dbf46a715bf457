"""The gin bindings of a run that keeps its decisions. `keeper.py` has the search itself."""

import dataclasses

from compiler_opt.reward import user_commands
from compiler_opt.reward.measure import Measure
from compiler_opt.settings import (
    Count,
    Flag,
    NonNegative,
    Positive,
    Settings,
    Text,
    Whole,
    configurable,
)


@configurable
class Tuning(Settings):
    """How a program's moves are tried and tested. As `Trainer.algorithm`, it freezes the actor."""

    trials: Count = 12  # Whole builds in each iteration.
    codegen_trials: Whole = 20  # Runs of the code generator alone in each iteration.
    # Trials that are built in parallel. It is a setting, so that the number of workers does not
    # change the result.
    trials_at_once: Count = 4
    sweeps: Whole = 8  # Passes that are first flipped in every function.
    tries_options: Flag = True
    check_command: Text | None = None  # `{}` stands for the linked program.
    check_seconds: Positive = 600
    max_slowdown: NonNegative = 2.0  # In percent, under `--measure`.
    may_grow_stack: Flag = False  # It lifts the constraint on the stack, in any run.
    measure: Measure = dataclasses.field(default_factory=Measure)  # It has bindings of its own.

    def check(self) -> None:
        if self.check_command is not None:
            user_commands.require_valid(self.check_command, '--check')

    @property
    def requirements(self) -> str:
        """The user's tests, as text. A run that resumes with others tests its best policy again."""
        return repr(
            (self.check_command, self.measure.command and (self.measure, self.max_slowdown))
        )
