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
from compiler_opt.algorithms.search import Move, Outline, Skip, with_moves
from compiler_opt.corpus.corpus import Corpus
from compiler_opt.errors import CompileError
from compiler_opt.policy.network import Policy
from compiler_opt.policy.samples import Samples
from compiler_opt.run_dir.history import Row, as_row
from compiler_opt.system import interrupts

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
        environment.runner.failures.note(corpus.link_inputs[0], str(error))
        return Experience(None, 0, [], row | {'failed_modules': 1})
    outline, found, sources = Outline.of(before, policy), [], []
    for moves in itertools.islice(plans(outline, random, only_link_calls), trials):
        interrupts.check()
        trial = with_moves(policy, moves)
        with contextlib.suppress(CompileError):  # The runner has counted it.
            after = Outline.of(builds.of(corpus, trial, trial=True), trial, outline)
            for move, (gain, _) in zip(moves, outline.read(after, moves), strict=True):
                site, pin = next(iter(move.pins.items()))
                if gain is not None and site in after.features:
                    found.append((after.features[site], pin.action, gain))
                    sources.append((corpus.name, move.calls[0][0]))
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
    choices = [each for _, each in before.choices(policy, trial=False)]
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
