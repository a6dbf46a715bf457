"""The search's first step: each program-wide option gets a build, and the best are combined."""

import dataclasses
from collections.abc import Sequence

from compiler_opt.corpus.corpus import Corpus
from compiler_opt.errors import CompileError
from compiler_opt.llvm.options import Choice
from compiler_opt.moves.acceptance import Acceptance
from compiler_opt.moves.trials import Steps
from compiler_opt.policy.network import Policy
from compiler_opt.reward.enforcement import Unrepairable
from compiler_opt.reward.parts import Build, Detail
from compiler_opt.run_dir.search_state import SearchState

MOST_COMBINED = 7  # Later options gain too little to pay for their builds.
_MOST_REPAIRED = 3  # Sets of options, best first. Each repair takes a few builds.


def _with(policy: Policy, more: Sequence[Choice]) -> Policy:
    """Adds options. Among options that exclude each other, the first in `more` wins."""
    by_key = {each.key: each for each in (*policy.options, *reversed(more))}
    return dataclasses.replace(policy, options=tuple(sorted(by_key.values())))


def worth_trying(corpus: Corpus) -> list[Choice]:
    """Whether an option needs a whole build.

    Code generator trials measure their own options more cheaply.
    """
    return [each for each in corpus.offered_options if not each.option.is_of_code_generator]


def improve(policy: Policy, state: SearchState, acceptance: Acceptance, steps: Steps) -> Policy:
    """Returns the policy with the best set of options that passes every test."""
    builds, corpus = acceptance.builds, acceptance.builds.corpora[acceptance.name]
    known = {*state.option_gains, *map(str, policy.options)}
    if not (untried := [each for each in worth_trying(corpus) if str(each) not in known]):
        return policy
    before = builds.under(corpus.name, policy, counted=False).rank
    at_once = acceptance.settings.trials_at_once

    def gains(sets: Sequence[Sequence[Choice]]) -> list[float]:
        """A set gains nothing if its build fails. The best sets are repaired afterwards."""
        policies, found = [_with(policy, each) for each in sets[: steps.left()]], []
        for first in range(0, len(policies), at_once):  # So that few builds are in memory.
            for build in builds.build_all(corpus, policies[first : first + at_once], Detail.TRIAL):
                found.append(before.fine - build.rank.fine if isinstance(build, Build) else 0)
                steps.take(before.cost - max([0, *found]))
        return list(map(float, found))

    alone = dict(zip(untried, gains([[each] for each in untried]), strict=False))
    state.option_gains |= {str(each): gain for each, gain in alone.items()}
    best_of_key: dict[object, Choice] = {}
    for each in sorted((each for each in alone if alone[each] > 0), key=lambda each: -alone[each]):
        best_of_key.setdefault(each.key, each)
    ranked = list(best_of_key.values())[:MOST_COMBINED]
    prefixes = [ranked[:count] for count in range(2, len(ranked) + 1)]
    tried = [*((alone[e], [e]) for e in ranked), *zip(gains(prefixes), prefixes, strict=False)]
    for gain, choices in sorted(tried, key=lambda each: -each[0])[:_MOST_REPAIRED]:
        try:
            better = acceptance.enforcer.enforce(_with(policy, choices)) if gain > 0 else policy
        except (CompileError, Unrepairable):
            continue
        if acceptance.rank(better) < before and not acceptance.fault(better):
            return better
    return policy
