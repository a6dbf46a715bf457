"""Policy iteration whose probes are builds of a whole program, with its own link.

A module's probes cannot tell what a choice before an LTO link is worth, nor that a function goes
away once the other modules have inlined it too. A whole build shows both, in what the link keeps.
"""

import collections
import contextlib
import functools
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from compiler_opt.algorithms.base import STEP_METRICS, Experience, Iteration
from compiler_opt.algorithms.environment import Environment
from compiler_opt.algorithms.policy_iteration import PolicyIteration
from compiler_opt.algorithms.search import Move, Outline, Skip, with_moves
from compiler_opt.errors import CompileError, InputError
from compiler_opt.policy.network import Policy
from compiler_opt.policy.samples import Samples
from compiler_opt.problems.base import Array
from compiler_opt.reward.builds import Builds
from compiler_opt.run_dir.checkpoints import State
from compiler_opt.run_dir.history import Row
from compiler_opt.settings import Count, Flag, configurable
from compiler_opt.system import interrupts, seeds

_CALL_WORTH = 3  # Against a skip, as a call moves more bytes.


def _worth(move: Move) -> float:
    """For calls it is the network's mean doubt: most are plain, and would crowd out the rest."""
    is_skip = move.kind.startswith(('skip', 'run'))
    return move.exposure if is_skip else _CALL_WORTH * move.exposure**2 / len(move.pins)


def _is_link_call(move: Move) -> bool:
    return move.kind.startswith(('inline', 'keep')) and move.kind.endswith(' link')


def plans(
    outline: Outline, random: np.random.Generator, only_link_calls: bool = False
) -> Iterator[list[Move]]:
    """Independent moves for one build after another, drawn by their worth. None comes twice."""
    luck = functools.cache(lambda *sites: 1 / random.exponential())

    def best(skips: Sequence[Skip], stamp: int) -> Skip:
        return max(skips, key=lambda skip: skip.exposure * luck(skip.name))

    tried: set[tuple[str, ...]] = set()
    while True:
        every = outline.moves(best)
        moves = list(filter(_is_link_call, every) if only_link_calls else every)
        # A callee goes only with its last call, so one call of a few says little.
        grouped = {site for move in moves if len(move.pins) > 1 for site in move.pins}
        moves = [m for m in moves if len(m.pins) > 1 or grouped.isdisjoint(m.pins)]
        alike = collections.Counter(move.calls[0][1] for move in moves)
        moves.sort(key=lambda m: -_worth(m) * luck(*m.pins) / alike[m.calls[0][1]] / len(m.region))
        if not (chosen := outline.independent(m for m in moves if tuple(m.pins) not in tried)):
            return
        for move in chosen:
            tried.add(tuple(move.pins))
            function, subject = move.calls[0]
            outline.passes.get(function, {}).pop(subject, None)
        yield chosen


@configurable
class ProgramIteration(PolicyIteration):
    """Each iteration builds each program `probe_builds + 1` times. `Update` binds the rest."""

    probe_builds: Count = 11
    only_link_calls: Flag = False  # Other probes leave a build little room for these.

    @property
    def builds_programs(self) -> bool:
        return True

    @property
    def compiles_per_module(self) -> int:
        return self.probe_builds + 1

    @property
    def metrics(self) -> tuple[str, ...]:
        return ('regret', *STEP_METRICS)

    def begin(self, policy: Policy, environment: Environment) -> Policy:
        if not policy.problem.uses_plugin:
            raise InputError('ProgramIteration needs the plugin; give size.gin before its config')
        return policy

    def collect(self, state: State, iteration: Iteration) -> Experience:
        builds, policy = iteration.environment.builds, state.policy
        found: list[tuple[Array, int, float]] = []
        plain = size = decisions = 0
        for name in builds.corpora:
            before = builds.under(name, policy, counted=False)
            plain += builds.baselines[name].program.stored
            size += before.program.stored
            decisions += sum(part.judged.decisions for part in before.parts.values())
            random = seeds.generator(iteration.seed, 'programs', iteration.progress.iteration)
            found += self._probe(builds, name, policy, Outline.of(before, policy), random)
        row: Row = {
            'train_reward': 100 * (plain - size) / plain,
            'regret': 100 * sum(max(gain, 0) for *_, gain in found) / plain,
            'samples': len(found),
        }
        if not found:
            return Experience(None, decisions, [], row)
        features, actions, gains = map(np.array, zip(*found, strict=True))
        inputs, masks = policy.encoder.encode_table(features), np.ones((len(found), 2), bool)
        samples = Samples(inputs, masks, actions, 1 - actions, gains.astype(np.float32))
        return Experience(samples, decisions, [], row)

    def _probe(
        self,
        builds: Builds,
        name: str,
        policy: Policy,
        outline: Outline,
        random: np.random.Generator,
    ) -> Iterator[tuple[Array, int, float]]:
        """Yields the features, the action and the gain of each move's first decision."""
        planned = plans(outline, random, self.only_link_calls)
        for moves in itertools.islice(planned, self.probe_builds):
            interrupts.check()
            trial = with_moves(policy, moves)
            with contextlib.suppress(CompileError):  # The runner has counted it.
                after = Outline.of(builds.under(name, trial, trial=True), trial, outline)
                for move, (gain, _) in zip(moves, outline.read(after, moves), strict=True):
                    site, pin = next(iter(move.pins.items()))
                    if gain is not None and site in after.features:
                        yield after.features[site], pin.action, gain
