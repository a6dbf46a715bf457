"""Translates the gin bindings of Google's ml-compiler-opt (MLGO) into ours."""

from compiler_opt.errors import InputError
from compiler_opt.training.gin_text import Statement

_SAME_MEANING = {
    'train_eval.num_policy_iterations': 'Trainer.num_iterations',
    'train_eval.num_modules': 'Sampling.modules_per_iteration',
    'train_eval.num_iterations': 'Update.steps_per_iteration',
    'train_eval.warmstart_policy_dir': 'Trainer.warmstart_policy_dir',
    'train_eval.moving_average_decay_rate': 'ModuleCredit.average_decay',
}
_NOT_NEEDED = {
    'llvm_size_path': 'sizes are read from the objects',
    'train_eval.agent_name': 'the agent is always PPO',
    'train_eval.agent_config_type': 'the agent is always PPO',
}
_NEAREST = {
    'train_eval.train_sequence_length': 'Update.batch_size, which counts decisions',
    'config_registry.get_configuration.implementation': 'Trainer.problem',
    'ActorDistributionNetwork.fc_layer_params': 'Network.hidden_layers',
    'ActorDistributionNetwork.activation_fn': 'Network.activation',
    'tf.train.AdamOptimizer.learning_rate': 'LearningRate.peak',
    'tf.train.AdamOptimizer.epsilon': 'Optimizer.epsilon',
    'PPOAgent.optimizer': 'Optimizer.name',
    'PPOAgent.num_epochs': 'Update.max_passes',
    'PPOAgent.policy_l2_reg': 'Optimizer.weight_decay',
    'PPOAgent.adaptive_kl_target': 'PPOAgent.initial_adaptive_kl_beta',
}
_THEIR_PREFIXES = (
    'train_eval.',
    'ActorDistributionNetwork.',
    'ConstantValueNetwork.',
    'create_agent.',
    'runners.',
    'inlining.',
    'regalloc.',
    'tf.',
)
_THEIR_MODULES = (
    'compiler_opt.rl',
    'compiler_opt.distributed',
    'gin.tf',
    'tf_agents',
    'tensorflow',
)
_DECISIONS_PER_SEQUENCE = 16


def translate(statement: Statement) -> tuple[Statement | None, str | None]:
    """Our statement, if one is needed, and a notice if it was not ours already."""
    name, value, place = statement
    if name == 'import':
        if value.split()[1].startswith(_THEIR_MODULES):
            return None, f'`{value}` is not needed'
        return statement, None
    if name in _NOT_NEEDED:
        return None, f'{name} is not needed: {_NOT_NEEDED[name]}'
    if name in _SAME_MEANING:
        ours = Statement(_SAME_MEANING[name], value, place)
    elif name == 'train_eval.batch_size' and value.isdecimal() and len(value) < 10:
        ours = Statement('Update.batch_size', str(int(value) * _DECISIONS_PER_SEQUENCE), place)
    elif name == 'train_eval.use_random_network_distillation' and value in ('True', 'False'):
        weight = '0.1' if value == 'True' else 'None'
        ours = Statement('RandomNetworkDistillation.weight', weight, place)
    elif name in _NEAREST or name.startswith(_THEIR_PREFIXES):
        nearest = _NEAREST.get(name)
        advice = f'ours is {nearest}' if nearest else 'it has no equivalent here, so remove it'
        raise InputError(f"{place}: {name} = {value[:40]} is MLGO's binding; {advice}")
    else:
        return statement, None
    return ours, f'{name} is read as {ours.name} = {ours.value}'
