"""Turns the trials of a whole program into experience for the critics.

A module's probes cannot tell what a choice before an LTO link is worth, nor that a function goes
away once the other modules have inlined it too. A whole build shows both, in what the link keeps.
"""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from compiler_opt.algorithms.base import Experience
from compiler_opt.algorithms.environment import Environment
from compiler_opt.corpus.corpus import Corpus
from compiler_opt.errors import CompileError
from compiler_opt.moves.bandit import Bandit
from compiler_opt.moves.program_moves import ProgramMap
from compiler_opt.moves.trials import Measured, Trials
from compiler_opt.policy.network import Policy
from compiler_opt.policy.samples import Samples
from compiler_opt.reward import evaluation
from compiler_opt.reward.parts import Build
from compiler_opt.run_dir.history import Row, as_row
from compiler_opt.run_dir.search_state import SearchState


def experience(
    name: str, policy: Policy, build: Build, measured: Sequence[Measured], row: Row, size: float
) -> Experience:
    """`policy` made the build and the trials. Each move is a sample of its first decision."""
    measured = [each for each in measured if policy.has_input_for(each.site) and each.action < 2]
    samples = None
    if measured:
        features, actions, gains = map(np.array, zip(*(each[1:] for each in measured), strict=True))
        inputs, masks = policy.encoder.encode_table(features), np.ones((len(measured), 2), bool)
        samples = Samples(inputs, masks, actions, 1 - actions, gains.astype(np.float32))
    choices = [each for _, each in build.choices()]
    return Experience(
        samples,
        sum(part.judged.decisions for part in (*build.parts.values(), build.at_link)),
        [] if (reward := row['train_reward']) is None else [reward],
        row,
        sources=[(name, each.site.function) for each in measured],
        met=[each.met for each in choices if each.met is not None],
        size=size,
    )


def probe(
    environment: Environment,
    corpus: Corpus,
    policy: Policy,
    count: int,
    random: np.random.Generator,
) -> Experience:
    """Builds the program greedily, and then with random moves. No move is kept."""
    builds, row = environment.builds, Row(modules=1, failed_modules=0, samples=0)
    row['modules_by_corpus'] = {corpus.name: 1}
    try:
        before = builds.of(corpus, policy, counted=False)
    except CompileError as error:
        environment.runner.failures.note(corpus.units[0], str(error))
        return Experience(None, 0, [], row | {'failed_modules': 1})
    program, bandit = ProgramMap.of(before, policy), Bandit(SearchState(), random)
    for flips in program.passes.values():
        for key in [key for key in flips if key[1] > 1 or not policy.has_input_for(key[0])]:
            del flips[key]
    trials = Trials(builds, corpus, policy, before, program, bandit)
    trials.measure(bandit.choose(program, count))
    size = (plain := builds.baselines.get(corpus.name, before)).rank.cost
    row |= {
        'train_reward': None
        if plain is before
        else evaluation.percent_saved((size, before.rank.cost)),
        'regret': 100 * sum(max(each.gain, 0) for each in trials.measured) / size,
        'samples': len(trials.measured),
    }
    return experience(corpus.name, policy, before, trials.measured, row, size)


def joined(one: Experience, other: Experience) -> Experience:
    """Joins experiences, weighting each percentage by the bytes that it refers to."""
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
