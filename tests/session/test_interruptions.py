"""Real signals to real processes, and the other things that end a run early."""

import errno
import os
import pty
import signal
import subprocess
import sys

import pytest

from compiler_opt import cli
from compiler_opt.commands import train
from compiler_opt.run_dir import checkpoints, run_files
from compiler_opt.system import storage
from tests import driving, fakes
from tests.driving import LIGHT

SIX = 'Trainer.num_iterations=6'
# Holds the trainer in its third update for as long as a file exists, so signals land mid-run.
HOLD = """
import gin, os, time
from compiler_opt.system import interrupts
from compiler_opt.training.callbacks import Callback
@gin.configurable
class Hold(Callback):
    def on_step(self, metrics):
        while metrics['iteration'] == 3:
            open('held', 'w').close()
            interrupts.check()
            time.sleep(0.01)
"""


def start(tmp_path, corpus, *bindings, flags=(), **options):
    script = driving.REPOSITORY / 'compiler_opt' / 'train_locally.py'
    return subprocess.Popen(
        [
            sys.executable,
            script,
            *driving.train_flags(tmp_path / 'run', corpus, SIX, *bindings),
            *flags,
        ],
        cwd=tmp_path,
        env=os.environ | {'TEST_MARK': str(tmp_path)},
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),  # As if not under nohup.
        **{'stdout': subprocess.PIPE, 'stderr': subprocess.STDOUT, 'text': True} | options,
    )


def held(tmp_path, corpus, *bindings):
    (tmp_path / 'hold.py').write_text(HOLD)
    trainer = start(tmp_path, corpus, 'import hold', 'Trainer.callbacks=[@Hold()]', *bindings)
    driving.wait_until((tmp_path / 'held').exists, trainer)
    return trainer


@pytest.mark.parametrize(('number', 'status'), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_signalled_and_resumed_run_equals_an_unbroken_one(
    trained, corpus, tmp_path, no_export, number, status
):
    trainer, root = held(tmp_path, corpus), tmp_path / 'run'
    assert [driving.status(root)[key] for key in ('running', 'iteration')] == [True, 2]
    driving.train(root, corpus).refuses('another trainer')
    os.killpg(trainer.pid, number)  # As a terminal does.
    output = trainer.communicate()[0]
    assert trainer.returncode == status
    driving.wait_until(lambda: not driving.processes_marked(tmp_path))
    assert not any(noise in output for noise in ('Traceback', 'oneDNN', 'Gym', 'WARNING', '\x1b'))
    if number != signal.SIGKILL:
        assert 'To go on: compiler-opt train' in output
        assert (root / 'saved_policy' / 'model.tflite').exists()

    driving.train(root, corpus, SIX, flags=['--num_workers=3']).succeeded()
    assert driving.timeless(root) == driving.timeless(trained)
    for name in ('saved_policy/policy.npz', 'saved_collect_policy/policy.npz', 'train.log'):
        assert (root / name).read_bytes() == (trained / name).read_bytes()
    assert not (root / 'saved_collect_policy' / 'model.tflite').exists()  # It would be stale.


@pytest.mark.parametrize('during_the_run', [True, False])
@pytest.mark.parametrize(
    ('command', 'steps'),
    [('pretrain --problem=size', 'pretrain._make'), ('demo', 'demo._run')],
)
def test_a_command_of_several_runs_names_itself_to_go_on(
    small_corpus, tmp_path, command, steps, during_the_run
):
    bindings = ('Trainer.num_iterations=0', *LIGHT)
    flags = [*map(str, driving.train_flags(tmp_path / 'run', small_corpus, *bindings))]
    script = f"""
import signal, sys
from compiler_opt import cli
from compiler_opt.commands import demo, pretrain, train
from compiler_opt.training.trainer import Trainer
def stop(*_):
    signal.raise_signal(signal.SIGINT)
    cli.interrupts.check()
if {during_the_run}:
    Trainer.train = stop
{steps} = lambda *_: train.main({[*flags, '--gin_files=size.gin']}) or stop()
sys.exit(cli.main())
"""
    name, *more = command.split()
    words = [sys.executable, '-c', script, name, '--output_dir=out', *more]
    answer = driving.execute(*words, cwd=tmp_path)
    assert answer.status == 130
    wanted = ' '.join(['To go on: compiler-opt', name, f'--output_dir={tmp_path / "out"}', *more])
    assert wanted in answer.out + answer.err


def test_a_second_signal_exits_at_once(small_corpus, tmp_path):
    trainer = held(tmp_path, small_corpus, *LIGHT)
    trainer.send_signal(signal.SIGHUP)
    trainer.send_signal(signal.SIGTERM)
    assert 'To go on' in trainer.communicate()[0] and trainer.returncode in (129, 143)
    assert (tmp_path / 'run/saved_policy/policy.npz').exists()
    assert not (tmp_path / 'run/saved_collect_policy/saved_model.pb').exists()


@pytest.mark.parametrize(
    ('number', 'status'),
    [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGHUP, 129), (signal.SIGKILL, -9)],
)
def test_a_signal_during_start_up_leaves_no_compiler_behind(
    clang, small_corpus, tmp_path, number, status
):
    spinning = driving.faulty_clang(
        tmp_path, clang, '"unit" in line', f'open("{tmp_path}/on", "w"); time.sleep(999)'
    )
    trainer = start(tmp_path, small_corpus, flags=[f'--clang_path={spinning}'])
    driving.wait_until((tmp_path / 'on').exists, trainer)
    trainer.send_signal(number)
    assert 'Traceback' not in trainer.communicate()[0] and trainer.returncode == status
    driving.wait_until(lambda: not driving.processes_marked(tmp_path))


def test_a_closed_pipe_does_not_stop_a_run_and_a_terminal_gets_a_bar(small_corpus, tmp_path):
    ours, theirs = pty.openpty()
    trainer = start(tmp_path, small_corpus, 'Trainer.num_iterations=2', *LIGHT, stderr=theirs)
    os.close(theirs)
    trainer.stdout.close()
    shown = b''
    with pytest.raises(OSError):  # Once the other end is closed.
        while True:
            shown += os.read(ours, 4096)
    assert trainer.wait() == 0 and driving.status(tmp_path / 'run')['iteration'] == 2
    assert (
        b'ETA' in shown
        and b'best' in shown
        and b'[100%]' not in shown
        and b'Traceback' not in shown
    )


def test_a_full_disk_leaves_the_last_checkpoint_whole(fake, monkeypatch, capsys):
    fake.train('Trainer.num_iterations=2')

    def full(path):
        if (path / 'state.npz').exists():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))

    with monkeypatch.context() as patch:
        patch.setattr(storage, 'sync', full)
        patch.setattr('compiler_opt.system.interrupts.install', lambda: None)
        flags = driving.train_flags(fake.root, fake.corpus, SIX, quick=fakes.SHAPE)
        assert cli.guarded(lambda: train.main(flags)) == 1
    assert capsys.readouterr().err.splitlines()[-1].startswith('error: No space left on device at')
    assert checkpoints.load_latest(fake.root).history.progress.iteration == 2
    assert fake.train(SIX)['steps'] == 24


def test_a_half_written_checkpoint_is_ignored_and_removed(fake):
    fake.train('Trainer.num_iterations=2')
    half = fake.root / run_files.CHECKPOINTS / '.000009.partial'
    half.mkdir()
    (half / 'state.json').write_text('{')
    assert fake.train(SIX)['iteration'] == 6 and not half.exists()


def test_a_root_that_cannot_be_written(fake):
    fake.root = fake.corpus / 'corpus_description.json' / 'run'  # Permissions do not stop root.
    fake.attempt().refuses('cannot write', '--root_dir')


@pytest.mark.parametrize(
    ('name', 'content', 'words'),
    [
        ('checkpoints/000002/state.json', '{"format_version": 2}', 'upgrade'),
        ('checkpoints/000002/state.json', '{"format_version": 1}', 'damaged'),
        ('checkpoints/000002/state.npz', 'PK', 'damaged'),
        ('checkpoints/000002/history.jsonl', '{}', 'not a history row'),
    ],
)
def test_a_newer_or_damaged_checkpoint_is_refused(fake, name, content, words):
    fake.train('Trainer.num_iterations=2')
    (fake.root / name).write_text(content)
    fake.attempt(SIX).refuses(words)
