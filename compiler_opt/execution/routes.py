"""The two ways into clang and lld, behind one interface: LLVM's channel, and our pass plugin.

with routes.of(problem).connect(clang, policy, folder / 'policy') as connection:
    process.run([clang, *connection.flags.for_compile(), ...], readers=connection.readers)
print(connection.advisor.actions)
"""

import abc
import contextlib
import dataclasses
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from compiler_opt.errors import CompileError
from compiler_opt.execution import flips
from compiler_opt.execution.flags import PolicyFlags
from compiler_opt.llvm import channel, plugin
from compiler_opt.policy import packed
from compiler_opt.policy.advisor import Advisor, Heuristic, Stochastic
from compiler_opt.policy.network import Decider, Policy
from compiler_opt.problems.base import ChannelProblem, Problem

Readers = Mapping[int, Callable[[], None]]  # Each function is called when its descriptor has data.


class Connection(NamedTuple):
    """What one compile or link needs for a decider to steer it."""

    advisor: Advisor | None = None  # It holds the decisions once the connection is closed.
    flags: PolicyFlags = PolicyFlags()
    readers: Readers = types.MappingProxyType({})


class Route(abc.ABC):
    """How one problem's decisions get from the compiler to a policy."""

    can_bundle: bool  # A build can apply the policy without Python.
    can_export: bool  # LLVM can compile the policy in, as a SavedModel.
    steers_full_lto: bool  # The usual inliner of a full LTO link asks the policy.

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    @abc.abstractmethod
    def connect(
        self, clang: str, decider: Decider, stem: Path, with_default: bool = False, alias: str = ''
    ) -> contextlib.AbstractContextManager[Connection]:
        """Makes files whose names begin with `stem`. The flags call their folder `alias`, if given.

        With `with_default`, the compiler is asked to send its own choice too.
        """

    @abc.abstractmethod
    def flipper(self, policy: Policy, greedy: Advisor, is_sure: Sequence[bool]) -> flips.Flipper:
        """Repeats a greedy compile with some of its decisions changed."""

    def prepared(self, policy: Policy, record: packed.Record) -> Decider:
        """The policy in the form that is cheapest to send to many compiles."""
        return policy


class ChannelRoute(Route):
    """Clang asks this process for each decision, over two named pipes."""

    can_bundle, can_export, steers_full_lto = False, True, False
    problem: ChannelProblem

    @contextlib.contextmanager
    def connect(
        self, clang: str, decider: Decider, stem: Path, with_default: bool = False, alias: str = ''
    ) -> Iterator[Connection]:
        advisor = Advisor(self.problem, decider)
        if isinstance(decider, Policy) and decider.defers:
            yield Connection(advisor)
            return
        options = self.problem.options(f'{alias or stem.parent}/{stem.name}', with_default)
        with contextlib.closing(channel.Channel(str(stem), advisor)) as pipes:
            flags = PolicyFlags(tuple(options), self.problem.full_lto_options)
            yield Connection(advisor, flags, {pipes.questions: pipes.answer})
        if pipes.reader.mid_message:
            raise CompileError('the compiler ended in the middle of a record')

    def flipper(self, policy: Policy, greedy: Advisor, is_sure: Sequence[bool]) -> flips.Flipper:
        return flips.ByFeatures(self.problem, policy, greedy.records, greedy.actions, is_sure)


class PluginRoute(Route):
    """The plugin runs the network inside clang, and leaves a record of its decisions."""

    can_bundle, can_export, steers_full_lto = True, False, True

    @contextlib.contextmanager
    def connect(
        self, clang: str, decider: Decider, stem: Path, with_default: bool = False, alias: str = ''
    ) -> Iterator[Connection]:
        # A compiler cache sees flags and not files, so the name says which plugin it is.
        stem = stem.with_name(f'{stem.name}-{plugin.built(clang).parent.name[:16]}')
        plugin.place(clang, stem, _packed(decider))
        advisor = Advisor(self.problem, decider)
        loader = f'{alias or stem.parent}/{stem.name}{plugin.LOADER}'
        yield Connection(advisor, PolicyFlags(plugin=loader))
        advisor.read_record(stem)

    def flipper(self, policy: Policy, greedy: Advisor, is_sure: Sequence[bool]) -> flips.Flipper:
        return flips.ByName(policy, greedy.contexts)

    def prepared(self, policy: Policy, record: packed.Record) -> Decider:
        return packed.Packed(packed.pack(policy, record))


def of(problem: Problem) -> Route:
    return ChannelRoute(problem) if isinstance(problem, ChannelProblem) else PluginRoute(problem)


def connect(
    clang: str, problem: Problem, decider: Decider | None, folder: str, with_default: bool = False
) -> contextlib.AbstractContextManager[Connection]:
    """Connects through a scratch folder. With no decider, LLVM is left alone."""
    if decider is None:
        return contextlib.nullcontext(Connection())
    return of(problem).connect(clang, decider, Path(folder, 'policy'), with_default)


def _packed(decider: Decider) -> bytes:
    record = packed.Record.ALL
    if isinstance(decider, packed.Packed):
        return decider.content
    if isinstance(decider, Stochastic):
        seed = int(decider.random.integers(1, 1 << 63))
        return packed.pack(_for_any_module(decider.policy), record, seed)
    if isinstance(decider, Policy | Heuristic):
        return packed.pack(
            _for_any_module(decider) if isinstance(decider, Policy) else None, record
        )
    raise TypeError(f"the plugin runs a Policy or LLVM's choices, and not {decider!r}")


def _for_any_module(policy: Policy) -> Policy:
    """A corpus's module is in scope, even an LTO back end that was captured without the plugin."""
    return policy.constrained(dataclasses.replace(policy.constraints, sources=frozenset()))
