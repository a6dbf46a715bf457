"""Whatever stands in its way, the launcher applies the policy or says that it does not."""

import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from tests import driving, programs

LAUNCH = [*driving.COMMAND, 'launch', '--policy=p']
COMPILE = ['-c', 'unit0.cc', '-o', 'a.o']


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    programs.write_project(tmp_path, 1)
    driving.constant_policy(tmp_path / 'p', 1)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv('CCACHE_DIR', str(tmp_path / 'ccache'))


def made(*words, **options):
    assert driving.execute(*words, **options) == driving.Answer(0, '', '')
    content = Path('a.o').read_bytes()
    Path('a.o').unlink()
    return content


def shell(name, line):
    Path(name).write_text(f'#!/bin/sh\n{line}\n')
    Path(name).chmod(0o755)
    return f'./{name}'


def test_wrappers_hidden_levels_and_few_descriptors(clang):
    wanted = made(*LAUNCH, clang, '-Oz', *COMPILE)
    assert wanted != made(clang, '-Oz', *COMPILE)
    Path('small.cfg').write_text('-Oz')
    for words in (
        [*LAUNCH, 'env', 'LANG=C', 'nice', '-n', '1', clang, '-Oz'],
        [*LAUNCH, shell('wrap', 'exec "$@"'), clang, '-Oz'],
        [*LAUNCH, clang, '--config', './small.cfg'],
        [*LAUNCH, shell('small', f'exec {clang} -Oz "$@"')],
        [shell('limited', 'ulimit -n 24; exec "$@"'), *LAUNCH, clang, '-Oz'],
    ):
        assert made(*words, *COMPILE) == wanted, words


def test_bitcode_and_modules_are_steered(clang):
    Path('m.cppm').write_text(
        f'export module m;\n{programs.SHARED}int f() {{ return mix<3>(9, 1) + mix<3>(8, 2); }}'
    )
    for first, second in (
        (['-std=c++20', '--precompile', 'm.cppm', '-o', 'm.pcm'], ['-std=c++20', 'm.pcm']),
        (['-flto=thin', '-c', 'unit0.cc', '-o', 'thin.o'], ['-x', 'ir', 'thin.o']),
    ):
        driving.execute(clang, '-Oz', *first).succeeded()
        line = [clang, '-Oz', '-c', *second, '-o', 'a.o']
        assert made(*LAUNCH, *line) != made(*line)


@pytest.mark.parametrize(
    ('line', 'words'),
    [
        pytest.param('g++ -Os', 'not clang', marks=driving.needs('g++')),
        ('{} -Oz -fembed-bitcode', 'embed-bitcode'),
        ('{} -O2', 'for size'),
        ('./crashing -Oz', 'Segmentation'),
        ('{} -O0', None),
    ],
)
def test_it_warns_and_with_strict_it_fails(clang, line, words):
    shell('crashing', f'case "$*" in *channel*) kill -SEGV $$;; esac; exec {clang} "$@"')
    command = [*line.format(clang).split(), *COMPILE]
    driving.execute(*LAUNCH, '--strict', *command).refuses(words or 'not optimised', status=1)
    assert not Path('a.o').exists()
    warnings = driving.execute(*LAUNCH, *command).succeeded().err.splitlines()
    assert Path('a.o').exists() and [words in each for each in warnings] == [True] * bool(words)


def test_a_recorded_command_line_is_the_same_however_it_is_run(clang):
    line = [clang, '-Oz', '-frecord-command-line', *COMPILE]
    wanted = made(*LAUNCH, *line)
    assert made(*LAUNCH, '--log=log', *line) == wanted
    assert made('bash', '-c', '"$@" 2> >(cat)', 'bash', *LAUNCH, *line) == wanted
    ours, theirs = os.openpty()
    subprocess.run([*LAUNCH, *line], stderr=theirs, check=True, env=os.environ | {'TERM': 'xterm'})
    os.close(ours), os.close(theirs)
    assert Path('a.o').read_bytes() == wanted


@driving.needs('ccache')
def test_ccache_keeps_its_settings_and_never_a_stale_object(clang, tmp_path):
    wanted, trouble = made(*LAUNCH, clang, '-Oz', *COMPILE), tmp_path / 'trouble'
    prefix = shell(
        'prefix', f'touch ran; [ -e {trouble} ] && case "$*" in *channel*) exit 9;; esac; exec "$@"'
    )
    Path('ccache').mkdir()
    Path('ccache/ccache.conf').write_text(f'prefix_command = {tmp_path / prefix}\n')
    line = [*LAUNCH, shell('clang-cached', f'exec ccache {clang} "$@"'), '-Oz', *COMPILE]
    trouble.touch()
    assert 'heuristic' in driving.execute(*line).succeeded().err and Path('ran').exists()
    trouble.unlink()
    assert made(*line) == wanted
    driving.constant_policy(tmp_path / 'p', 0)
    assert made(*line) == made(*LAUNCH, clang, '-Oz', *COMPILE) != wanted


@pytest.fixture
def held(clang, request):
    """A launch whose compiler has begun, and waits for the file `go`. SIGTERM makes it tidy up.

    The parameter is a word of the command that waits: the compile, or a question to the driver.
    """
    word = getattr(request, 'param', 'channel')
    waiting = 'trap "rm a.tmp; exit 1" TERM; echo $$ >a.tmp; until [ -e go ]; do sleep 0.05; done'
    slow = shell('clang', f'case "$*" in *{word}*) exec 2>&-; {waiting};; esac; exec {clang} "$@"')
    with subprocess.Popen(
        [*LAUNCH, '--strict', slow, '-Oz', *COMPILE], start_new_session=True
    ) as job:
        driving.wait_until(lambda: Path('a.tmp').exists() and Path('a.tmp').read_text(), job)
        yield job
        job.kill()


def test_ctrl_z_stops_the_compiler_too(held):
    both = [psutil.Process(pid) for pid in (held.pid, int(Path('a.tmp').read_text()))]
    held.send_signal(signal.SIGTSTP)
    driving.wait_until(
        lambda: both[0].status() == 'stopped' and both[1].status() in ('stopped', 'disk-sleep')
    )
    Path('go').touch()
    held.send_signal(signal.SIGCONT)
    assert held.wait() == 0 and Path('a.o').exists()


@pytest.mark.parametrize('held', ['channel', '-###'], indirect=True)
def test_an_interrupted_compiler_gets_to_remove_its_temporary_file(held):
    held.terminate()
    assert held.wait() == 143
    driving.wait_until(lambda: not Path('a.tmp').exists())
