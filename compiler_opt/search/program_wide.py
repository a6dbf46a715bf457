"""The search's first step: each program-wide option gets a build, and the best are combined."""

import dataclasses
from collections.abc import Sequence

from compiler_opt.algorithms.base import Iteration
from compiler_opt.errors import CompileError
from compiler_opt.llvm.options import Choice
from compiler_opt.policy.network import Policy
from compiler_opt.reward.enforcement import Unrepairable
from compiler_opt.reward.parts import Build, Detail
from compiler_opt.run_dir.search_state import SearchState
from compiler_opt.search.acceptance import Acceptance

MOST_COMBINED = 7  # Later options gain too little to pay for their builds.


def _with(policy: Policy, more: Sequence[Choice]) -> Policy:
    """Of options that exclude each other, the first of `more` wins."""
    by_key = {each.key: each for each in (*policy.options, *reversed(more))}
    return dataclasses.replace(policy, options=tuple(sorted(by_key.values())))


def improve(
    policy: Policy, state: SearchState, acceptance: Acceptance, iteration: Iteration
) -> Policy:
    """Returns the policy with the best set of options that passes every test."""
    environment, name = iteration.environment, acceptance.name
    builds, enforcer = environment.builds, environment.enforcer
    corpus = builds.corpora[name]
    untried = [
        each
        for each in corpus.offered_options
        if str(each) not in state.option_gains and each not in policy.options
    ]
    if not untried:
        return policy
    before = builds.under(name, policy, counted=False).program
    plain = builds.baselines[name].program

    def gains(sets: Sequence[Sequence[Choice]]) -> list[float]:
        """A set gains nothing if its build fails. The best sets are repaired afterwards."""
        sets, found = sets[: iteration.steps_left], []
        for build in builds.build_all(corpus, [_with(policy, each) for each in sets], Detail.TRIAL):
            gain = before.content - build.program.content if isinstance(build, Build) else 0
            found.append(float(gain))
            iteration.count_step(loss=100 * (before.stored - max([0, *found])) / plain.stored)
        return found

    alone = dict(zip(untried, gains([[each] for each in untried]), strict=False))
    state.option_gains |= {str(each): gain for each, gain in alone.items()}
    best_of_key: dict[object, Choice] = {}
    for each in sorted((each for each in alone if alone[each] > 0), key=lambda each: -alone[each]):
        best_of_key.setdefault(each.key, each)
    ranked = list(best_of_key.values())[:MOST_COMBINED]
    prefixes = [ranked[:count] for count in range(2, len(ranked) + 1)]
    tried = [
        *((alone[each], [each]) for each in ranked),
        *zip(gains(prefixes), prefixes, strict=False),
    ]
    for gain, choices in sorted(tried, key=lambda each: -each[0])[:3]:
        try:
            better = enforcer.enforce(_with(policy, choices)) if gain > 0 else policy
        except (CompileError, Unrepairable):
            continue
        if builds.under(name, better).program.rank < before.rank and not acceptance.fault(better):
            return better
    return policy
