"""The default algorithm: PPO (Schulman et al., 2017) with an ensemble of learned critics.

A compile is the expensive part, so the actor learns from the critics, and only the critics learn
from compiles. An iteration goes:

1. Collect. Build the program, then again with some decisions flipped. Each such move measures one
   decision's advantage. On one program, `Keeper` chooses the moves and keeps those that paid.
   Otherwise they are drawn at random, in each module or through an LTO link.
2. Policy evaluation. Fit the critics to all the probes so far, and to what was known at the start.
3. Policy improvement. Take rounds of PPO over all the decisions met so far. In a round the actor is
   frozen, actions are sampled from it, the critics give their advantages, and TF-Agents' `PPOAgent`
   takes steps under its clipped loss. The critics' value is a lower confidence bound, so the actor
   follows LLVM where they disagree.
4. Line search. On one program each step is first built, and is shortened or dropped if the network
   alone would do worse. Elsewhere the trainer rolls a bad step back (`training/rollback.py`).
5. On one program, what ships is the new actor with pins that hold the kept decisions.
"""

import dataclasses
import math
from collections.abc import Mapping

import numpy as np

from compiler_opt.algorithms import critic_data, program_probes
from compiler_opt.algorithms.base import Experience, Improvement, Iteration
from compiler_opt.algorithms.collection import CreditAlgorithm
from compiler_opt.algorithms.credit import FunctionCredit, SamplingStates
from compiler_opt.algorithms.critic_data import Critic, Probes
from compiler_opt.algorithms.environment import Environment
from compiler_opt.algorithms.updates import Update
from compiler_opt.errors import InputError
from compiler_opt.moves.keeper import Keeper, Round
from compiler_opt.moves.trials import Steps
from compiler_opt.policy import critics as ensembles
from compiler_opt.policy.critics import Critics
from compiler_opt.policy.network import Policy, probabilities
from compiler_opt.policy.samples import NO_ALTERNATIVE, Samples
from compiler_opt.problems.base import Array
from compiler_opt.progress import Schedule
from compiler_opt.run_dir.checkpoints import State
from compiler_opt.run_dir.history import Row, as_row
from compiler_opt.settings import Count, NonNegative, Scheduled, configurable
from compiler_opt.system import seeds

_MET, _PRIOR, _FIRST_ACTOR = 'met', 'prior.', 'first_actor.'
_MET_PER_MODULE = 1500  # So that one large module does not fill the buffer.
_LINE_SEARCH = (1, 1 / 3, 1 / 9)  # The shares of a step that are tried on one program. Set by hand.
_LARGEST_PRIOR_ODDS = 2.0  # The cap on the first actor's log-odds, when they are the prior.


@dataclasses.dataclass(frozen=True)
class _Collected(Experience):
    """An iteration's probes, and the encoded decisions that it met."""

    probes: Probes | None = None
    decisions_met: Array | None = None
    kept: Round | None = None


@configurable
class ActorCritic(CreditAlgorithm):
    """Its other bindings are those of `Critic`, `FunctionCredit`, `Update` and `PPOAgent`."""

    rounds: Count = 16  # They share `Update.steps_per_iteration`.
    probe_builds: Count = 3  # Builds that probe a program with LTO, after its greedy build.
    max_decisions: Count = 60_000  # The size of the random sample of visited states.
    tolerated_fall: NonNegative = 0.2  # In points below the best reward, before a rollback.
    state_noise: Scheduled = Schedule.parse(0)  # In standard deviations, on the actor's states.
    critic: Critic = dataclasses.field(default_factory=Critic)

    is_off_policy = True
    unread_bindings = tuple[str, ...](['Update.blur', 'Update.max_advantage'])

    def check(self) -> None:
        if not isinstance(self.collection.credit, FunctionCredit):
            raise InputError(
                'ActorCritic learns from probes; bind Collection.credit = @FunctionCredit(), or '
                'give inlining.gin or ppo.gin for another credit'
            )

    @property
    def probes_links(self) -> bool:
        return True

    @property
    def metrics(self) -> tuple[str, ...]:
        return (*super().metrics, 'critic_error')

    def begin(self, policy: Policy, environment: Environment) -> Policy:
        if not policy.problem.names_sites:
            raise InputError('ActorCritic needs the plugin; bind Trainer.problem = "size"')
        return environment.keeper.begin(policy) if environment.keeper else policy

    # 1. Collect.

    def collect(self, state: State, iteration: Iteration) -> Experience:
        environment, actor, kept = iteration.environment, state.collect_policy, None
        if keeper := environment.keeper:
            kept = keeper.search(state.policy, state.search, self._steps(keeper, iteration))
            found = program_probes.experience(
                keeper.name, kept.policy, kept.build, kept.measured, kept.row, keeper.plain_cost
            )
        else:
            found = self._probe(actor, iteration)
        probes, met = None, list(found.met)
        if found.samples and (useful := found.samples.advantages != 0).any():
            samples, is_several = found.samples[useful], len(environment.corpora) > 1
            sources = [seeds.stable_hash(each[not is_several]) >> 1 for each in found.sources]
            overrules = samples.actions != actor.llvm_choices(samples.inputs[:, 0])
            probes = Probes(
                samples.inputs[:, 0].astype(np.float16),
                np.where(overrules, samples.advantages, -samples.advantages),
                np.array(sources)[useful],
            )
            met.insert(0, probes.inputs)
        every = np.concatenate(met) if met else None
        return _Collected(None, found.decisions, found.rewards, found.row, {}, probes, every, kept)

    def _steps(self, keeper: Keeper, iteration: Iteration) -> Steps:
        return Steps()

    def _probe(self, actor: Policy, iteration: Iteration) -> Experience:
        environment, seed = iteration.environment, (iteration.seed, iteration.progress.iteration)
        modules = [each for each in iteration.modules if not environment.lto_program(each)]
        assert isinstance(self.collection.credit, FunctionCredit)
        credit = SamplingStates(self.collection.credit, _MET_PER_MODULE)
        found = self.collection.collect(environment, modules, actor, {}, seed, credit)
        for corpus in filter(None, map(environment.lto_program, iteration.modules)):
            random = seeds.generator(*seed, 'programs', corpus.name)
            probed = program_probes.probe(environment, corpus, actor, self.probe_builds, random)
            found = program_probes.joined(found, probed)
        return found

    def update(self, state: State, experience: Experience, iteration: Iteration) -> Improvement:
        assert isinstance(experience, _Collected)
        random = seeds.generator(iteration.seed, 'actor-critic', iteration.progress.iteration)
        memory, actor, row = self._remember(state, experience, random), state.collect_policy, Row()
        if probes := Probes.among(memory):
            if experience.probes and (before := Critics.among(memory)):
                # The critics have not seen these probes, so this is a held-out error.
                row['critic_error'] = critic_data.error(before, experience.probes)
            memory |= self._fit_critics(actor, memory, probes, iteration, random).arrays()
        if learner := iteration.learner:
            actor, stepped = self._step_actor(state, memory, iteration, random)
            memory, row = memory | learner.state(), row | stepped
        if not (experience.kept and (keeper := iteration.environment.keeper)):
            return Improvement(actor, learner=memory, row=row)
        policy = keeper.settle(experience.kept, actor if learner else None, Critics.among(memory))
        row['pins'] = len(policy.pins)
        return Improvement(policy, actor, memory, row=row, search=experience.kept.state)

    def _remember(
        self, state: State, experience: _Collected, random: np.random.Generator
    ) -> dict[str, Array]:
        """Returns the run's stored probes and states, with this iteration's added."""
        memory, actor = dict(state.learner), state.collect_policy
        if f'{_FIRST_ACTOR}0' not in memory:
            memory |= _named(actor, _FIRST_ACTOR)
            memory |= shipped.arrays(_PRIOR) if (shipped := Critics.among(memory)) else {}
        if experience.probes:
            probes = Probes.join([*filter(None, [Probes.among(memory)]), experience.probes])
            memory |= probes[-max(self.updates.replay, len(experience.probes)) :].arrays()
        if (met := experience.decisions_met) is not None:
            met = np.concatenate([memory[_MET], met]) if _MET in memory else met
            memory[_MET] = met[np.sort(random.permutation(len(met))[: self.max_decisions])]
        return memory

    # 2. Policy evaluation.

    def _fit_critics(
        self,
        actor: Policy,
        memory: Mapping[str, Array],
        probes: Probes,
        iteration: Iteration,
        random: np.random.Generator,
    ) -> Critics:
        assert iteration.fit_critics is not None
        settings, met = self.critic, memory[_MET]
        critics = Critics.among(memory)
        critics = critics or Critics.initial(settings.count, settings.width, met.shape[1], random)
        first_actor, count = _with_weights(actor, memory, _FIRST_ACTOR), critics.count

        def first_actors_odds(inputs: Array) -> Array:
            """With no starting critics, the prior is the first actor's odds, with no stakes."""
            logits = _logits(first_actor, inputs)
            odds = (logits[:, 1] - logits[:, 0]) * (1 - 2 * actor.llvm_choices(inputs))
            odds = odds.clip(-_LARGEST_PRIOR_ODDS, _LARGEST_PRIOR_ODDS)
            return np.column_stack([np.full(len(odds), np.nan), *[odds] * count])

        shipped = Critics.among(memory, _PRIOR)
        prior = shipped.outputs if shipped else first_actors_odds
        batches = settings.batches(critics, probes, met, prior, iteration.seed, random)
        return iteration.fit_critics(critics, batches, settings.weight_decay)

    # 3. Policy improvement.

    def _step_actor(
        self,
        state: State,
        memory: Mapping[str, Array],
        iteration: Iteration,
        random: np.random.Generator,
    ) -> tuple[Policy, Row]:
        assert iteration.learner is not None
        learner, step = iteration.learner, iteration.step_size
        start, row = learner.policy(averaged=False), Row(discarded_batches=0)
        if len(memory.get(_MET, ())) and (critics := Critics.among(memory)):
            row |= self._improve_actor(critics, memory[_MET], iteration, random)
        pairs = list(zip(start.weights, learner.policy(averaged=True).weights, strict=True))

        def moved(share: float) -> Policy:
            weights = tuple(old + np.float32(share) * (new - old) for old, new in pairs)
            return dataclasses.replace(start, weights=weights)

        # On one program, a build shows at once whether a step does harm.
        if keeper := iteration.environment.keeper:
            actor, given = state.collect_policy, state.policy.constraints
            steps = ((step * each, moved(step * each)) for each in _LINE_SEARCH)
            harmless = (each for each in steps if keeper.is_no_worse(each[1], actor, given))
            step, actor = next(harmless, (0.0, actor))
        else:
            actor = moved(step)
        learner.set_policy(actor)
        return actor, row | {'step_size': step, 'rolled_back': not step}

    def _improve_actor(
        self, critics: Critics, met: Array, iteration: Iteration, random: np.random.Generator
    ) -> Row:
        assert iteration.learner is not None
        outputs, learner = critics.outputs(met), iteration.learner
        pessimism = self.critic.pessimism.at(iteration.progress)
        noise = self.state_noise.at(iteration.progress) * critic_data.is_not_flag(met)
        # The actor's capacity goes first to the decisions that move the most bytes.
        chances = np.sqrt(ensembles.stakes(outputs).astype(float))
        chances /= chances.sum()
        total, discarded, row = self.updates.steps_per_iteration, 0, Row()
        per_round, size = (
            math.ceil(total / self.rounds),
            self.updates.batch_size * self.updates.accumulate,
        )
        for done in range(0, total, per_round):
            steps, frozen = min(per_round, total - done), learner.policy(averaged=False)
            drawn = random.choice(len(met), steps * size, p=chances)
            states, judged = met[drawn], outputs[drawn]
            if noise.any():  # The actor then also learns where the critics know too little.
                states = states + noise * random.standard_normal(states.shape, np.float32)
                judged = critics.outputs(states)
            bound = judged[:, 1:].mean(axis=1) - pessimism * judged[:, 1:].std(axis=1)
            # The value of overruling LLVM, as a share of the stake. Following LLVM has value 0.
            samples = _sampled(frozen, states, np.tanh(bound / 2), random)
            samples, bonus = learner.add_bonus(samples, iteration.progress)
            update = dataclasses.replace(self.updates, steps_per_iteration=steps, blur=0)
            discarded += update.train(samples, frozen, iteration, random, False)[
                'discarded_batches'
            ]
            row = as_row(bonus)
        return row | {'discarded_batches': discarded}


class FrozenActor(ActorCritic):
    """The algorithm of `tune`, which gin names `@Tuning()`.

    It trains the critics and keeps moves, but never steps the actor.
    """

    is_frozen = True
    unread_bindings = (
        *(f'Update.{each.name}' for each in dataclasses.fields(Update) if each.name != 'replay'),
        *('ActorCritic.rounds', 'ActorCritic.tolerated_fall', 'ActorCritic.state_noise'),
        *('Critic.pessimism', 'LearningRate.'),
    )

    @property
    def batch_size(self) -> None:
        return None

    @property
    def metrics(self) -> tuple[str, ...]:
        return ('regret', 'loss', 'critic_error')

    def _steps(self, keeper: Keeper, iteration: Iteration) -> Steps:
        """Each trial is a step, whose loss is the program's cost in percent of LLVM's."""
        return Steps(
            lambda: iteration.steps_left,
            lambda cost: iteration.count_step(loss=100 * cost / keeper.plain_cost),
        )


def _sampled(actor: Policy, inputs: Array, values: Array, random: np.random.Generator) -> Samples:
    """An action from the actor at each decision, with its advantage: Q(s, a) - V(s)."""
    inputs, theirs = inputs.astype(np.float32), actor.llvm_choices(inputs)
    chance_of_one = probabilities(_logits(actor, inputs))[:, 1]
    actions = (random.random(len(inputs)) < chance_of_one).astype(np.int64)
    chance_to_overrule = np.abs(chance_of_one - theirs)
    advantages = (values * ((actions != theirs) - chance_to_overrule)).astype(np.float32)
    masks, none = np.ones((len(inputs), 2), bool), np.full(len(inputs), NO_ALTERNATIVE)
    return Samples(inputs[:, None], masks, actions, none, advantages)


def _logits(actor: Policy, inputs: Array) -> Array:
    return actor.logits(inputs.astype(np.float32, copy=False), np.ones((len(inputs), 2), bool))


def _named(actor: Policy, prefix: str) -> dict[str, Array]:
    return {f'{prefix}{index}': each for index, each in enumerate(actor.weights)}


def _with_weights(actor: Policy, memory: Mapping[str, Array], prefix: str) -> Policy:
    return dataclasses.replace(actor, weights=tuple(map(memory.__getitem__, _named(actor, prefix))))
