"""Translates the gin bindings of Google's ml-compiler-opt (MLGO) into ours.

Each is translated, ignored because it has no bearing here, or refused.
"""

import ast
import contextlib
import fnmatch
import re
from typing import Any

from compiler_opt.config.gin_text import Statement
from compiler_opt.errors import InputError
from compiler_opt.llvm import cc1

_SEQUENCE = 'train_eval.train_sequence_length'
_RND = 'train_eval.use_random_network_distillation'
_RND_SCALE = 'RandomNetworkDistillation.initial_intrinsic_reward_scale'
_SAME_MEANING = {
    'train_eval.num_policy_iterations': 'Trainer.num_iterations',
    'train_eval.num_modules': 'Sampling.modules_per_iteration',
    'train_eval.num_iterations': 'Update.steps_per_iteration',
    'train_eval.warmstart_policy_dir': 'Trainer.warmstart_policy_dir',
    'train_eval.moving_average_decay_rate': 'ModuleCredit.average_decay',
    'tf.train.AdamOptimizer.learning_rate': 'LearningRate.peak',
    'tf.train.AdamOptimizer.epsilon': 'Optimizer.epsilon',
    'tf.train.AdamOptimizer.beta1': 'Optimizer.beta_1',
    'tf.train.AdamOptimizer.beta2': 'Optimizer.beta_2',
    'ActorDistributionNetwork.fc_layer_params': 'Network.hidden_layers',
    'RegAllocNetwork.fc_layer_params': 'Network.hidden_layers',
    'RandomNetworkDistillation.update_frequency': 'RandomNetworkDistillation.steps',
}
# Bindings whose value is a name. Each has our binding, and our value for each MLGO name's last
# word.
_CHOICES = {
    'config_registry.get_configuration.implementation': (
        'Trainer.problem',
        {
            'InliningConfig': 'inlining',
            'RegallocEvictionConfig': 'regalloc_eviction',
            'RegallocPriorityConfig': 'regalloc_priority',
        },
    ),
    '*Network.activation_fn': ('Network.activation', {'relu': 'relu', 'tanh': 'tanh'}),
    'PPOAgent.optimizer': ('Optimizer.name', {'AdamOptimizer': 'adam'}),
}
# At the listed values, these bindings ask for what this trainer always does. Other values are
# refused.
_ONLY: dict[str, tuple[Any, ...]] = {
    'train_eval.agent_name': ('PPO', 'ppo'),
    'train_eval.agent_config_type': ('PPOAgentConfig',),
    'train_eval.additional_compilation_flags': ((), []),
    'create_agent.policy_network': ('ActorDistributionNetwork', 'RegAllocNetwork'),
    '*Network.preprocessing_combiner': ('Concatenate',),
    '*Network.dropout_layer_params': (None,),
    'ConstantValueNetwork.constant_output_val': (0,),
    '*.get_observation_processing_layer_creator.with_*': (False,),
    '*.ir2vec_with_z_score_normalization': (True, False),  # It needs a vocabulary to matter.
    '*ir2vec_vocab_path': (None, 'ir2vec_vocab_path'),
    '*launcher_path': (None, 'launcher_path'),
    'problem_config.flags_to_add.add_flags': ((), []),
    'problem_config.flags_to_replace.replace_flags': ({},),
    'PPOAgent.num_epochs': (1,),
    'PPOAgent.compute_value_and_advantage_in_train': (True,),
    **{
        f'PPOAgent.{name}': (0, None)
        for name in 'discount_factor value_pred_loss_coef shared_vars_l2_reg log_prob_clipping '
        'use_gae use_td_lambda_return normalize_rewards normalize_observations'.split()
    },
}
# These change nothing at any value: tools, summaries, and parts that `_ONLY` keeps turned off.
_IGNORED = (
    '*llvm_size_path train_eval.deploy_policy_name *.quantile_file_dir PPOAgent.debug_summaries '
    'PPOAgent.summarize_grads_and_vars PPOAgent.check_numerics PPOAgent.lambda_value '
    'PPOAgent.value_function_l2_reg PPOAgent.value_clipping PPOAgent.reward_norm_clipping '
    'PPOAgent.update_normalizers_in_train NormalProjectionNetwork.mean_transform '
    'RandomNetworkDistillation.encoding_network'
).split()
_OF_THEIR_BONUS = (
    _RND_SCALE,
    'RandomNetworkDistillation.half_decay_steps',
    'RandomNetworkDistillation.fc_layer_params',
)
# `extract` leaves these out, or they cannot change an object.
_DELETED_ANYWAY = (
    '--warning-suppression-mappings',
    '-fprofile-sample-use',
    '-fprofile-remapping-file',
)
_HINTS = {
    'train_eval.loss_threshold': 'LossThreshold.loss_threshold',
    'train_eval.patience': 'ImprovementPatience.patience',
    'PPOAgent.num_epochs': 'Update.max_passes',
    'problem_config.*': 'extract, after a change to the build',
    '*launcher_path': 'clang_path, set to a script',
}
_THEIRS = (
    'train_eval.* ActorDistributionNetwork.* RegAllocNetwork.* ConstantValueNetwork.* runners.* '
    'create_agent.* inlining.* regalloc.* regalloc_priority.* tf.* env.* problem_config.*'
).split()
_THEIR_MODULES = (
    'compiler_opt.rl',
    'compiler_opt.distributed',
    'gin.tf',
    'tf_agents',
    'tensorflow',
)
_DECISIONS_PER_SEQUENCE = 16  # MLGO's default for train_sequence_length.
_RECIPE = 'mlgo_recipe.gin'


def _find(name: str, patterns: Any) -> str | None:
    return next((each for each in patterns if fnmatch.fnmatchcase(name, each)), None)


def _meant(value: str) -> Any:
    """A literal's value, or the last word of a reference."""
    if value.startswith(('@', '%')):
        return re.findall(r'\w+', value)[-1]
    with contextlib.suppress(ValueError, SyntaxError):
        return ast.literal_eval(value)
    return value


def _refusal(statement: Statement, wanted: str | None = None) -> InputError:
    name, value, place = statement
    advice = f'leave it at {wanted}' if wanted else 'it has no equivalent here, so remove it'
    if hint := _find(name, _HINTS):
        advice = f'ours is {_HINTS[hint]}'
    return InputError(f"{place}: MLGO's {name} = {value[:40]} cannot be honoured; {advice}")


def _has_no_bearing(statement: Statement) -> bool:
    """Whether the binding can be ignored. Raises if its value asks for something unsupported."""
    name, value, _ = statement
    if name == 'import':
        return value.split()[1].startswith(_THEIR_MODULES)
    if pattern := _find(name, _ONLY):
        if _meant(value) not in _ONLY[pattern]:
            raise _refusal(statement, str(_ONLY[pattern][0]))
        return True
    if name == 'problem_config.flags_to_delete.delete_flags':
        flags = _meant(value) if isinstance(_meant(value), tuple | list) else [value]
        if any(cc1.for_replay([str(flag)]) and flag not in _DELETED_ANYWAY for flag in flags):
            raise _refusal(statement)
        return True
    if name in _OF_THEIR_BONUS:
        return True
    return bool(_find(name, _IGNORED)) or (name.endswith('.clang_path') and value == '%clang_path')


def translate(
    statement: Statement, others: dict[str, str] | None = None
) -> tuple[Statement | None, str | None]:
    """Our statement, if one is needed, and a notice if it was not ours already.

    `others` holds the last value of every binding that was given.
    """
    (name, value, place), others = statement, others or {}
    if _has_no_bearing(statement) or name == _SEQUENCE:
        return None, name
    if name in _SAME_MEANING:
        ours = Statement(_SAME_MEANING[name], value, place)
    elif pattern := _find(name, _CHOICES):
        binding, choices = _CHOICES[pattern]
        if str(_meant(value)) not in choices:
            raise _refusal(statement, ' or '.join(choices))
        ours = Statement(binding, repr(choices[_meant(value)]), place)
    elif name.endswith('Runner.clang_path'):
        ours = Statement('clang_path', value, place)
    elif name == 'train_eval.batch_size':
        numbers = [value, others.get(_SEQUENCE, str(_DECISIONS_PER_SEQUENCE))]
        sequences, length = (others.get(each.removeprefix('%'), each) for each in numbers)
        if not (sequences + length).isdecimal() or len(sequences + length) > 18:
            raise _refusal(statement, f'a whole number, as {_SEQUENCE} too')
        ours = Statement('Update.batch_size', str(int(sequences) * int(length)), place)
    elif name == _RND and value in ('True', 'False'):
        weight = others.get(_RND_SCALE, '0.1') if value == 'True' else 'None'
        if (half := _meant(others.get(_OF_THEIR_BONUS[1], 'None'))) and value == 'True':
            weight = _halving(statement, _meant(weight), half)
        ours = Statement('RandomNetworkDistillation.weight', weight, place)
    elif _find(name, _THEIRS):
        raise _refusal(statement)
    else:
        return statement, None
    return ours, f'{name} is read as {ours.name} = {ours.value}'


def with_our_name(binding: str) -> str:
    name = re.split(r'[\s=]', binding)[0]
    return _SAME_MEANING.get(name, name) + binding.removeprefix(name)


def _halving(statement: Statement, scale: Any, steps: Any) -> str:
    if not (isinstance(scale, int | float) and isinstance(steps, int)):
        raise _refusal(statement, "False, or give numbers for its bonus's scale and decay")
    return repr({f'{halves * steps} steps': scale / 2**halves for halves in range(12)})


def translate_all(statements: list[Statement]) -> tuple[list[Statement], list[str]]:
    """Returns our statements and the notices.

    A whole MLGO config also includes `mlgo_recipe.gin`.
    """
    last = {name: value for name, value, _ in statements}
    ours: list[Statement] = []
    notices, ignored = [], []
    for statement in statements:
        # A value that a later one replaces is never refused.
        if statement.name != 'import' and last[statement.name] != statement.value:
            with contextlib.suppress(InputError):
                ours += filter(None, [translate(statement, last)[0]])
            continue
        translated, notice = translate(statement, last)
        ours += [translated] if translated else []
        if notice and translated:
            notices.append(notice)
        elif notice:
            ignored.append(notice)
    if 'create_agent.policy_network' in last and 'PPOAgent.optimizer' in last:
        ours.insert(0, Statement('include', _RECIPE, 'the config'))
        notices.insert(0, f'config is read over {_RECIPE}')
    said = [f"MLGO's {'; '.join(dict.fromkeys(notices))}"] if notices else []
    if names := ', '.join(dict.fromkeys(ignored)):
        said.append(f"these of MLGO's have no bearing here, and are ignored: {names}")
    return ours, said
