"""A user's own objective, problem or feature works to the end, and nothing imports it unasked."""

import pytest

from compiler_opt import api
from compiler_opt.policy import files, folders
from tests import driving

SOURCE = """
volatile int sink;
static void put(int x) { sink = x; sink = x * 3; if (sink) sink = x + 9; sink = x ^ 5; }
int once(int x) { for (int i = 0; i < x; i++) { put(i); sink = i * x; } return sink; }
int main(int n, char **v) {
  put(n); put(n + 1); put(n * 7); put(n ^ 9); put(n - 4); return once(n) + 1;
}
"""
MODULE = """
import dataclasses, pathlib, gin
from compiler_opt import api
from compiler_opt.llvm import sizes
from compiler_opt.problems.base import Input
from compiler_opt.problems.inlining import Inlining
from compiler_opt.problems.size import Size

pathlib.Path(__file__).with_name('imported').touch()

@gin.configurable
class Dear(api.Objective):
    unit = 'dear functions'
    def costs(self, object_file, remarks):
        costs = sizes.object_costs(object_file)
        return dataclasses.replace(costs, units={n: s + 500 for n, s in costs.units.items()})

class Wider(Size):
    name = 'wider'
    def inputs(self, header):
        return [*super().inputs(header), Input({'callee_loads': 1, 'callee_stores': 1})]

class Ratio:
    derived = ('ratio',)
    def derive(self, name, features, ops):
        return features['callee_users'] * 2
    def inputs(self, header):
        return [*super().inputs(header), Input({'ratio': 1})]

class OnChannel(Ratio, Inlining):
    name = 'on_channel'

class InPlugin(Ratio, Size):
    name = 'in_plugin'

api.PROBLEMS.update({each.name: each() for each in (Wider, OnChannel, InPlugin)})
"""
CORPUS = '--data_path=c', '--num_workers=1'


@pytest.fixture(autouse=True)
def _project(tmp_path, clang, monkeypatch):
    (tmp_path / 'a.c').write_text(SOURCE)
    (tmp_path / 'mine.py').write_text(MODULE)
    driving.linked_corpus(tmp_path, clang, ['a.c'])
    monkeypatch.chdir(tmp_path)
    with driving.own_module('mine'):
        yield


def train(command, root, *bindings):
    short = ('import mine', 'Cloning.steps=200', *bindings)
    return driving.call(command, *driving.train_flags(root, 'c', quick=short))


def test_an_objective_that_prefers_another_policy_gets_that_policy_saved(tmp_path):
    short = 'Trainer.num_iterations=1', *driving.SHORT_TUNE, 'Tuning.codegen_trials=0'
    train('tune', 'size', *short).succeeded()
    train('tune', 'dear', *short, 'Trainer.objective=@Dear()').succeeded()
    size, dear = (api.evaluate(each, 'c', imports=['mine']) for each in ('size', 'dear'))
    assert 0 <= size['linked_saving_percent'] > dear['linked_saving_percent']
    assert dear['cost_saving_percent'] == pytest.approx(driving.status('dear')['best_reward'])
    assert dear['cost_saving_percent'] > 5 and dear['cost_unit'] == 'dear functions'
    (tmp_path / 'imported').unlink()
    assert '--import=mine' in driving.spawn('evaluate', *CORPUS, '--policy=dear').succeeded().err
    assert not (tmp_path / 'imported').exists()

    driving.call('report', 'dear').succeeded()
    page = (tmp_path / 'dear/report.html').read_text()
    assert '<td>put</td><td>c/a.c.o</td>' in page and 'interval' not in page


def test_a_subclass_keeps_its_parents_defaults_and_its_input_is_bundled(tmp_path, clang):
    said = train('train', 'run', 'Trainer.problem=wider', 'Trainer.num_iterations=0').succeeded()
    assert 'distillation of the pretrained policy' in said.out
    assert 'algorithm = @ActorCritic()' in (tmp_path / 'run/config.gin').read_text()
    student = files.load(tmp_path / 'run' / folders.LATEST)
    assert len(student.encoder.inputs) == len(api.load_policy('pretrained-size').encoder.inputs) + 1
    (tmp_path / 'imported').unlink()
    driving.spawn('bundle', '--policy=run', '--output_dir=b').succeeded()
    assert not (tmp_path / 'imported').exists()
    assert driving.execute(clang, '-Oz', '@b/compile.rsp', '-c', 'a.c') == driving.Answer(0, '', '')


def test_a_derived_feature_needs_its_module_and_the_channel(no_export):
    train('train', 'refused', 'Trainer.problem=in_plugin').refuses('cannot compute ratio')
    said = train('train', 'run', 'Trainer.problem=on_channel', 'Trainer.num_iterations=0')
    assert 'not `bundle`' in said.succeeded().err and 'allocation' not in said.out
    latest = f'--policy=run/{folders.LATEST}'
    driving.spawn('evaluate', *CORPUS, latest).refuses('--import=mine')
    driving.spawn('evaluate', *CORPUS, latest, '--import=mine').succeeded()


def test_another_network_is_taught_by_the_starting_policy_and_takes_its_critics(tmp_path):
    train('train', 'run', 'Network.hidden_layers=(24,)', 'Trainer.num_iterations=0').succeeded()
    assert driving.rows(tmp_path / 'run')[0]['percentage_correct'] > 95
    assert 'hidden_layers=[24]' in files.load(tmp_path / 'run' / folders.LATEST).shape
    theirs = folders.locate(folders.PRETRAINED_SIZE) / 'critics.npz'
    assert (tmp_path / 'run/saved_policy/critics.npz').read_bytes() == theirs.read_bytes()


def test_explain_gives_what_a_flip_really_costs(tmp_path):
    flags = *CORPUS, '--policy=pretrained-size'
    decisions = driving.call('explain', *flags, 'main', '--json', '--flips=64').json['decisions']
    (call,) = (each for each in decisions if ' inline put 1' in each['site'])
    assert 0.5 <= call['probability'] <= 1 and call['features'] and not call['pinned']
    files.save(api.load_policy('pretrained-size'), tmp_path / 'p')
    held = (f'{each["site"]}: {each["action"] ^ (each is call)}\n' for each in decisions)
    (tmp_path / 'p/pins.txt').write_text(''.join(held))
    before, after = (api.evaluate(p, 'c')['policy_linked_bytes'] for p in ('pretrained-size', 'p'))
    assert after - before == call['flip_cost'] != 0
    said = driving.call('explain', *CORPUS, '--policy=p', 'main', '--flips=1').succeeded().out
    assert ' pin ' in next(line for line in said.splitlines() if 'inline put' in line)
    driving.call('explain', *flags, 'mian').refuses('try main')
    driving.call('explain', *CORPUS, '--policy=pretrained', 'main').refuses('channel')
