"""What the rest of the trainer needs to know about one kind of compiler decision."""

import abc
import copy
import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from compiler_opt.llvm.channel import Header
from compiler_opt.llvm.remarks import HOTNESS
from compiler_opt.llvm.sizes import Costs

Array = npt.NDArray[Any]

# Features that the compiler does not send.
LAST_ROW = 'is_last_row'  # Every problem has it.
RULE_RATIO = 'ratio_to_rule_row'  # By what factor, 1 or more, a row differs from the rule's.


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

    sites: list[tuple[str, str]]  # For each decision: its function, and the function it is about.
    actions: list[int]
    costs: Costs


class Probe(NamedTuple):
    """An experiment: change these decisions together, and read the result off this region.

    The result is credited to the first of the decisions.
    """

    decisions: tuple[int, ...]
    region: frozenset[str]
    weight: float = 1.0  # On its chance to be tried.


class Trends(NamedTuple):
    """The ways in which noise may move ordered actions, each given at the same few decisions."""

    features: Mapping[str, Array]  # Each is [decisions].
    shifts: Array  # [decisions, trends], in steps along the scale.


class Reports(NamedTuple):
    """What a compile must write for `Problem.costs`."""

    remark_passes: str
    flags: tuple[str, ...]  # For cc1. They change no code.


class Problem(abc.ABC):
    """A decision has one row of features for each candidate, and `actions_per_row` actions each."""

    name: str
    decision: str  # The advice's name on the channel.
    levels: tuple[str, ...]  # The optimisation levels that it is meant for, the best first.
    remark_pass: str
    measures_size: bool
    cost_version = 1  # A run keeps the one that it began with, so that its rewards compare.
    in_code_generator = False  # There, a decision changes the cost of its own function alone.
    uses_plugin = False  # In place of the channel.
    actions_per_row = 1
    has_ordered_actions = False  # They are steps on a scale, so neighbours do much the same.
    derived: tuple[str, ...] = ()  # Features that follow from those that the compiler sends.
    mask_feature: str | None = None  # Says which rows may be chosen.
    default_feature: str | None = None  # Carries LLVM's own choice, which `inputs` hides.
    # The advice is `action * advice_step + min(tie_breaker, advice_step - 1)`.
    advice_step = 1
    tie_breaker: str | None = None
    # Features by which a network could tell the training modules apart, and the noise that each
    # gets in training, in standard deviations.
    blurred: tuple[tuple[str, float], ...] = ()
    module_wide: tuple[str, ...] = ()  # Features that any decision in the module moves a little.
    full_lto_options: tuple[str, ...] = ()  # What a full LTO link needs beside `options`.

    @abc.abstractmethod
    def options(self, channel: str, with_default: bool) -> list[str]:
        """The LLVM options that send its decisions to a channel."""

    @abc.abstractmethod
    def rule(self, features: Mapping[str, Array]) -> int:
        """A hand-written choice from the features alone. It stands in for LLVM's, if not sent."""

    def derive(self, name: str, features: Any, ops: Any) -> Any:
        """One of `derived`, for many decisions. `ops` is NumPy or its like."""
        raise NotImplementedError

    @abc.abstractmethod
    def costs(self, object_file: bytes, remarks: bytes) -> Costs: ...

    def reports(self, has_profile: bool, clang_major: int) -> Reports:
        """For a problem that does not measure size."""
        return Reports(self.remark_pass, HOTNESS)

    def with_cost_version(self, version: int) -> 'Problem':
        other = copy.copy(self)
        other.cost_version = version
        return other

    def inputs(self, header: Header) -> list[Input]:
        hidden = (self.mask_feature, self.default_feature)
        return [Input({name: 1}) for name in header.names if name not in hidden]

    def trends(self) -> Trends:
        """For a problem that has ordered actions."""
        raise NotImplementedError

    def landmarks(self, header: Header) -> list[str]:
        """The features by which a decision is recognised after distant ones have changed."""
        return header.names

    def is_asked(self, decisions: Array, features: Sequence[str]) -> Array:
        """Which decisions are left to a network that reads these features."""
        return np.ones(len(decisions), bool)

    def sites(self, contexts: list[str], remarks: bytes) -> list[tuple[str, str]]:
        return [(function, function) for function in contexts]

    def probes(self, trace: Trace) -> Iterable[Probe]:
        """The experiments worth making around a compile."""
        for index, (function, _) in enumerate(trace.sites):
            yield Probe((index,), frozenset([function]))

    def reach(self, before: Trace, after: Trace, probes: Sequence[Probe]) -> list[set[str]]:
        """The functions that each probe really touched, now that its compile is known."""
        return [set(probe.region) for probe in probes]

    def regions(self, traces: Sequence[Trace]) -> Mapping[tuple[str, str], Set[str]]:
        """For each site of these compiles, the functions whose cost its decisions can change."""
        return {site: {site[0]} for trace in traces for site in trace.sites}
