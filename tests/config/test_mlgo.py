"""Gin files with the names and the layout of MLGO's."""

import pytest

from compiler_opt.agents.factory import Factory
from compiler_opt.config import config
from compiler_opt.errors import InputError
from compiler_opt.training.trainer import Trainer
from tests import driving


def lines(owner, **values):
    return [f'{owner}.{name} = {value}' for name, value in values.items()]


def write(root, folder, problem, network, layers, rate):
    """Returns the file that includes the others."""
    here = f'compiler_opt/rl/{folder}/gin_configs'
    paths = {'launcher_path': '%launcher_path', 'clang_path': '%clang_path'}
    common = [
        *(f'{macro} = None' for macro in (*paths, 'llvm_size_path', 'ir2vec_vocab_path')),
        f'config_registry.get_configuration.implementation = @configs.{problem}Config',
        *lines('runners.InliningRunner', **paths, llvm_size_path='%llvm_size_path'),
        *lines(
            'env.get_inlining_env', clang_path='%clang_path', ir2vec_vocab_path='%ir2vec_vocab_path'
        ),
        'problem_config.flags_to_add.add_flags = ()',
        "problem_config.flags_to_delete.delete_flags = ('-split-dwarf-file',)",
        'problem_config.flags_to_replace.replace_flags = {}',
    ]
    features = lines(
        f'{folder}.config.get_observation_processing_layer_creator',
        quantile_file_dir="'vocab'",
        with_sqrt=False,
        ir2vec_with_z_score_normalization=True,
    )
    shape = lines(
        network,
        fc_layer_params=layers,
        dropout_layer_params=None,
        activation_fn='@tf.keras.activations.relu',
        preprocessing_combiner='@tf.keras.layers.Concatenate()',
    )
    off = (
        'lambda_value discount_factor value_function_l2_reg value_pred_loss_coef log_prob_clipping'
    )
    main = [
        'import gin.tf.external_configurables',
        f'import compiler_opt.rl.{folder}.config',
        *(f"include '{here}/{name}.gin'" for name in ('common', 'network')),
        *lines(
            'train_eval',
            agent_config_type='@agents.PPOAgentConfig',
            warmstart_policy_dir="''",
            num_policy_iterations=3000,
            num_modules=100,
            num_iterations=300,
            batch_size=256,
            train_sequence_length=16,
            deploy_policy_name="'saved_collect_policy'",
            use_random_network_distillation=False,
            moving_average_decay_rate=0.8,
        ),
        *lines(
            'RandomNetworkDistillation',
            encoding_network='@encoding_network.EncodingNetwork',
            learning_rate=1e-3,
            update_frequency=16,
            fc_layer_params=[32, 128],
            initial_intrinsic_reward_scale=1.0,
            half_decay_steps=10000,
        ),
        f'create_agent.policy_network = @their.{network}',
        'ConstantValueNetwork.constant_output_val = 0',
        *lines('tf.train.AdamOptimizer', learning_rate=rate, epsilon=3.125e-4),
        *lines(
            'PPOAgent',
            **dict.fromkeys(off.split(), 0.0),
            optimizer='@tf.train.AdamOptimizer()',
            num_epochs=1,
            use_gae=False,
            normalize_rewards=False,
            reward_norm_clipping=10.0,
            kl_cutoff_factor=2.0,
            gradient_clipping=None,
            value_clipping=None,
            debug_summaries=True,
            compute_value_and_advantage_in_train=True,
            summarize_grads_and_vars=True,
        ),
    ]
    (root / here).mkdir(parents=True)
    for name, text in (('common', common), ('network', features + shape), ('ppo_nn_agent', main)):
        (root / here / f'{name}.gin').write_text('\n'.join(text))
    return str(root / here / 'ppo_nn_agent.gin')


@pytest.fixture
def inlining(tmp_path):
    return write(tmp_path, 'inlining', 'Inlining', 'ActorDistributionNetwork', (40, 40, 20), 3e-5)


def built(path, *bindings):
    loaded = config.load([path], bindings)
    return loaded.build(Trainer), loaded.build(Factory)


def test_its_config_for_inlining_is_our_copy_of_its_recipe(inlining):
    ours = built(
        'mlgo_recipe.gin', 'Trainer.num_iterations=3000', "Trainer.warmstart_policy_dir=''"
    )
    assert built(inlining) == ours


def test_its_config_for_eviction_trains_with_one_notice_of_what_is_ignored(
    fast_corpus, tmp_path, no_export
):
    path = write(tmp_path, 'regalloc', 'RegallocEviction', 'RegAllocNetwork', (80, 40), 3e-4)
    trainer, agents = built(path)
    assert (trainer.problem, trainer.learning_rate.peak) == ('regalloc_eviction', 3e-4)
    assert agents.settings.network.hidden_layers == (80, 40)
    more = ['train_eval.num_policy_iterations=1', 'Cloning.steps=20', 'Cloning.max_decisions=200']
    flags, quick = [f'--gin_files={path}'], driving.QUICK[:-1]
    answer = driving.train(tmp_path / 'run', fast_corpus, *more, flags=flags, quick=quick)
    (notice,) = [line for line in answer.succeeded().err.splitlines() if 'ignored' in line]
    assert 'PPOAgent.debug_summaries' in notice and driving.status(tmp_path / 'run')['steps'] == 16
    assert answer.out.splitlines()[-1].count('iterations=') == 2  # Ours, and the validation's.


def test_its_bonus_and_its_sequences_are_translated(inlining):
    more = ['train_eval.use_random_network_distillation=True', 'train_eval.train_sequence_length=2']
    trainer, agents = built(inlining, *more)
    assert agents.settings.novelty.weight.knots[:3] == ((0, 1), (10000, 0.5), (20000, 0.25))
    assert trainer.algorithm.batch_size == 512


@pytest.mark.parametrize(
    'binding',
    [
        'PPOAgent.discount_factor=0.99',
        'PPOAgent.use_gae=True',
        'PPOAgent.num_epochs=5',
        'PPOAgent.optimizer=@tf.train.RMSPropOptimizer()',
        'ActorDistributionNetwork.dropout_layer_params=(0.1, 0.1, 0.1)',
        'train_eval.agent_config_type=@agents.DQNAgentConfig',
        "problem_config.flags_to_add.add_flags=('-O3',)",
        "problem_config.flags_to_delete.delete_flags=('-fwrapv',)",
        "ir2vec_vocab_path='vocab.json'",
        'inlining.config.get_observation_processing_layer_creator.with_sqrt=True',
    ],
)
def test_what_would_change_the_training_and_cannot_be_honoured(inlining, binding):
    with pytest.raises(InputError, match=f'{binding.partition("=")[0]} = .* cannot be honoured'):
        built(inlining, binding)
