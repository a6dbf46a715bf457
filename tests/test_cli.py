import dataclasses
import json
import sys
from pathlib import Path

import pytest

from compiler_opt import cli, projects
from tests import driving, programs

TRACE = {'PYTHONPROFILEIMPORTTIME': '1'}


@pytest.mark.parametrize('command', cli.COMMANDS)
def test_help_has_an_example_and_no_flags_of_others(command):
    answer = driving.spawn(command, '--help', env=TRACE).succeeded()
    assert f'example:\n  compiler-opt {command} ' in answer.out
    assert 'logtostderr' not in answer.out and 'tensorflow' not in answer.err


def test_train_locally_has_the_same_help():
    answer = driving.execute(sys.executable, '-m', 'compiler_opt.train_locally', '--help')
    assert answer.succeeded().out == driving.spawn('train', '--help').out


def test_bad_flags():
    driving.spawn('trian').refuses('trian', 'train')
    driving.spawn('train', '--data_path=x').refuses('--root_dir', '--help')
    driving.spawn('train', '--root_dir=r', '--data_path=x', '--num_workers=0').refuses(
        '--num_workers'
    )
    driving.spawn('evaluate', '--policy=pretrained', '--data_path=/no/corpus').refuses(
        'not a corpus'
    )


def test_status_and_doctor_load_no_tensorflow(trained, small_corpus):
    status = driving.spawn('status', trained, env=TRACE).succeeded()
    doctor = driving.spawn('doctor', '--data_path', small_corpus, env=TRACE).succeeded()
    assert 'Not running: iteration 6' in status.out and 'Verdict: ' in status.out
    assert 'the pretrained policy fits' in doctor.out and '4 modules' in doctor.out
    assert 'tensorflow' not in status.err + doctor.err


def test_no_clang(small_corpus, tmp_path, monkeypatch):
    monkeypatch.setenv('PATH', str(tmp_path))
    monkeypatch.delenv('COMPILER_OPT_CLANG', raising=False)
    monkeypatch.setattr(sys, 'prefix', str(tmp_path / 'venv'))
    driving.train(tmp_path / 'run', small_corpus).refuses('no clang', 'scripts/setup.sh')
    doctor = driving.call('doctor')
    assert doctor.status == 1 and 'PROBLEM  clang' in doctor.out


def test_the_demo_never_trains_on_what_it_measures(tmp_path, monkeypatch, no_export):
    """With generated projects in the cache, in place of the fetched ones."""
    monkeypatch.setenv('XDG_CACHE_HOME', str(tmp_path))
    monkeypatch.setattr(
        'compiler_opt.commands.demo._BINDINGS', (*driving.QUICK, 'Trainer.num_iterations=3')
    )
    for index, (name, project) in enumerate(list(projects.BY_NAME.items())):
        generated = dataclasses.replace(project, folder=name, patterns='*.cc', flags='')
        monkeypatch.setitem(projects.BY_NAME, name, generated)
        folder = projects.cache() / project.requirement.replace('==', '-') / 'top' / name
        programs.write_project(folder, 2, first=2 * index)
    answer = driving.call('demo', '--output_dir', tmp_path / 'demo').succeeded()
    used = json.loads((tmp_path / 'demo/run/run.json').read_text())['data_paths']
    assert {Path(path).name for path in used} == {'leveldb', 'protobuf-lite', 'lua'}
    title, _, last = answer.out.splitlines()[-3:]
    assert title.startswith('fasttext: 2 modules') and '% saved' in last
