"""The workers' tasks of a build: one compile or one link, and the measurements of its result."""

import dataclasses
import enum
import functools
import itertools
import threading
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from compiler_opt.constraints.checker import Checked, CheckerRecipe
from compiler_opt.corpus.corpus import Module
from compiler_opt.execution.compiler import Compiler
from compiler_opt.llvm import elf, sizes, toolchain
from compiler_opt.llvm.plugin import Note
from compiler_opt.policy.advisor import Advisor
from compiler_opt.policy.critics import Critics
from compiler_opt.policy.network import Decider, Policy
from compiler_opt.problems import PROBLEMS
from compiler_opt.problems.base import Problem
from compiler_opt.problems.objectives import LinkedSize, Objective, Rank
from compiler_opt.reward import evaluation, programs
from compiler_opt.reward.choices import Choices


class Detail(enum.Enum):
    """How much a build reports of its decisions. Less is faster."""

    COUNTS = enum.auto()  # For `evaluate`. It works with any decider.
    TRIAL = enum.auto()  # Its calls, and the features at its pins.
    FULL = enum.auto()


class Request(NamedTuple):
    """What a compile or a link is to report."""

    detail: Detail
    with_default: bool
    network: Policy | None = None  # The policy without its pins, unless only counts are wanted.
    critics: Critics | None = None
    kept_rows: int = 0


class Part(NamedTuple):
    """One module's share of a build, or the link's."""

    judged: evaluation.Judged
    choices: Choices | None = None
    references: Mapping[str, set[str]] = {}
    notes: Sequence[Note] = ()
    object_bytes: int = 0
    pinned: Sequence[str] = ()  # With `Detail.COUNTS`: the sites at which a pin applied.
    snapshots: Sequence[bytes] = ()  # Optimised bitcode, for trials in the code generator.


NO_PART = Part(evaluation.Judged(sizes.Costs({}), 0, 0, {}))


@dataclasses.dataclass(frozen=True)
class Build:
    """One program under one policy."""

    linked: programs.Linked
    program: sizes.Program
    parts: dict[Module, Part]
    at_link: Part = NO_PART  # The decisions of an LTO link.
    lto_parts: Sequence[Part] = ()  # The costs and references of the objects that LTO made.
    checked: Checked | None = None  # For a trial whose constraints were checked.
    decider: Decider | None = None  # What it was built under.
    is_afresh: bool = False  # See `Builds.under`.
    objective: Objective = LinkedSize()

    @functools.cached_property
    def rank(self) -> Rank:
        return self.objective.of_program(self.program, self._costs())

    def changes(self, other: 'Build') -> Iterable[tuple[str, float, float]]:
        """Each function whose cost differs, with its cost here and there."""
        if isinstance(self.objective, LinkedSize):
            return self.program.changes(other.program)
        old, new = (
            {unit: cost for each in build._costs() for unit, cost in each.units.items()}
            for build in (self, other)
        )
        return [(u, old.get(u, 0), new.get(u, 0)) for u in old | new if old.get(u) != new.get(u)]

    def _costs(self) -> list[sizes.Costs]:
        return [part.judged.costs for part in (*self.parts.values(), *self.lto_parts)]

    @property
    def notes(self) -> list[Note]:
        """The plugin's notes from every compile and the link. A trial has few."""
        return [note for part in (*self.parts.values(), self.at_link) for note in part.notes]

    @property
    def snapshots(self) -> Sequence[bytes]:
        """The optimised bitcode of the LTO link, or else that of the compiles."""
        compiled = (each for part in self.parts.values() for each in part.snapshots)
        return self.at_link.snapshots or list(compiled)

    @property
    def decided(self) -> list[Part]:
        """Its modules' parts or, if it has no sources, the link's."""
        return list(self.parts.values()) or [self.at_link]

    def choices(self) -> list[tuple[str, Choices]]:
        """Each module's name and choices. Those of the link come last, with an empty name."""
        named = [*((module.name, part) for module, part in self.parts.items()), ('', self.at_link)]
        return [(name, part.choices) for name, part in named if part.choices]


def _with_decisions(part: Part, advisor: Advisor, request: Request) -> Part:
    if request.detail is not Detail.TRIAL and not part.judged.decisions:
        counts = len(advisor.actions), advisor.differences()
        part = part._replace(judged=evaluation.Judged(part.judged.costs, *counts, {}))
    if request.network is None:
        pinned = list(itertools.compress(advisor.contexts, advisor.pinned))
        return part._replace(notes=advisor.notes, pinned=pinned)
    choices = Choices.of(advisor, request.network, request.detail is Detail.TRIAL, request.critics)
    return part._replace(choices=choices, notes=advisor.notes, snapshots=advisor.snapshots)


def _measured(object_file: bytes, costs: sizes.Costs, request: Request) -> Part:
    references = sizes.uses_by_unit(object_file) if request.network else {}
    judged = evaluation.Judged(costs, 0, 0, {})
    return Part(judged, None, references, object_bytes=elf.read(object_file).stored_bytes)


def of_own_object(object_file: bytes, objective: Objective, request: Request) -> Part:
    """For a source that stays with the build's own compiler."""
    if not object_file.startswith(elf.MAGIC):
        return NO_PART
    return _measured(object_file, objective.costs(object_file, b''), request)


def compile_(compiler: Compiler, decider: Decider | None, request: Request) -> tuple[bytes, Part]:
    compiler.as_linked = False
    episode = compiler.run(decider, with_default=request.with_default) if decider else None
    compiled = episode or compiler.plain()
    made = compiled.object_file
    part = NO_PART if compiler.module.pre_link else _measured(made, compiled.costs, request)
    if episode and request.network and request.detail is Detail.FULL:
        part = part._replace(judged=evaluation.judged(episode, request.network, request.kept_rows))
    return made, _with_decisions(part, episode.advisor, request) if episode else part


class LinkOrder(NamedTuple):
    """All that a link needs beside the corpus."""

    objects: Mapping[str, Path | bytes]  # By module.
    decider: Decider | None
    request: Request
    recipe: CheckerRecipe | None = None
    frames: Sequence[Note] = ()  # For the recipe's checker: LLVM's figures from the compiles.


def link(linker: programs.Linker, problem: Problem, order: LinkOrder) -> Build:
    """Returns a build that lacks only its modules' parts."""
    linked, advisor = linker.link(order.objects, order.decider)
    request, recipe, objective = order.request, order.recipe, problem.objective
    needs_costs = request.network or not isinstance(objective, LinkedSize)
    lto_parts = [
        _measured(each, objective.costs(each, b'') if needs_costs else sizes.Costs({}), request)
        for each in linked.lto_objects
    ]
    notes = [*order.frames, *(advisor.notes if advisor else ())]
    return Build(
        dataclasses.replace(linked, lto_objects=[]),
        sizes.Program.read(linked.program, linked.regions),
        {},
        _with_decisions(NO_PART, advisor, request) if advisor else NO_PART,
        lto_parts,
        recipe.checker(linker.tools).check(linked.program, notes) if recipe else None,
        objective=objective,
    )


@functools.lru_cache(16)
def _linker(
    clang: str, archive: Path, outline: programs.LinkOutline, thread: int
) -> programs.Linker:
    """A worker keeps each link unpacked. Threads may not share that folder."""
    return programs.Linker(toolchain.find(clang), archive, outline, PROBLEMS['size'])


def link_on_worker(compiler: Compiler, outline: programs.LinkOutline, order: LinkOrder) -> Build:
    """The job's module stands for the corpus's archive, so a cluster sends that along."""
    archive, problem = compiler.module.path('.tar'), compiler.problem
    linker = _linker(compiler.clang, archive, outline, threading.get_ident())
    linker.problem = problem
    return link(linker, problem, order)
