"""The learner: TF-Agents' `PPOAgent`, stepped over flat batches.

It takes gradients of `PPOAgent.get_loss` itself. `PPOAgent.train` would drop samples, normalise
the advantages again, and leave no room for schedules.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from compiler_opt.agents import networks
from compiler_opt.agents.novelty import Novelty
from compiler_opt.agents.runtime import keras, quiet, tf, tf_agents, tfp
from compiler_opt.agents.settings import AgentSettings, Optimizer
from compiler_opt.policy.layout import Layout
from compiler_opt.policy.network import Policy
from compiler_opt.policy.samples import Batch, Samples
from compiler_opt.problems.base import Array
from compiler_opt.progress import Progress, Schedule

_METRICS = (
    *('loss', 'policy_gradient_loss', 'entropy_regularization_loss', 'kl_penalty_loss'),
    *('entropy', 'kl', 'clip_fraction', 'gradient_norm'),
)
_WIDEST_CLIP, _LEAST_BOUND = 0.9, 1e-6  # They keep the lower bound on the ratio above 0.


def _largest(schedule: Schedule) -> float:
    return max(value for _, value in schedule.knots)


def _optimizer(settings: Optimizer) -> Any:
    if settings.name == 'sgd':
        return keras.optimizers.SGD(momentum=settings.beta_1, jit_compile=False)
    return keras.optimizers.Adam(
        beta_1=settings.beta_1, beta_2=settings.beta_2, epsilon=settings.epsilon, jit_compile=False
    )


class PPOLearner:
    """A `PPOAgent` with its optimiser and the moving average of its weights."""

    def __init__(
        self, policy: Policy, settings: AgentSettings, seed: int, batch_size: int, cloned: bool
    ) -> None:
        self._policy, self._settings, self._batch_size = policy, settings, batch_size
        self._cloned = cloned
        # The agent is built with each schedule's largest value, and `_loss` adjusts for the rest.
        self._clip = min(_largest(settings.ppo.importance_ratio_clipping), _WIDEST_CLIP)
        self._entropy_weight = _largest(settings.ppo.entropy_regularization)
        self._optimizer = _optimizer(settings.optimizer)
        self._novelty = Novelty(policy, settings.novelty, seed) if settings.novelty.weight else None
        with quiet():
            self.agent = self._build_agent()
        self._weights = list(self.agent.actor_net.parameters)
        self._average = [tf.Variable(weight) for weight in policy.weights]
        self._anchor = [tf.Variable(weight) for weight in policy.weights]
        self._optimizer.build(self._weights)
        self._take_step = tf.function(self._step, jit_compile=True, autograph=False)
        adapts = settings.ppo.adaptive_kl_target
        self._kl_weight = [v for v in self.agent.variables if adapts and 'kl_beta' in v.name]

    def _build_agent(self) -> Any:
        policy, settings = self._policy, self._settings.ppo
        layout = Layout(policy.header, policy.problem)
        observation = {
            'inputs': tf.TensorSpec([layout.rows, len(policy.encoder.inputs)], tf.float32),
            'masks': tf.TensorSpec([layout.actions], tf.float32),
        }
        agent = tf_agents.agents.PPOAgent(
            tf_agents.trajectories.time_step_spec(observation),
            tf_agents.specs.BoundedTensorSpec((), tf.int64, 0, layout.actions - 1),
            optimizer=self._optimizer,
            actor_net=networks.ActorNetwork(observation, policy.weights, policy.activation),
            value_net=networks.NoValueNetwork(observation, state_spec=(), name='value'),
            importance_ratio_clipping=self._clip,
            entropy_regularization=self._entropy_weight,
            initial_adaptive_kl_beta=settings.initial_adaptive_kl_beta,
            adaptive_kl_target=settings.adaptive_kl_target or 0.0,
            adaptive_kl_tolerance=settings.adaptive_kl_tolerance,
            kl_cutoff_factor=settings.kl_cutoff_factor,
            kl_cutoff_coef=settings.kl_cutoff_coef,
            policy_l2_reg=settings.policy_l2_reg,
            value_pred_loss_coef=0.0,
            normalize_rewards=False,
            normalize_observations=False,
            aggregate_losses_across_replicas=False,
            train_step_counter=tf.Variable(0, dtype=tf.int64),
        )
        agent.initialize()
        return agent

    def _loss(
        self,
        observation: Any,
        actions: Any,
        advantages: Any,
        old: Any,
        shares: Any,
        clip: Any,
        entropy_weight: Any,
    ) -> list[Any]:
        """The agent's loss at today's clip and entropy weight, and then three of its terms.

        A sample is clipped on one side only, by the sign of its advantage. So multiplying its ratio
        by a factor, and dividing its advantage by the same, moves the clip and nothing else.
        """
        side, size = tf.sign(advantages), actions.shape[0]
        factor = (1 + side * self._clip) / tf.maximum(1 + side * clip, _LEAST_BOUND)
        terms = self.agent.get_loss(
            tf_agents.trajectories.restart(observation, size),
            actions,
            act_log_probs=old.log_prob(actions) - tf.math.log(factor),
            returns=tf.zeros_like(advantages),
            normalized_advantages=advantages / factor,
            action_distribution_parameters={'logits': old.logits},
            weights=shares * size,
            train_step=self.agent.train_step_counter,
            debug_summaries=False,
            training=True,
        ).extra
        entropy = terms.entropy_regularization_loss * entropy_weight / (self._entropy_weight or 1)
        parts = [terms.policy_gradient_loss, entropy, terms.kl_penalty_loss]
        loss = sum(parts) + terms.l2_regularization_loss
        if weight := self._settings.optimizer.drift_penalty:
            held = tf.where(advantages == 0, shares, 0.0)
            loss += weight * tf.reduce_sum(held * self._drift(observation, old))
        return [loss, *parts]

    def _drift(self, observation: Any, old: Any) -> Any:
        """The squared change of each sample's log-probabilities.

        Unlike the KL and the entropy, it has a gradient where the policy is sure.
        """
        new = self.agent.actor_net(observation)[0]
        change = tf.nn.log_softmax(new.logits) - tf.nn.log_softmax(old.logits)
        return tf.reduce_sum(observation['masks'] * change**2, axis=1)

    def _step(
        self,
        inputs: Any,
        masks: Any,
        actions: Any,
        advantages: Any,
        old_logits: Any,
        shares: Any,
        scheduled: Any,
    ) -> Any:
        """Returns `_METRICS`, and any KL weight. The samples' `shares` are 0 for padding."""
        rate, clip, entropy_weight = tf.unstack(scheduled)
        observation = {'inputs': inputs, 'masks': masks}
        old = tfp.distributions.Categorical(logits=old_logits, dtype=tf.int64)
        with tf.GradientTape() as tape:
            losses = self._loss(observation, actions, advantages, old, shares, clip, entropy_weight)
        new = self.agent.actor_net(observation)[0]
        ratio = tf.exp(new.log_prob(actions) - old.log_prob(actions))
        each = (
            new.entropy(),
            old.kl_divergence(new),
            tf.cast(tf.abs(ratio - 1) > clip, tf.float32),
        )
        means = [tf.reduce_sum(values * shares) for values in each]
        norm = self._apply(tape.gradient(losses[0], self._weights), rate)
        if self._kl_weight:  # It adapts to the KL after the step, as in `PPOAgent.train`.
            kl = old.kl_divergence(self.agent.actor_net(observation)[0])
            self.agent.update_adaptive_kl_beta(tf.reduce_sum(kl * shares))
        return tf.stack([*losses, *means, norm, *self._kl_weight])

    def _apply(self, gradients: Any, rate: Any) -> Any:
        norm = tf.linalg.global_norm(gradients)
        if limit := self._settings.ppo.gradient_clipping:
            gradients, _ = tf.clip_by_global_norm(gradients, limit, use_norm=norm)
        pull = tf.minimum(rate * self._settings.optimizer.weight_decay, 1.0)
        for weight, anchor in zip(self._weights, self._anchor, strict=True):
            weight.assign_sub(pull * (weight - anchor))
        self._optimizer.learning_rate.assign(rate)
        self._optimizer.apply_gradients(zip(gradients, self._weights, strict=True))
        decay = self._settings.average.decay
        # The weight average has a short window after cloning, since training soon beats the clone.
        # After a warmstart the window is long, since the first steps rest on few samples.
        if self._cloned:
            done = tf.cast(self._optimizer.iterations, tf.float32)
            decay = tf.minimum(decay, done / (done + 9))
        for average, weight in zip(self._average, self._weights, strict=True):
            average.assign(decay * average + (1 - decay) * weight)
        return norm

    def step(self, batches: Sequence[Batch], rate: float, progress: Progress) -> dict[str, float]:
        """Takes one step on the joined batches, since the penalties are not sums over samples."""
        clip = self._settings.ppo.importance_ratio_clipping.at(progress)
        entropy_weight = self._settings.ppo.entropy_regularization.at(progress)
        count = sum(len(batch.samples) for batch in batches)
        # Pad to whole batches, so that XLA compiles the step for few shapes.
        slots = np.arange(count + -count % self._batch_size)
        samples = Samples.join([batch.samples for batch in batches])[padded := slots % count]
        values = self._take_step(
            *(
                samples.inputs,
                samples.masks.astype(np.float32),
                samples.actions,
                samples.advantages,
            ),
            np.concatenate([batch.old_logits for batch in batches])[padded],
            ((slots < count) / count).astype(np.float32),
            np.array([rate, clip, entropy_weight], np.float32),
        )
        metrics = dict(zip((*_METRICS, 'kl_weight'), values.numpy().tolist(), strict=False))
        return metrics | {'clip_range': clip, 'entropy_weight': entropy_weight}

    def warm_up(self) -> None:
        before, layout = self.state(), Layout(self._policy.header, self._policy.problem)
        inputs = np.zeros((1, layout.rows, len(self._policy.encoder.inputs)), np.float32)
        masks, actions = np.ones((1, layout.actions), bool), np.zeros(1, np.int64)
        samples = Samples(inputs, masks, actions, actions, np.zeros(1, np.float32))
        self.step([Batch(samples, self._policy.logits(inputs, masks))], 0.0, Progress())
        self.restore(before)

    def add_bonus(self, samples: Samples, progress: Progress) -> tuple[Samples, dict[str, float]]:
        schedule = self._settings.novelty.weight
        if self._novelty is None or schedule is None:
            return samples, {}
        errors = self._novelty.visit(samples)
        unit = float(np.abs(samples.advantages).mean()) or 1.0
        bonus = schedule.at(progress) * unit * errors / max(errors.mean(), 1e-12)
        metrics = {'rnd_loss': float(errors.mean()), 'rnd_bonus': float(bonus.mean())}
        return samples.with_advantages(samples.advantages + bonus), metrics

    def policy(self, averaged: bool) -> Policy:
        weights = self._average if averaged else self._weights
        return dataclasses.replace(self._policy, weights=tuple(w.numpy() for w in weights))

    def set_policy(self, policy: Policy) -> None:
        for variable, value in zip(self._weights + self._average, policy.weights * 2, strict=True):
            variable.assign(value)

    def _variables(self) -> dict[str, Any]:
        groups = {
            'weights': self._weights,
            'average': self._average,
            'anchor': self._anchor,
            'kl_weight': self._kl_weight,
            self._settings.optimizer.name: self._optimizer.variables,
            f'novelty{self._settings.novelty.width}': self._novelty.variables
            if self._novelty
            else [],
        }
        return {f'{g}_{i}': each for g, group in groups.items() for i, each in enumerate(group)}

    def state(self) -> dict[str, Array]:
        return {name: np.asarray(each.numpy()) for name, each in self._variables().items()}

    def restore(self, state: Mapping[str, Array]) -> None:
        """An optimiser or a bonus that the saved run did not have starts afresh."""
        for name, variable in self._variables().items():
            if name in state:
                variable.assign(state[name])
