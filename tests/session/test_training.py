"""Whole runs, with real clang and the real PPO agent."""

import itertools
import json
import shutil
import subprocess
import sys
import urllib.request
from pathlib import Path

import psutil
import pytest

from compiler_opt import api
from compiler_opt.corpus import corpus as corpora
from compiler_opt.policy import files
from tests import driving

pytestmark = pytest.mark.usefixtures('no_export')


def test_it_learns_to_make_an_unseen_program_smaller(trained, small_corpus):
    first, status = driving.rows(trained)[0], driving.status(trained)
    assert first['percentage_correct'] > 98 and abs(first['validation_reward']) < 0.5
    figures = driving.call(
        'evaluate', '--data_path', small_corpus, '--policy', trained, '--json'
    ).json
    assert status['best_reward'] > 1 and figures['linked_saving_percent'] > 1
    assert status['validation_low'] <= status['validation_reward'] <= status['validation_high']


@pytest.mark.parametrize(
    ('bindings', 'reason', 'iteration'),
    [
        (['ImprovementPatience.patience=2', 'ImprovementPatience.min_delta=50'], 'patience', 2),
        (['RewardThreshold.reward_threshold=1'], 'reward_threshold', None),
    ],
)
def test_each_rule_stops_a_real_run(small_corpus, tmp_path, bindings, reason, iteration):
    answer = driving.train(tmp_path, small_corpus, 'Trainer.num_iterations=20', *bindings)
    status = driving.status(tmp_path)
    if iteration is None:
        iteration = next(
            r['iteration'] for r in driving.rows(tmp_path) if r['validation_reward'] >= 1
        )
    assert (status['stop_reason'], status['iteration']) == (reason, iteration) and iteration
    assert f'Stopped by {reason}' in answer.out and f'Policy: {tmp_path}/saved_policy' in answer.out
    assert f'tensorboard --logdir {tmp_path}' in answer.out


def test_a_loss_threshold_stops_a_real_run_where_its_curve_crosses(trained, corpus, tmp_path):
    """The threshold lies just over the lowest mean of the same run, which is not its first."""
    losses = [row['regret'] for row in driving.rows(trained)[1:]]
    means = [(a + b) / 2 for a, b in itertools.pairwise(losses)]
    lowest, second = sorted(means)[:2]
    bindings = [f'LossThreshold.loss_threshold={(lowest + second) / 2}', 'LossThreshold.window=2']
    driving.train(tmp_path, corpus, 'Trainer.num_iterations=20', *bindings).succeeded()
    status = driving.status(tmp_path)
    assert (status['stop_reason'], status['iteration']) == (
        'loss_threshold',
        means.index(lowest) + 2,
    )
    assert status['iteration'] > 2


def test_a_warmstart_begins_at_its_sources_reward_and_is_applied_once(trained, corpus, tmp_path):
    warm = f'Trainer.warmstart_policy_dir={trained}'
    driving.train(tmp_path, corpus, warm, 'Trainer.num_iterations=0').succeeded()
    assert driving.rows(tmp_path)[0]['validation_reward'] == driving.status(trained)['best_reward']
    again = driving.train(tmp_path, corpus, warm, 'Trainer.num_iterations=1').succeeded()
    assert 'warmstart was not applied again' in again.out


def test_a_warmstart_works_on_another_corpus(trained, small_corpus, tmp_path):
    bindings = [f'Trainer.warmstart_policy_dir={trained}/saved_policy', 'Trainer.num_iterations=1']
    driving.train(tmp_path, small_corpus, *bindings).succeeded()
    assert driving.rows(tmp_path)[0]['validation_reward'] > 1


def test_the_default_start_is_the_pretrained_policy_where_it_fits(small_corpus, tmp_path):
    answer = driving.train(tmp_path / 'a', small_corpus, 'Trainer.num_iterations=0', quick=())
    assert 'from the pretrained policy' in answer.out
    other = ['Trainer.num_iterations=0', 'Network.hidden_layers=[8]', 'Cloning.steps=9']
    answer = driving.train(tmp_path / 'b', small_corpus, *other, quick=())
    assert 'from a distillation of the pretrained policy' in answer.out


def test_real_verdicts(small_corpus, tmp_path):
    driving.train(tmp_path, small_corpus, 'Trainer.num_iterations=3').succeeded()
    assert driving.status(tmp_path)['verdict'] == 'improving'
    driving.train(tmp_path, small_corpus, 'Trainer.num_iterations=9').succeeded()
    status, rows = driving.status(tmp_path), driving.rows(tmp_path)
    near = next(r for r in rows if r['validation_reward'] >= 0.95 * status['best_reward'])
    assert status['verdict'] == 'converged' and status['best_reward'] > 1
    assert f'at iteration {near["iteration"]} of 9' in status['evidence']
    assert 0 < near['iteration'] <= 6


def one_module(tmp_path, source):
    (tmp_path / 'a.c').write_text(source)
    (tmp_path / 'compile_commands.json').write_text('[{"file": "a.c", "command": "cc -Oz -c a.c"}]')
    driving.call('extract', '--input', tmp_path, '--output_dir', tmp_path / 'c').succeeded()
    return tmp_path / 'c'


def test_a_single_decision_is_trained_on_but_gives_no_signal(tmp_path):
    corpus = one_module(
        tmp_path, 'static int f(int x) { return x + 1; } int g(int x) { return f(x); }'
    )
    answer = driving.train(tmp_path / 'run', corpus, 'Trainer.num_iterations=3').succeeded()
    status = driving.status(tmp_path / 'run')
    assert 'training on what there is' in answer.err
    assert status['verdict'] == 'no_signal' and status['steps'] > 0


def test_no_decisions_is_an_error_before_tensorflow_loads(tmp_path):
    flags = driving.train_flags(tmp_path / 'run', one_module(tmp_path, 'int g(void) { return 1; }'))
    answer = driving.execute(
        sys.executable, '-X', 'importtime', '-m', 'compiler_opt.train_locally', *flags
    )
    answer.refuses('asks no inlining decision')
    assert 'numpy' in answer.err and ' tensorflow\n' not in answer.err


def test_a_crashing_or_damaged_module_is_named_and_the_run_goes_on(clang, own_corpus, tmp_path):
    damaged, crashing, *_ = corpora.load(own_corpus).modules
    damaged.path('.bc').write_bytes(b'BC')
    when = f'"{crashing.name}" in line and "opt-record" in line'
    faulty = driving.faulty_clang(tmp_path, clang, when, 'os.kill(os.getpid(), 11)')
    bindings = ['Trainer.num_iterations=2', f'clang_path={faulty}']
    answer = driving.train(tmp_path / 'run', own_corpus, *bindings).succeeded()
    assert damaged.name in answer.err and f'{crashing.name}: crashed' in answer.err
    assert driving.status(tmp_path / 'run')['failed_compiles'] == 3


def test_resuming_with_something_else(clang, trained, corpus, small_corpus, tmp_path):
    root, six = shutil.copytree(trained, tmp_path / 'run'), 'Trainer.num_iterations=6'
    before = driving.contents(root)
    newer = driving.faulty_clang(
        tmp_path, clang, '"--version" in line', 'sys.exit(print("clang version 99"))'
    )
    driving.train(root, small_corpus, six).refuses('corpus', '20 modules', '4 modules')
    driving.train(root, corpus, six, 'Network.hidden_layers=[8]').refuses(
        'network', '[64, 64]', '[8]'
    )
    driving.train(root, corpus, six, f'clang_path={newer}').refuses('compiler', 'version 99')
    assert driving.contents(root) == before
    moved = shutil.copytree(corpus, tmp_path / 'moved')
    assert 'Resuming' in driving.train(root, moved, 'Trainer.num_iterations=7').succeeded().out


def test_a_bad_warmstart_names_both_sides(trained, allocators, small_corpus, tmp_path):
    def warm(source, *more):
        return driving.train(
            tmp_path / 'run', small_corpus, f'Trainer.warmstart_policy_dir={source}', *more
        )

    warm(tmp_path / 'gone').refuses('gone', 'does not exist')
    (tmp_path / 'policy.npz').write_bytes((trained / 'saved_policy/policy.npz').read_bytes()[:999])
    warm(tmp_path).refuses('half copied')
    warm(allocators / 'regalloc_eviction').refuses('regalloc_eviction', 'inlining')
    assert not (tmp_path / 'run' / 'saved_policy').exists()


def test_a_warmstart_into_another_shape_keeps_the_teachers_saving(trained, small_corpus, tmp_path):
    bindings = f'Trainer.warmstart_policy_dir={trained}', 'Network.hidden_layers=[32]'
    more = 'Trainer.num_iterations=0', 'Cloning.steps=1500'
    driving.train(tmp_path, small_corpus, *bindings, *more).succeeded()
    assert files.load(tmp_path / 'saved_policy').weights[0].shape[1] == 32
    teacher, student = (
        api.evaluate(each, small_corpus)['linked_saving_percent'] for each in (trained, tmp_path)
    )
    assert student > 0.8 * teacher > 0


def test_the_baseline_recipe_and_the_exploration_bonus_train(small_corpus, tmp_path):
    def train(name, *bindings):
        flags, root = ['--gin_files=mlgo_recipe.gin'], tmp_path / name
        bindings = ('Trainer.num_iterations=2', 'Cloning.confidence=1.5', *bindings)
        driving.train(root, small_corpus, *bindings, flags=flags).succeeded()
        return files.load(root / 'saved_collect_policy').weights[0]

    still, plain = train('still', 'Trainer.num_iterations=0'), train('plain')
    curious = train('curious', 'RandomNetworkDistillation.weight=5')
    assert (plain != still).any() and (curious != plain).any()
    before, first, last = driving.rows(tmp_path / 'curious')
    assert last['samples'] == last['decisions'] - first['decisions']
    assert last['compiles'] - before['compiles'] == 2 * (4 + 4) and last['rnd_bonus'] > 0
    assert files.load(tmp_path / 'plain' / 'saved_policy').encoder.quantiles is not None


def test_plan_counts_what_a_run_then_does(trained, corpus, tmp_path):
    flags = driving.train_flags(tmp_path / 'run', corpus, 'Trainer.num_iterations=6')
    plan, status = driving.call('plan', *flags, '--json').json, driving.status(trained)
    assert (plan['modules_per_epoch'], plan['iterations_per_epoch'], plan['iterations']) == (
        17,
        4.25,
        6,
    )
    assert plan['compiles'] == pytest.approx(status['compiles'], rel=0.1)
    assert plan['decisions_per_epoch'] == pytest.approx(
        status['decisions'] / status['epochs'], rel=0.2
    )
    assert plan['seconds'] > 0 and not (tmp_path / 'run').exists()


def test_a_real_tensorboard_serves_the_curves(trained):
    script = Path(sys.executable).with_name('tensorboard')
    flags = [f'--logdir={trained}', '--host=127.0.0.1', '--port=0', '--load_fast=false']
    server = subprocess.Popen([script, *flags], stderr=subprocess.DEVNULL)

    def get(path):
        (listening,) = [
            c for c in psutil.Process(server.pid).net_connections() if c.status == 'LISTEN'
        ]
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f'http://127.0.0.1:{listening.laddr.port}/data/{path}') as response:
            return json.load(response)

    try:
        driving.wait_until(psutil.Process(server.pid).net_connections, server)
        driving.wait_until(lambda: get('plugin/text/tags').get('tensorboard'), server)
        curve = get('plugin/scalars/scalars?run=tensorboard&tag=reward/validation')
        tags = {
            *get('plugin/scalars/tags')['tensorboard'],
            *get('plugin/histograms/tags')['tensorboard'],
        }
        (text,) = get('plugin/text/text?run=tensorboard&tag=verdict')
    finally:
        server.kill()
        server.wait()
    rewards = [row['validation_reward'] for row in driving.rows(trained)]
    assert [value for _, _, value in curve] == pytest.approx(rewards, abs=1e-5)
    assert f'Verdict: {driving.status(trained)["verdict"]}' in text['text']
    assert tags >= set(
        'reward reward/train reward_distribution/mean reward_distribution/p_99.9 Losses/total_loss '
        'default/percentage_correct default/success_modules ppo/entropy ppo/kl ppo/clip_fraction '
        'ppo/perplexity schedule/learning_rate throughput/compiles_per_second '
        'seconds/collect'.split()
    )
