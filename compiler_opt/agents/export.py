"""Writes a policy as LLVM embeds it: a TF-Agents SavedModel, a TFLite model and an output spec."""

import json
import types
from pathlib import Path
from typing import Any

import numpy as np

from compiler_opt.agents import networks
from compiler_opt.agents.runtime import quiet, tf, tf_agents
from compiler_opt.policy import files, folders
from compiler_opt.policy.layout import LARGEST_FEATURE, Layout
from compiler_opt.policy.network import Policy
from compiler_opt.system import storage

# What `Encoder` and `Layout` need of NumPy, in operations that TFLite has.
_OPS = types.SimpleNamespace(
    asarray=lambda array: tf.constant(array, tf.float32),
    minimum=tf.minimum,
    maximum=tf.maximum,
    arcsinh=lambda x: tf.sign(x) * tf.math.log(tf.abs(x) + tf.sqrt(x * x + 1)),
    mean=lambda x, axis: tf.reduce_mean(tf.cast(x, tf.float32), axis),
    where=tf.where,
    equal=tf.equal,
    min=tf.reduce_min,
    argmax=lambda x, axis: tf.argmax(tf.cast(x, tf.float32), axis),
)


class EmbeddedPolicy(tf_agents.policies.TFPolicy):  # type: ignore[misc]
    """`Policy` from LLVM's raw features to its advice, in operations that TFLite and XLA have."""

    def __init__(self, policy: Policy, sampling: bool) -> None:
        self._sampling = sampling
        # Behind a function, or tf.Module would try to track and save the NumPy policy.
        self._numpy_policy = lambda: policy
        self._parameters = [tf.Variable(weight) for weight in policy.weights]
        observation = {
            # LLVM's shapes begin with the batch of 1, which PolicySaver adds back.
            spec.name: tf.TensorSpec(spec.shape[1:], np.dtype(spec.dtype), spec.name)
            for spec in policy.header.features
        }
        advice = policy.header.advice
        action = tf.TensorSpec((), np.dtype(advice.dtype), advice.name)
        super().__init__(tf_agents.trajectories.time_step_spec(observation), action, clip=False)

    def _variables(self) -> list[Any]:
        return list(self._parameters)

    def _action(self, time_step: Any, policy_state: Any, seed: Any = None) -> Any:
        policy, observation = self._numpy_policy(), time_step.observation
        problem, layout = policy.problem, Layout(policy.header, policy.problem)
        masks = tf.ones([1, layout.actions], tf.bool)
        if problem.mask_feature:
            legal = tf.reshape(tf.cast(observation[problem.mask_feature], tf.float32), [-1, 1])
            masks = tf.reshape(legal * tf.ones([1, problem.actions_per_row]), [1, -1]) > 0
        inputs = _encode(policy, layout, observation)
        logits = networks.logits(list(self._parameters), policy.activation, inputs, masks)
        if self._sampling:
            logits -= tf.math.log(-tf.math.log(tf.random.uniform(logits.shape, 1e-9, 1.0)))
        advice = tf.cast(tf.argmax(logits, axis=1), self.action_spec.dtype)
        if problem.tie_breaker:
            rest = tf.cast(observation[problem.tie_breaker], advice.dtype)
            advice = advice * problem.advice_step + tf.minimum(rest, problem.advice_step - 1)
        return tf_agents.trajectories.PolicyStep(advice, policy_state)


def _encode(policy: Policy, layout: Layout, observation: Any) -> Any:
    """`Layout.table` for one decision, encoded."""
    encoder = policy.encoder
    columns = [layout.column(observation, name, _OPS) for name in encoder.features]
    columns = [tf.reshape(tf.cast(column, tf.float32), [-1]) for column in columns]
    columns = [c if c.shape[0] == layout.rows else tf.tile(c, [layout.rows]) for c in columns]
    table = tf.stack(columns, axis=1)
    table = tf.where(tf.equal(table, table), table, 0.0)
    table = tf.clip_by_value(table, -LARGEST_FEATURE, LARGEST_FEATURE)
    return encoder.function(encoder.features, _OPS)(table)


def export(folder: Path, sampling: bool = False) -> None:
    """Adds the exported files to a folder that holds a NumPy policy."""
    policy = files.load(folder)
    with storage.scratch_beside(folder) as partial, quiet():
        partial.mkdir()
        with storage.plainly_named(partial) as path:
            tf_agents.policies.PolicySaver(
                EmbeddedPolicy(policy, sampling), batch_size=1, use_nest_path_signatures=False
            ).save(path)
            converter = tf.lite.TFLiteConverter.from_saved_model(path, ['action'])
            (partial / 'model.tflite').write_bytes(converter.convert())
            saved = tf.__internal__.saved_model.parse_saved_model(path)
        (output,) = saved.meta_graphs[0].signature_def['action'].outputs.values()
        name, port = output.name.split(':')
        advice = policy.header.advice
        spec = advice.to_json() | {'name': name, 'port': int(port)}
        content = [{'logging_name': advice.name, 'tensor_spec': spec}]
        (partial / 'output_spec.json').write_text(json.dumps(content) + '\n')

        storage.sync(partial)
        files.remove_exports(folder)
        for name in reversed(folders.EXPORTED):
            if (partial / name).exists():
                (partial / name).rename(folder / name)
