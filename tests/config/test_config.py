"""Gin as people type it, and as MLGO's users have it."""

import codecs
import dataclasses

import pytest

from compiler_opt import settings
from compiler_opt.agents.factory import Factory
from compiler_opt.config import config
from compiler_opt.training.trainer import Trainer
from tests import driving, fakes


def built(*bindings, files=()):
    loaded = config.load(list(map(str, files)), bindings)
    return loaded.build(Trainer), loaded.build(Factory)


@pytest.mark.parametrize(
    ('typed', 'meant'),
    [
        ('Trainer.num_iterations=1e5', 'Trainer.num_iterations=100000'),
        ('Budget.max_steps = 10_000', 'Budget.max_steps=10000'),
        ('Budget.max_steps="12"', 'Budget.max_steps=12'),
        ('Budget.max_time=90m', 'Budget.max_time=5400'),
        ("Budget.max_time='1h 30min'", 'Budget.max_time=5400'),
        ('Trainer.start=clone', "Trainer.start='clone'"),
        ('Trainer.start=\u201cclone\u201d', "Trainer.start='clone'"),
        ('Trainer.warmstart_policy_dir=/a b/c-1', "Trainer.warmstart_policy_dir='/a b/c-1'"),
        ('Trainer.warmstart_policy_dir=~/2024_run', "Trainer.warmstart_policy_dir='~/2024_run'"),
        ('Trainer.warmstart_policy_dir=/a/b#2', "Trainer.warmstart_policy_dir='/a/b#2'"),
        ('Trainer.warmstart_policy_dir=b#2  # c', "Trainer.warmstart_policy_dir='b#2'"),
        ('Validation.first=false  # later', 'Validation.first=False'),
        ('Sampling.max_module_bytes=none', 'Sampling.max_module_bytes=None'),
        ('Trainer.algorithm=@PolicyIteration', 'Trainer.algorithm=@PolicyIteration()'),
        ('n = 7\nTrainer.seed = %n', 'Trainer.seed=7'),
        ('train_eval.num_policy_iterations=9', 'Trainer.num_iterations=9'),
        ('train_eval.num_modules=9', 'Sampling.modules_per_iteration=9'),
        ('train_eval.num_iterations=9', 'Update.steps_per_iteration=9'),
        ('train_eval.batch_size=4', 'Update.batch_size=64'),
        ('train_eval.use_random_network_distillation=True', 'RandomNetworkDistillation.weight=0.1'),
    ],
)
def test_read_as_meant(typed, meant):
    assert built(typed) == built(meant) != built()


@pytest.mark.parametrize(
    ('bindings', 'words'),
    [
        (['Trainer.num_iteration=3'], ['Did you mean Trainer.num_iterations']),
        (['Trainer.patience=3'], ['Did you mean ImprovementPatience.patience']),
        (['train_eval.patience=3'], ['ours is ImprovementPatience.patience']),
        (['train_eval.loss_threshold=3'], ['ours is LossThreshold.loss_threshold']),
        (['train/Trainer.num_iterations=1'], ['scope', 'write Trainer.num_iterations']),
        (['a/b/seed = 1'], ['a/b/seed']),
        (['LossThreshold.metric=regert'], ["'regert'", 'one of regret, loss, entropy']),
        (['Update.batch_size=2e9'], ['Update.batch_size', 'at most']),
        (['Cloning.batch_size=2e9'], ['Cloning.batch_size', 'at most']),
        (['RandomNetworkDistillation.width=1e6'], ['.width', 'at most']),
        (['Trainr.seed=3'], ['Did you mean Trainer.seed']),
        (['num_iterations=3'], ['Did you mean Trainer.num_iterations']),
        (['Collection.credit=@ModulCredit()'], ['Did you mean @ModuleCredit()']),
        (['Trainer.num_iterations=-1'], ['Trainer.num_iterations', 'at least 0']),
        (['Budget.max_steps=2.5'], ['Budget.max_steps', 'whole number']),
        (['Budget.max_time=soon'], ['Budget.max_time', "'90m'"]),
        (['Budget.min_steps=9', 'Budget.max_steps=3'], ['Budget.min_steps', 'Budget.max_steps']),
        (['Validation.every_epochs=1'], ['every_iterations', 'every_epochs']),
        (['LearningRate.warmup_steps=1', 'LearningRate.warmup_epochs=1'], ['both set']),
        (['LossThreshold.loss_threshold=nan'], ['LossThreshold.loss_threshold']),
        (['Trainer.callbacks=[3]'], ['Trainer.callbacks', 'Callback']),
        (['Trainer.seed=%unset'], ['unset']),
        (['Trainer.seed'], ['Name.parameter = value']),
        (['Trainer.seed=[1'], ['never closed']),
        (['Trainer.seed=' + '[' * 999], ['nests deeper']),
        (['Network.hidden_layers=[99999]'], ['at most']),
        (["Sampling.weights={'typo': 1}"], ['typo', 'the corpora are a']),
        (['import no_such_module'], ['no_such_module']),
        (['clang_path=/no/clang'], ['/no/clang', 'setup.sh']),
        (['train_eval.new_idea=1'], ['MLGO', 'no equivalent']),
    ],
)
def test_a_mistake_is_one_line_and_nothing_is_written(fake, bindings, words):
    fake.attempt(*bindings).refuses(*words)
    assert not fake.root.exists()


def test_an_mlgo_file_is_translated_with_a_notice(fake, clang):
    (fake.folder / 'theirs.gin').write_text(
        'import gin.tf.external_configurables\nimport compiler_opt.rl.inlining.config\n'
        f"clang_path='{clang}'\nllvm_size_path=None\ntrain_eval.warmstart_policy_dir=''\n"
        'train_eval.num_policy_iterations=2\n'
    )
    assert fake.train(flags=[f'--gin_files={fake.folder}/theirs.gin'])['iteration'] == 2
    assert 'num_policy_iterations is read as Trainer.num_iterations = 2' in fake.answer.err


TEXT = '# Mine \u00e9\nBudget.max_steps = 5\nNetwork.hidden_layers = [\n  8,  # one\n  4,\n]\n'


@pytest.mark.parametrize(
    'content',
    [
        codecs.BOM_UTF8 + TEXT.replace('\n', '\r\n').encode(),
        TEXT.encode('latin-1'),
        ('  ' + TEXT.replace('\n', ' \t\n  ')).rstrip().encode(),
        b'Budget:\n  max_steps = 5\nNetwork:\n  hidden_layers = (8, 4)\n',
    ],
)
def test_a_file_as_people_save_it(tmp_path, content):
    (tmp_path / 'inner.gin').write_bytes(content)
    (tmp_path / 'outer.gin').write_text("include 'inner.gin'")
    assert built(files=[tmp_path / 'outer.gin']) == built(
        'Budget.max_steps=5', 'Network.hidden_layers=(8,4)'
    )


def test_a_scope_that_is_entered_takes_effect():
    trainer, _ = built(
        'Collection.credit=@few/FunctionCredit()', 'few/FunctionCredit.probe_compiles=1'
    )
    assert trainer.algorithm.compiles_per_module == 2


def test_limits_on_files(fake):
    (fake.folder / 'loop.gin').write_text("include 'loop.gin'")
    (fake.folder / 'huge.gin').write_text('#' * (2 << 20))
    (fake.folder / 'wide.gin').write_bytes(TEXT.encode('utf-16'))
    for name, words in (
        ('wide', 'save it as UTF-8'),
        ('loop', 'does not loop'),
        ('huge', 'limit of 1 MB'),
        ('gone', 'inlining.gin'),
    ):
        fake.attempt(flags=[f'--gin_files={fake.folder}/{name}.gin']).refuses(words)


def test_the_operative_config_gives_the_same_run(fake):
    fake.train('Trainer.num_iterations=1', 'Budget.max_time=2h', 'Validation.best_after=1 steps')
    given = built(files=[fake.root / 'config.gin'])
    assert given == built(
        *fakes.SHAPE,
        'Trainer.problem=inlining',
        'Trainer.num_iterations=1',
        'Trainer.keeps_decisions=False',
        'Budget.max_time=7200',
        'Validation.best_after=1 steps',
    )


def test_the_default_file_only_spells_out_the_defaults(tmp_path):
    (tmp_path / 'empty.gin').touch()
    assert built() == built(files=[tmp_path / 'empty.gin'])


@pytest.mark.parametrize(
    'path', sorted(config.shipped_folder().glob('*.gin')), ids=lambda p: p.name
)
def test_each_shipped_config_is_found_by_name(path):
    assert (built(files=[path.name]) == built()) == (path.name == 'size.gin')


def test_every_binding_is_documented_with_its_default(tmp_path):
    (tmp_path / 'empty.gin').touch()
    page = (driving.REPOSITORY / 'docs' / 'configuration.md').read_text()
    lines = config.load([str(tmp_path / 'empty.gin')], []).operative().splitlines()
    rows = ['| `{}` | `{}` |'.format(*line.split(' = ')) for line in lines]
    assert len(rows) > 70 and [row for row in rows if row not in page] == []


def test_every_setting_is_checked_and_read_as_meant():
    """A plain `bool` would take the text 'false' for true."""
    fields = [field for cls in settings.CONFIGURABLES for field in dataclasses.fields(cls)]
    assert [each.name for each in fields if each.type in (bool, int, float, str)] == []
    loaded = config.load([], ['Tuning.tries_options=false', 'Tuning.may_grow_stack=false'])
    assert loaded.build(config.tuning.Tuning).tries_options is False
    assert loaded.build(config.tuning.Tuning).may_grow_stack is False


@pytest.mark.parametrize('name', ['regalloc_eviction.gin', 'regalloc_priority.gin'])
def test_register_allocation_learns_by_evolution_strategies(name):
    assert config.load([name], []).operative() == config.load([name, 'es.gin'], []).operative()
