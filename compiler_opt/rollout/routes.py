"""The two ways into clang and lld, behind one interface: the channel, and the plugin."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from compiler_opt.errors import CompileError
from compiler_opt.llvm import channel as channels
from compiler_opt.llvm import plugin
from compiler_opt.policy import packed
from compiler_opt.policy.advisor import Advisor, Heuristic, Sampling
from compiler_opt.policy.network import Decider, Policy
from compiler_opt.problems.base import Problem

Readers = Mapping[int, Callable[[], None]]


class Route(NamedTuple):
    """What one compile or link needs for a decider to steer it."""

    advisor: Advisor | None = None  # It has the decisions, once the route is closed.
    compile_flags: tuple[str, ...] = ()
    link_flags: tuple[str, ...] = ()  # For lld.
    full_lto_flags: tuple[str, ...] = ()  # Beside those.
    readers: Readers | None = None


@contextlib.contextmanager
def opened(
    clang: str, problem: Problem, decider: Decider | None, folder: str, with_default: bool = False
) -> Iterator[Route]:
    """With no decider, LLVM is left alone."""
    if decider is None:
        yield Route()
    elif problem.uses_plugin:
        advisor, stem = Advisor(problem, decider), Path(folder, 'policy')
        loaded = plugin.place(clang, stem, _packed(decider))
        yield Route(advisor, (f'-fpass-plugin={loaded}',), (f'--load-pass-plugin={loaded}',))
        for record in plugin.records(stem):
            advisor.note(*record)
        advisor.notes = plugin.notes(stem)
    else:
        advisor = Advisor(problem, decider)
        with through_channel(problem, advisor, folder, with_default) as route:
            yield route._replace(advisor=advisor)


@contextlib.contextmanager
def through_plugin_in_turn(
    clang: str, problem: Problem, deciders: Sequence[Decider], folder: str
) -> Iterator[tuple[str, list[Advisor]]]:
    """For one process with an input for each decider. Yields its flag, and an advisor for each."""
    advisors = [Advisor(problem, decider) for decider in deciders]
    stems = [Path(folder, f'policy.{turn + 1}') for turn in range(len(deciders))]
    for stem, decider in zip(stems, deciders, strict=True):
        Path(f'{stem}{plugin.POLICY}').write_bytes(_packed(decider))
    yield f'-fpass-plugin={plugin.place(clang, Path(folder, "policy"), b"")}', advisors
    for stem, advisor in zip(stems, advisors, strict=True):
        for record in plugin.records(stem):
            advisor.note(*record)


@contextlib.contextmanager
def through_channel(
    problem: Problem, advisor: channels.Advisor, folder: str, with_default: bool = False
) -> Iterator[Route]:
    options = problem.options(base := f'{folder}/channel', with_default)
    with contextlib.closing(channels.Channel(base, advisor)) as channel:
        yield Route(
            None,
            tuple(word for option in options for word in ('-mllvm', option)),
            # Parallel back ends would share the pipes.
            tuple(f'-plugin-opt={each}' for each in (*options, 'jobs=1', 'lto-partitions=1')),
            tuple(f'-plugin-opt={each}' for each in problem.full_lto_options),
            {channel.questions: channel.answer},
        )
    if channel.reader.mid_message:
        raise CompileError('the compiler ended in the middle of a record')


def _packed(decider: Decider) -> bytes:
    if isinstance(decider, packed.Packed):
        return decider.content
    if isinstance(decider, Sampling):
        return packed.pack(decider.policy, True, int(decider.random.integers(1, 1 << 63)))
    if isinstance(decider, Policy | Heuristic):
        return packed.pack(decider if isinstance(decider, Policy) else None, True)
    raise TypeError(f"the plugin runs a Policy or LLVM's choices, and not {decider!r}")
