"""Runs the code generator alone on a build's optimised bitcode, for some of its functions.

The result is a prediction, which a real link must confirm. plugin/snapshot.h is the plugin's side.
"""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from compiler_opt.corpus.link_archive import LINK_SECONDS
from compiler_opt.errors import CompileError
from compiler_opt.execution import routes
from compiler_opt.execution.compiler import Compiler, tools_of
from compiler_opt.llvm.sites import Site
from compiler_opt.policy import packed
from compiler_opt.policy.network import Policy
from compiler_opt.policy.pins import Pin
from compiler_opt.problems.base import Array, Problem
from compiler_opt.reward.choices import Choices
from compiler_opt.system import process

_LLD_FLAGS = (
    '-r',
    '--allow-multiple-definition',
    '--disable-verify',
    '--threads=1',
    '--lto-newpm-passes=compiler-opt-hints',
)
_NO_OUTLINER = '--mllvm=-enable-machine-outliner=never'


class Generated(NamedTuple):
    """What one run of the code generator made. Functions go by their places: see `Site.place`."""

    sizes: dict[str, float]
    frames: dict[str, int]  # Bytes of stack.
    sites: list[Site]  # Its decisions, if they were asked for.
    features: Mapping[Site, Array]  # The network's features at the sites that were tried.


@dataclasses.dataclass(frozen=True)
class CodeGenerator:
    """A build's snapshots, and the policy under which they were made."""

    snapshots: Sequence[bytes]
    policy: Policy
    outlines: bool = False  # Each function then pays its share of the outlined code that it calls.

    def run(
        self,
        clang: str,
        places: Collection[str],
        pins: Mapping[Site, Pin],
        tried: Collection[Site] | None = (),
    ) -> Generated:
        """Generates the functions at these places, under these pins alone. Raises CompileError.

        Args:
          tried: the pinned sites whose features are wanted. With None, all sites are listed.
        """
        problem: Problem = self.policy.problem
        record = packed.Record.ALL if tried is None else packed.Record.CALLS_AND_PINS
        decider = packed.Packed(packed.with_pins(packed.head(self.policy, record), pins, places))
        with process.scratch() as folder:
            paths = [Path(folder, f'{number}.bc') for number in range(len(self.snapshots))]
            for path, content in zip(paths, self.snapshots, strict=True):
                path.write_bytes(content)
            with routes.connect(clang, problem, decider, folder) as way:
                words = [*_LLD_FLAGS, *[_NO_OUTLINER] * (not self.outlines)]
                words += [*way.flags.for_linker(), *map(str, paths), '-o', 'made.o']
                command = [
                    tools_of(clang).linker(),
                    process.response_file(Path(folder, 'words'), words),
                ]
                if (outcome := process.run(command, LINK_SECONDS, cwd=folder)).status:
                    raise CompileError(outcome.problem())
            costs = problem.objective.costs(Path(folder, 'made.o').read_bytes(), b'')
        advisor = way.advisor
        assert advisor is not None
        by_symbol = {place.replace(' ', '?'): place for place in places}
        noted = {n.function: int(n.other.split()[0]) for n in advisor.notes if n.kind == 'frame'}
        sizes, frames = dict[str, float](), dict[str, int]()
        for symbol, size in costs.units.items():
            # Two static functions may share a place, and LLVM then adds a number to one's symbol.
            if place := by_symbol.get(symbol.rstrip('.0123456789')):
                sizes[place] = sizes.get(place, 0) + size
                frames[place] = max(frames.get(place, 0), noted.get(symbol, 0))
        if tried is None:
            return Generated(sizes, frames, list(map(Site.parse, advisor.contexts)), {})
        features = Choices.of(advisor, self.policy, trial=True).features if tried else {}
        return Generated(sizes, frames, [], {s: features[s].copy() for s in tried if s in features})

    def on_worker(
        self,
        compiler: Compiler,
        places: Collection[str],
        pins: Mapping[Site, Pin],
        tried: Collection[Site] | None,
    ) -> Generated:
        return self.run(compiler.clang, places, pins, tried)
