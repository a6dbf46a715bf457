"""A problem is one kind of compiler decision, described by four small interfaces.

`Observations` says what the network sees, `Actions` what it may answer, `Objective` what a compile
costs, and `Attribution` which functions a decision affects. A problem that LLVM hands over through
its interactive channel also implements `ChannelProblem`. docs/python.md has an example.
"""

import abc
import copy
import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from compiler_opt.llvm.channel import Header
from compiler_opt.llvm.sizes import Costs
from compiler_opt.problems.objectives import Objective, Reports

Array = npt.NDArray[Any]

# Features that we compute, since the compiler does not send them.
LAST_ROW = 'is_last_row'  # Every problem has it.
RULE_RATIO = 'ratio_to_rule_row'  # The factor, 1 or more, between a row and the rule's choice.
# A saved policy runs without its subclass if the subclass overrides only these.
_OF_TRAINING = frozenset(
    'name costs default_objective shipped_policy inputs noisy rule probes reach regions edges '
    'landmarks module_wide trends'.split()
)


class Input(NamedTuple):
    """One input of the network: a weighted sum of features, clipped to a range."""

    terms: dict[str, float]
    low: float = -1e9
    high: float = 1e9

    @property
    def span(self) -> float:
        """The width of its range after compression."""
        return math.asinh(self.high) - math.asinh(self.low)


@dataclasses.dataclass(frozen=True)
class Trace:
    """One compile's decisions and what they cost."""

    edges: list[tuple[str, str]]  # For each decision: its function, and its callee or subject.
    actions: list[int]
    costs: Costs


class Probe(NamedTuple):
    """An experiment: flip these decisions together, and measure the functions of this region.

    The result is credited to the first of the decisions.
    """

    decisions: tuple[int, ...]
    region: frozenset[str]
    weight: float = 1.0  # It multiplies the probe's chance to be tried.


class Trends(NamedTuple):
    """Directions in which noise may move ordered actions, sampled on a grid of decisions."""

    features: Mapping[str, Array]  # Each is [decisions].
    shifts: Array  # [decisions, trends], in steps along the scale.


class Observations:
    """What the network sees. A decision has one row of features for each candidate."""

    mask_feature: str | None = None  # The feature that says which rows may be chosen.
    default_feature: str | None = None  # The feature that holds LLVM's own choice.
    reads_default = False  # Whether that choice is always sent, and is an input of the network.
    has_one_hot_inputs = False  # Such inputs, as for the target, may be constant in a corpus.
    derived: tuple[str, ...] = ()  # Features that `derive` computes.
    # Features by which a network could memorise the training modules, each with the standard
    # deviation of the noise that it gets in training.
    noisy: tuple[tuple[str, float], ...] = ()

    def inputs(self, header: Header) -> list[Input]:
        hidden = (self.mask_feature, self.default_feature)
        return [Input({name: 1}) for name in header.names if name not in hidden]

    def derive(self, name: str, features: Any, ops: Any) -> Any:
        """Computes one of `derived` for many decisions. `ops` is NumPy or a stand-in for it."""
        raise NotImplementedError

    def is_asked(self, decisions: Array, features: Sequence[str]) -> Array:
        """Which decisions are left to a network that reads these features."""
        return np.ones(len(decisions), bool)


class Actions(abc.ABC):
    """What the network may answer. An action is an integer."""

    decision: str  # The name of the answer's tensor.
    actions_per_row = 1
    # Whether actions are steps on a scale, so that neighbours have similar effects.
    has_ordered_actions = False
    # LLVM is sent `action * advice_step + min(tie_breaker, advice_step - 1)`.
    advice_step = 1
    tie_breaker: str | None = None

    @abc.abstractmethod
    def rule(self, features: Mapping[str, Array]) -> int:
        """A hand-written choice, which stands in for LLVM's where clang does not send that."""

    def trends(self) -> Trends:
        """Only a problem with ordered actions has these."""
        raise NotImplementedError


class Attribution:
    """Which functions' costs a decision can change. By default it is its own function's alone."""

    in_code_generator = False  # Its decisions come after the optimiser.
    names_sites = False  # Each decision has a `Site`, so a policy can carry pins and constraints.

    def edges(self, contexts: list[str], remarks: bytes) -> list[tuple[str, str]]:
        """Makes `Trace.edges` from what the compiler said of each decision."""
        return [(function, function) for function in contexts]

    def probes(self, trace: Trace) -> Iterable[Probe]:
        """The experiments worth making around a compile."""
        for index, (function, _) in enumerate(trace.edges):
            yield Probe((index,), frozenset([function]))

    def reach(self, before: Trace, after: Trace, probes: Sequence[Probe]) -> list[set[str]]:
        """The functions that each probe really touched, now that its compile is known."""
        return [set(probe.region) for probe in probes]

    def regions(self, traces: Sequence[Trace]) -> Mapping[tuple[str, str], Set[str]]:
        """For each edge of these compiles, the functions whose cost its decisions can change."""
        return {edge: {edge[0]} for trace in traces for edge in trace.edges}


class Problem(Observations, Actions, Attribution):
    """One kind of compiler decision."""

    name: str
    default_objective: Objective
    shipped_policy: str | None = None  # The name of the policy that a run starts from.
    _objective: Objective | None = None
    # Where a built-in problem stands in for the user's subclass: the modules that define that one,
    # and whether a policy cannot decide without them.
    missing_modules: tuple[str, ...] = ()
    needs_modules = False

    @property
    def parent(self) -> str | None:
        """The name of the built-in problem that it is, or that it subclasses."""
        ours = (c for c in type(self).__mro__ if c.__module__.startswith('compiler_opt.problems.'))
        return next((vars(each)['name'] for each in ours if 'name' in vars(each)), None)

    @property
    def decides_by_own_code(self) -> bool:
        """Whether a user's subclass changes more than how its policies are trained."""
        own = (
            c for c in type(self).__mro__ if not c.__module__.startswith('compiler_opt.problems.')
        )
        changed = {name for each in own for name in vars(each) if name in dir(ChannelProblem)}
        return any(name not in _OF_TRAINING and not name.startswith('_') for name in changed)

    def standing_in(self, name: str, modules: Sequence[str], needs_modules: bool) -> 'Problem':
        other = copy.copy(self)
        other.name, other.missing_modules, other.needs_modules = name, tuple(modules), needs_modules
        return other

    def costs(self, object_file: bytes, remarks: bytes) -> Costs:
        """A subclass that overrides this has an objective of its own."""
        return self.default_objective.costs(object_file, remarks)

    @property
    def objective(self) -> Objective:
        is_own = type(self).costs is not Problem.costs
        return self._objective or (_OwnCosts(self) if is_own else self.default_objective)

    def with_objective(self, objective: Objective | None, version: int | None = None) -> 'Problem':
        other = copy.copy(self)
        other._objective = copy.copy(objective or self.objective)
        other._objective.version = version or other._objective.version
        return other


class _OwnCosts(Objective):
    """The objective of a problem that overrides `costs`."""

    def __init__(self, problem: Problem) -> None:
        self._problem, given = problem, problem.default_objective
        self.levels, self.is_linked, self.version = given.levels, given.is_linked, given.version

    def costs(self, object_file: bytes, remarks: bytes) -> Costs:
        return self._problem.costs(object_file, remarks)

    def reports(self, has_profile: bool, clang_major: int) -> Reports | None:
        return self._problem.default_objective.reports(has_profile, clang_major)


class ChannelProblem(Problem):
    """A problem whose decisions LLVM itself sends over its interactive channel."""

    remark_pass: str  # The pass whose remarks say where each decision was made.
    module_wide: tuple[str, ...] = ()  # Features that any decision in the module moves a little.
    full_lto_options: tuple[str, ...] = ()  # What a full LTO link needs beside `options`.

    @abc.abstractmethod
    def options(self, channel: str, with_default: bool) -> list[str]:
        """The LLVM options that send its decisions to a channel."""

    def landmarks(self, header: Header) -> list[str]:
        """The features by which a decision is recognised after distant ones have changed."""
        return header.names
