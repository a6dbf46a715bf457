import dataclasses
import re
import shutil
import sys

import pytest

from compiler_opt import cli
from compiler_opt.llvm import plugin
from compiler_opt.sample_projects import projects
from compiler_opt.system import storage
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


def test_absls_flags(small_corpus, tmp_path):
    script, root = [sys.executable, '-m', 'compiler_opt.train_locally'], tmp_path / 'run'
    assert '--alsologtostderr' in driving.execute(*script, '--helpfull').succeeded().out.replace(
        '[no]', ''
    )
    driving.execute(*script, '--flagfile=gone').refuses('gone')
    driving.execute(*script, '--verbosity=loud').refuses('verbosity')
    flags = driving.train_flags(root, small_corpus, 'Trainer.num_iterations=1', quick=driving.LIGHT)
    (tmp_path / 'flags').write_text('\r\n'.join(['\ufeff# Mine', *flags]))
    answer = driving.execute(*script, f'--flagfile={tmp_path}/flags', '--alsologtostderr', '-v', 1)
    assert '] {"iteration": 1,' in answer.succeeded().err and '] step 1 loss=' in answer.err


def test_plan_takes_every_flag_of_train():
    train, plan = (
        re.findall(r'--\w+', driving.spawn(c, '--helpfull').out) for c in ('train', 'plan')
    )
    assert {'--scheduler', '--verbosity'} <= set(train) <= set(plan)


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


def test_the_demo_trains_builds_and_runs_the_smaller_program(tmp_path, monkeypatch, clang):
    """With a generated project in the cache, in place of the fetched one."""
    plugins = plugin.built(clang).parent.parent
    monkeypatch.setenv('XDG_CACHE_HOME', str(tmp_path))
    shutil.copytree(plugins, storage.cache() / plugins.name)
    short = ['Trainer.num_iterations=1', *driving.SHORT_TUNE]
    monkeypatch.setattr('compiler_opt.commands.demo._TRAINING', short)
    project = projects.BY_NAME['cmark']
    monkeypatch.setitem(
        projects.BY_NAME, 'cmark', dataclasses.replace(project, patterns='*.cc', flags='-fwrapv')
    )
    programs.write_project(
        folder := storage.cache() / project.requirement.replace('==', '-') / 'top', 1
    )
    programs.write_main(folder)
    answer = driving.call('demo', '--output_dir', tmp_path / 'demo').succeeded()
    assert driving.rows(tmp_path / 'demo/run')[-1].keys() >= {'critic_error', 'step_size', 'pins'}
    *_, sizes, printed = answer.out.splitlines()
    after, before = (int(n.replace(',', '')) for n in re.findall(r' (\d,\d{3})\b', sizes))
    plain = driving.execute(tmp_path / 'demo/corpus-build/program', 'sample.md').out
    assert after < before and printed == plain.strip() != ''
