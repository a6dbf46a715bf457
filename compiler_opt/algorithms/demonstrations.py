"""Records a teacher's decisions, for a new policy to clone."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from compiler_opt.execution.compiler import Compiler
from compiler_opt.policy.layout import Layout
from compiler_opt.policy.network import Choose, Decider, Policy
from compiler_opt.problems.base import Array


@dataclasses.dataclass(frozen=True)
class Teacher:
    """A policy whose probabilities a network of another shape is to learn (Hinton et al., 2015)."""

    policy: Policy
    # The student uses the teacher's inputs, and its encoder too if the scaling matches.
    lends_inputs: bool

    def chooser(self, layout: Layout) -> Choose:
        return self.policy.chooser(layout)


@dataclasses.dataclass(frozen=True, eq=False)
class Demonstrations:
    """A teacher's raw decisions, and its action in each."""

    layout: Layout
    decisions: Array
    actions: Array

    @classmethod
    def join(cls, parts: Sequence['Demonstrations']) -> 'Demonstrations':
        """Joins the demonstrations that have the same header as the first."""
        parts = [part for part in parts if part.layout.header == parts[0].layout.header]
        return cls(
            parts[0].layout,
            np.concatenate([part.decisions for part in parts]),
            np.concatenate([part.actions for part in parts]),
        )


def record(compiler: Compiler, teacher: Decider, with_default: bool) -> Demonstrations | None:
    advisor = compiler.run(teacher, with_default=with_default).advisor
    if advisor.layout is None or not advisor.actions:
        return None
    return Demonstrations(
        advisor.layout, advisor.layout.parse(advisor.records), np.array(advisor.actions)
    )
