"""Probes that are builds of a whole program, with its own link.

A module's probes cannot tell what a choice before an LTO link is worth, nor that a function goes
away once the other modules have inlined it too. A whole build shows both, in what the link keeps.
"""

import collections
import contextlib
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from compiler_opt.algorithms.base import Experience
from compiler_opt.algorithms.environment import Environment
from compiler_opt.corpus.corpus import Corpus
from compiler_opt.errors import CompileError
from compiler_opt.llvm.sites import Phase, Site
from compiler_opt.policy.network import Policy
from compiler_opt.policy.samples import Samples
from compiler_opt.probes.program_moves import Move, PassFlip, ProgramMap, with_moves
from compiler_opt.run_dir.history import Row, as_row
from compiler_opt.system import interrupts

_CALL_PRIORITY = 3  # A call moves more bytes than a pass, so it is probed this much more often.


def _priority(move: Move) -> float:
    """For calls it is the mean uncertainty, since most are obvious and would fill the build."""
    return _CALL_PRIORITY * move.weight**2 / len(move.pins) if move.kind.is_call else move.weight


def plans(
    program: ProgramMap, random: np.random.Generator, only_link_calls: bool = False
) -> Iterator[list[Move]]:
    """Yields independent moves for one build after another, sampled by priority, none twice."""
    draw = functools.cache(lambda *sites: 1 / random.exponential())

    def pick(flips: Sequence[PassFlip], region_bytes: int) -> PassFlip:
        return max(flips, key=lambda flip: flip.weight * draw(flip.site))

    tried: set[tuple[Site, ...]] = set()
    while True:
        moves = list(program.moves(pick))
        if only_link_calls:
            moves = [m for m in moves if m.kind.is_call and m.kind.phase is Phase.LINK]
        # A callee goes away only with its last call, so flipping one of a few says little.
        grouped = {site for move in moves if len(move.pins) > 1 for site in move.pins}
        moves = [m for m in moves if len(m.pins) > 1 or grouped.isdisjoint(m.pins)]
        alike = collections.Counter(move.edges[0][1] for move in moves)
        moves.sort(
            key=lambda m: -_priority(m) * draw(*m.pins) / alike[m.edges[0][1]] / len(m.region)
        )
        if not (chosen := program.independent(m for m in moves if tuple(m.pins) not in tried)):
            return
        for move in chosen:
            tried.add(tuple(move.pins))
            program.retire(move)
        yield chosen


def probe(
    environment: Environment,
    corpus: Corpus,
    policy: Policy,
    trials: int,
    random: np.random.Generator,
    only_link_calls: bool = False,
) -> Experience:
    """Builds the program greedily, then in trials. Each move is a sample of its first decision."""
    builds, row = environment.builds, Row(modules=1, failed_modules=0, samples=0)
    row['modules_by_corpus'] = {corpus.name: 1}
    try:
        before = builds.of(corpus, policy, counted=False)
    except CompileError as error:
        environment.runner.failures.note(corpus.units[0], str(error))
        return Experience(None, 0, [], row | {'failed_modules': 1})
    program, found, sources = ProgramMap.of(before, policy), [], []
    known = set(policy.encoder.features)
    for flips in program.passes.values():  # The network can learn only what it has an input for.
        for site, action in list(flips):
            if action > 1 or f'pass_{site.run.partition(" ")[0]}' not in known:
                del flips[site, action]
    for moves in itertools.islice(plans(program, random, only_link_calls), trials):
        interrupts.check()
        trial = with_moves(policy, moves)
        with contextlib.suppress(CompileError):  # The runner has counted it.
            after = ProgramMap.of(builds.of(corpus, trial, trial=True), trial, program)
            for move, (gain, _) in zip(moves, program.read(after, moves), strict=True):
                site, pin = next(iter(move.pins.items()))
                if gain is not None and site in after.features:
                    found.append((after.features[site], pin.action, gain))
                    sources.append((corpus.name, move.edges[0][0]))
    size, samples, rewards = before.program.stored, None, []
    if plain := builds.baselines.get(corpus.name):
        size = plain.program.stored
        rewards = [100 * (size - before.program.stored) / size]
    if found:
        features, actions, gains = map(np.array, zip(*found, strict=True))
        inputs, masks = policy.encoder.encode_table(features), np.ones((len(found), 2), bool)
        samples = Samples(inputs, masks, actions, 1 - actions, gains.astype(np.float32))
    row |= {
        'train_reward': rewards[0] if rewards else None,
        'regret': 100 * sum(max(gain, 0) for *_, gain in found) / size,
        'samples': len(found),
    }
    choices = [each for _, each in before.choices()]
    met = [each.met for each in choices if each.met is not None]
    decisions = sum(len(each.sites) for each in choices)
    return Experience(samples, decisions, rewards, row, sources=sources, met=met, size=size)


def joined(one: Experience, other: Experience) -> Experience:
    """Percentages are weighted by the bytes that each is of."""
    rows: list[Mapping[str, Any]] = [one.row, other.row]
    counts = ('modules', 'failed_modules', 'samples')
    figures: dict[str, object] = {key: sum(row[key] for row in rows) for key in counts}
    by_corpus = (collections.Counter(row.get('modules_by_corpus', {})) for row in rows)
    figures['modules_by_corpus'] = dict(sum(by_corpus, collections.Counter()))
    for key in ('train_reward', 'regret'):
        known = [(v, e.size) for e in (one, other) if isinstance(v := e.row.get(key), float)]
        if total := sum(size for _, size in known):
            figures[key] = sum(value * size for value, size in known) / total
    parts = [each.samples for each in (one, other) if each.samples]
    samples = Samples.join(parts) if parts else None
    figures['action_mean'] = float(samples.actions.mean()) if samples else None
    return Experience(
        samples,
        one.decisions + other.decisions,
        one.rewards + other.rewards,
        as_row(figures),
        sources=[*one.sources, *other.sources],
        met=[*one.met, *other.met],
        size=one.size + other.size,
    )
