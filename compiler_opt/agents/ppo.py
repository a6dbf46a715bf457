"""The learner: TF-Agents' `PPOAgent`, stepped over flat batches.

It takes gradients of `PPOAgent.get_loss` itself. `PPOAgent.train` would drop samples, normalise
the advantages again, and leave no room for accumulation.
"""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from compiler_opt.agents import networks
from compiler_opt.agents.critics import CriticFitter
from compiler_opt.agents.novelty import Novelty
from compiler_opt.agents.runtime import keras, quiet, tf, tf_agents, tfp
from compiler_opt.agents.settings import AgentSettings, Optimizer
from compiler_opt.algorithms.base import CriticBatches
from compiler_opt.policy.critics import Critics
from compiler_opt.policy.layout import Layout
from compiler_opt.policy.network import Policy
from compiler_opt.policy.samples import Batch, Samples
from compiler_opt.problems.base import Array
from compiler_opt.progress import Progress

_METRICS = (
    'loss',
    'policy_gradient_loss',
    'entropy_regularization_loss',
    'kl_penalty_loss',
    'entropy',
    'kl',
    'clip_fraction',
)


class _Coefficient:
    """A variable that passes `PPOAgent`'s `if coefficient > 0`, so it can follow a schedule."""

    def __init__(self) -> None:
        self._value = 1.0
        self.variable = tf.Variable(self._value, trainable=False)

    def set(self, value: float) -> None:
        if value != self._value:
            self._value = value
            self.variable.assign(value)

    def __gt__(self, other: float) -> bool:
        return True

    def __tf_tensor__(self, dtype: Any = None, name: Any = None) -> Any:
        return self.variable.read_value()

    def __radd__(self, other: Any) -> Any:
        return other + self.variable

    def __rsub__(self, other: Any) -> Any:
        return other - self.variable


class _Compiled:
    """A function of arrays that never change shape. A usual call checks that, at twice the cost."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = tf.function(function, jit_compile=True, autograph=False)
        self._traced: Any = None

    def __call__(self, *arrays: Array) -> Any:
        tensors = [tf.constant(array) for array in arrays]
        self._traced = self._traced or self._function.get_concrete_function(*tensors)
        return self._traced._call_flat(tensors, self._traced.captured_inputs).numpy()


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
        self._critic_fitter: CriticFitter | None = None
        self._clip, self._entropy_weight = _Coefficient(), _Coefficient()
        self._optimizer = _optimizer(settings.optimizer)
        self._novelty = Novelty(policy, settings.novelty, seed) if settings.novelty.weight else None
        with quiet():
            self.agent = self._build_agent()
        self._weights = list(self.agent.actor_net.parameters)
        self._average = [tf.Variable(weight) for weight in policy.weights]
        self._anchor = [tf.Variable(weight) for weight in policy.weights]
        self._gradients = [tf.Variable(np.zeros_like(weight)) for weight in policy.weights]
        self._optimizer.build(self._weights)
        self._add_gradient = _Compiled(self._accumulate)
        self._take_step = _Compiled(self._apply)
        self._adapt_kl_weight = _Compiled(self._adapt)
        adapts = settings.ppo.adaptive_kl_target and settings.ppo.initial_adaptive_kl_beta
        self._kl_weight = [self.agent._adaptive_kl_beta] if adapts else []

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

    def _accumulate(
        self, inputs: Any, masks: Any, actions: Any, advantages: Any, old_logits: Any, shares: Any
    ) -> Any:
        """Adds one batch's gradient. `shares` weighs its samples, and is 0 for padding."""
        size = self._batch_size
        steps = tf_agents.trajectories.restart({'inputs': inputs, 'masks': masks}, size)
        old = tfp.distributions.Categorical(logits=old_logits, dtype=tf.int64)
        with tf.GradientTape() as tape:
            losses = self.agent.get_loss(
                steps,
                actions,
                act_log_probs=old.log_prob(actions),
                returns=tf.zeros_like(advantages),
                normalized_advantages=advantages,
                action_distribution_parameters={'logits': old_logits},
                weights=shares * size,
                train_step=self.agent.train_step_counter,
                debug_summaries=False,
                training=True,
            )
        gradients = tape.gradient(losses.loss, self._weights)
        for total, gradient in zip(self._gradients, gradients, strict=True):
            total.assign_add(gradient)

        new = self.agent.actor_net(steps.observation)[0]
        ratio = tf.exp(new.log_prob(actions) - old.log_prob(actions))
        clipped = tf.cast(tf.abs(ratio - 1) > self._clip.variable, tf.float32)
        parts = [getattr(losses.extra, name) for name in _METRICS[1:4]]
        means = [
            tf.reduce_sum(x * shares) for x in (new.entropy(), old.kl_divergence(new), clipped)
        ]
        return tf.stack([losses.loss, *parts, *means])

    def _apply(self, rate: Any) -> Any:
        gradients = [total.read_value() for total in self._gradients]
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
        for average, weight, total in zip(
            self._average, self._weights, self._gradients, strict=True
        ):
            average.assign(decay * average + (1 - decay) * weight)
            total.assign(tf.zeros_like(total))
        return norm

    def _adapt(self, inputs: Any, masks: Any, old_logits: Any, shares: Any) -> Any:
        """Adapts the KL weight to the KL after the step, as `PPOAgent.train` would."""
        new = self.agent.actor_net({'inputs': inputs, 'masks': masks})[0]
        kl = tfp.distributions.Categorical(logits=old_logits, dtype=tf.int64).kl_divergence(new)
        self.agent.update_adaptive_kl_beta(tf.reduce_sum(kl * shares) / tf.reduce_sum(shares))
        return self._kl_weight[0].read_value()

    def step(self, batches: Sequence[Batch], rate: float, progress: Progress) -> dict[str, float]:
        clip = self._settings.ppo.importance_ratio_clipping.at(progress)
        entropy_weight = self._settings.ppo.entropy_regularization.at(progress)
        self._clip.set(clip)
        self._entropy_weight.set(entropy_weight)
        count = sum(len(batch.samples) for batch in batches)
        values = np.zeros(len(_METRICS))
        for batch in batches:
            # Every batch is padded to one size, so that the step is compiled once.
            slots = np.arange(self._batch_size)
            padded = slots % len(batch.samples)
            samples = batch.samples[padded]
            seen = (samples.inputs, samples.masks.astype(np.float32))
            weighed = (batch.old_logits[padded], ((slots == padded) / count).astype(np.float32))
            values += self._add_gradient(*seen, samples.actions, samples.advantages, *weighed)
        norm = float(self._take_step(np.array(rate, np.float32)))
        metrics = dict(zip(_METRICS, values.tolist(), strict=True))
        if self._kl_weight:
            metrics['kl_weight'] = float(self._adapt_kl_weight(*seen, *weighed))
        return metrics | {
            'gradient_norm': norm,
            'clip_range': clip,
            'entropy_weight': entropy_weight,
        }

    def fit_critics(
        self, critics: Critics, batches: Iterable[CriticBatches], weight_decay: float
    ) -> Critics:
        self._critic_fitter = self._critic_fitter or CriticFitter(critics, weight_decay)
        with quiet():
            return self._critic_fitter.fit(critics, batches)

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
