"""The SavedModel and the TFLite model, driving real clang."""

import copy
import json
import shutil

import numpy as np
import pytest

from compiler_opt.agents import factory
from compiler_opt.corpus import corpus as corpora
from compiler_opt.execution import capabilities
from compiler_opt.execution.compiler import Compiler
from compiler_opt.policy import files
from tests import driving

PROBLEMS = ['inlining', 'regalloc_eviction', 'regalloc_priority']


class TFLite:
    """Feeds the model as LLVM does: by the names `action_<feature>:0`."""

    def __init__(self, folder):
        from compiler_opt.agents.runtime import tf

        self._model = tf.lite.Interpreter(str(folder / 'model.tflite'))
        self._model.allocate_tensors()
        (spec,) = json.loads((folder / 'output_spec.json').read_text())
        name = f'{spec["tensor_spec"]["name"]}:{spec["tensor_spec"]["port"]}'
        (self._output,) = [
            each for each in self._model.get_output_details() if each['name'] == name
        ]

    def chooser(self, layout):
        inputs = {each['name']: each for each in self._model.get_input_details()}

        def choose(record):
            for name in layout.header.names:
                slot = inputs[f'action_{name}:0']
                self._model.set_tensor(
                    slot['index'], layout.features(record)[name].reshape(slot['shape'])
                )
            self._model.invoke()
            return int(self._model.get_tensor(self._output['index'])[0])

        return choose


def verbatim(problem):
    """An exported model gives LLVM's advice itself, so no tie-breaker is added."""
    problem = copy.copy(problem)
    problem.tie_breaker = None
    return problem


@pytest.fixture
def saved(problem, trained, allocators):
    return (trained if problem == 'inlining' else allocators / problem) / 'saved_policy'


@pytest.mark.parametrize('problem', PROBLEMS)
def test_both_models_give_the_launchers_object(
    clang, saved, small_corpus, fast_corpus, tmp_path, problem
):
    policy, inlining = files.load(saved), problem == 'inlining'
    corpus, view = (small_corpus, bytes) if inlining else (fast_corpus, driving.loaded)
    flags = ['-ffunction-sections', *(['-Oz'] if inlining else ['-O2', '-fwrapv'])]
    for index, module in enumerate(corpora.load(corpus).modules):
        expected = view(driving.launched(clang, corpus, [saved], flags, tmp_path, index))
        compiler = Compiler(clang, verbatim(policy.problem), module, 300)
        if expected != view(compiler.plain().object_file):
            break
    else:
        pytest.fail('the policy changes no module')
    for model in (TFLite(saved), factory.saved_model(saved)):
        assert view(compiler.run(model).object_file) == expected


@pytest.mark.parametrize('problem', PROBLEMS)
def test_the_signature_is_what_clang_announces(clang, saved, problem):
    from compiler_opt.agents.runtime import tf

    header = capabilities.detect(clang, files.load(saved).problem).header
    action = tf.saved_model.load(str(saved), tags=['serve']).signatures['action']
    found = {
        n: (np.dtype(s.dtype.as_numpy_dtype), tuple(s.shape))
        for n, s in action.structured_input_signature[1].items()
    }
    wanted = {f.name: (np.dtype(f.dtype), f.shape) for f in header.features}
    wanted |= {
        'step_type': (np.int32, (1,)),
        'reward': (np.float32, (1,)),
        'discount': (np.float32, (1,)),
    }
    assert found == wanted and 'inlining_default' not in found
    assert list(action.structured_outputs) == [header.advice.name]
    (spec,) = json.loads((saved / 'output_spec.json').read_text())
    assert (spec['logging_name'], spec['tensor_spec']['shape']) == (header.advice.name, [1])


def test_export_from_a_checkpoint_overwrites_no_other_policy(trained, tmp_path):
    checkpoint = trained / 'checkpoints' / '000006'
    driving.call('export', '--policy', checkpoint, '--output_dir', tmp_path).succeeded()
    assert (tmp_path / 'policy.npz').read_bytes() == (checkpoint / 'policy.npz').read_bytes()
    assert {'saved_model.pb', 'model.tflite', 'output_spec.json'} <= driving.contents(
        tmp_path
    ).keys()
    driving.call('export', '--policy=pretrained', '--output_dir', tmp_path).refuses(
        'another policy'
    )


def test_a_saved_model_alone_is_evaluated_and_cloned(trained, small_corpus, tmp_path, no_export):
    theirs = shutil.copytree(trained / 'saved_policy', tmp_path / 'theirs')
    (theirs / 'policy.npz').unlink()
    flags = ['--data_path', small_corpus, '--json', '--num_workers=1']
    foreign, own = (
        driving.call('evaluate', '--policy', each, *flags).json for each in (theirs, trained)
    )
    assert foreign == own
    bindings = [f"train_eval.warmstart_policy_dir='{theirs}'", 'Trainer.num_iterations=0']
    driving.train(tmp_path / 'run', small_corpus, *bindings, flags=['--num_workers=1']).succeeded()
    status = driving.status(tmp_path / 'run')
    assert status['percentage_correct'] > 95
    assert status['best_reward'] == pytest.approx(own['linked_saving_percent'], abs=1.5)
    driving.spawn('launch', '--policy', theirs, 'clang', '-Oz', '-c', 'a.c').refuses(
        'only a SavedModel'
    )


@pytest.mark.parametrize('used', [False, True])
def test_an_older_model_may_list_llvms_own_choice_but_not_use_it(small_corpus, tmp_path, used):
    from compiler_opt.agents.runtime import tf

    @tf.function
    def decide(seen):
        return tf.cast(seen['inlining_default' if used else 'callee_users'] < 3, tf.int64)

    @tf.function(input_signature=[tf.TensorSpec([1], tf.int64)] * 2)
    def action(callee_users, inlining_default):
        return {
            'inlining_decision': decide(
                {'callee_users': callee_users, 'inlining_default': inlining_default}
            )
        }

    tf.saved_model.save(tf.Module(), str(tmp_path), {'action': action})
    (tmp_path / 'output_spec.json').write_text('[{"logging_name": "inlining_decision"}]')
    answer = driving.call(
        'evaluate', '--policy', tmp_path, '--data_path', small_corpus, '--json', '--num_workers=1'
    )
    if used:
        answer.refuses('inlining_default')
    else:
        assert answer.json['differing_decisions'] > 0


def test_any_legal_path_is_exported_to_and_read(tmp_path):
    folder = tmp_path / 'try [1] #2*?' / 'model'
    driving.call('export', '--policy=pretrained', '--output_dir', folder).succeeded()
    factory.saved_model(folder).require_features(files.load(folder).header)
    assert (folder / 'variables' / 'variables.index').stat().st_size
