"""The launcher, inside real builds."""

import json
import os
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from compiler_opt.deploy import command
from tests import driving, programs

SCRIPT = Path(sys.executable).with_name('compiler-opt')
COMPILE = ['-Oz', '-c', 'unit0.cc']


@pytest.fixture
def launch(tmp_path, monkeypatch, trained):
    """Runs the launcher in a folder that has a small project."""
    programs.write_project(tmp_path, 2)
    programs.write_main(tmp_path)
    monkeypatch.chdir(tmp_path)
    return lambda *words, policy=trained, **more: driving.spawn(
        'launch', '--policy', policy, *words, **more
    )


def take(name='unit0.o'):
    content = Path(name).read_bytes()
    Path(name).unlink()
    return content


def log():
    return [json.loads(line) for line in take('log').splitlines()]


def test_objects_are_those_that_evaluate_measures(clang, trained, small_corpus, tmp_path):
    flags = ['-Oz', '-ffunction-sections']
    driving.assert_launch_matches_replay(clang, small_corpus, [trained], flags, tmp_path)


def test_objects_are_reproducible_even_with_their_flags_recorded(launch, clang):
    objects = [
        launch(clang, *COMPILE, '-g', '-frecord-command-line').succeeded() and take() for _ in 'ab'
    ]
    assert objects[0] == objects[1]


@pytest.mark.parametrize(
    'line',
    [
        'a.o b.o -o app',
        '-Oz a.o -flto -fno-lto',
        '-Oz -E a.c',
        '-Oz -MM a.c',
        '-c a.c',
        '-Oz -O0 -c a.c',
        '-O0 -flto a.o',
        '--version',
        '-Oz -print-file-name=crt1.o',
        '-Oz -fsyntax-only a.c',
        '-Oz -c start.S',
        '-Oz -x c++-header a.h -o a.pch',
        '-Oz -x c -c -',
        '-Oz -x c -c /dev/null',
        '-Oz -c conftest.c',
        '-Oz -c /b/CMakeFiles/CMakeScratch/TryCompile-x/src.c',
        '-Oz CMakeCCompilerId.c',
        '-Oz /b/meson-private/tmp1/testfile.c',
        '-cc1 -Oz a.c',
    ],
)
def test_what_passes_through(tmp_path, line):
    echo = driving.script(tmp_path / 'clang', 'print(*sys.argv[1:], sys.stdin.read()); sys.exit(7)')
    answer = driving.spawn('launch', '--policy=never-read', echo, *line.split(), input='in')
    assert answer == driving.Answer(7, f'{line} in\n', '')


@pytest.mark.parametrize(
    'line', ['-Oz -c a.c -o -E', '-O2 a.c b.cc', '-Os -x c++ a.txt', '-flto=thin a.o']
)
def test_what_does_not_pass_through(line):
    assert command.code_of(line.split())


@pytest.mark.parametrize('name', ['clang++', 'clang++-22', 'x86_64-linux-gnu-clang++', 'c++', 'cc'])
def test_clang_gets_the_policy_under_any_of_its_names(launch, clang, tmp_path, name):
    (tmp_path / name).symlink_to(clang)
    launch('--log=log', tmp_path / name, *COMPILE).succeeded()
    assert log()[0]['differing_decisions'] > 0


@driving.needs('g++')
def test_other_compilers_pass_through(launch):
    assert 'not clang' in launch('--log=log', 'g++', '-Os', '-c', 'unit0.cc').succeeded().err
    assert b'GCC' in take() and not Path('log').exists()


@pytest.mark.parametrize(
    ('extra', 'flags'),
    [
        ('int w() { int unused; return 0; }', '-Wall -MD -MF a.d'),
        ('int w() { int unused; return 0; }', '-Wall -Werror -MD -MF a.d'),
        ('', '-Werror -MD -MF a.d'),
        ('int broken(', '-MD -MF a.d'),
    ],
)
def test_diagnostics_dependencies_and_status_are_the_compilers_own(launch, clang, extra, flags):
    Path('unit0.cc').write_text(programs.source(0) + extra)
    words = [clang, *COMPILE, *flags.split()]
    assert (launch(*words), take('a.d')) == (driving.execute(*words), take('a.d'))


def test_response_files_several_sources_and_the_log(launch, clang):
    launch('--log=log', clang, *COMPILE).succeeded()
    alone, (first,) = take(), log()
    Path('flags').write_text('-Oz -c\r\n"unit1.cc" @more')
    Path('more').write_text('unit0.cc')
    launch('--log=log', clang, '@flags').succeeded()
    (both,) = log()
    assert take() == alone and Path('unit1.o').exists()
    assert 0 < first['differing_decisions'] < first['decisions'] < both['decisions']


def test_output_on_stdout(launch, clang):
    launch(clang, '-Oz', '-S', 'unit0.cc').succeeded()
    assert launch(clang, '-Oz', '-S', 'unit0.cc', '-o', '-').out == take('unit0.s').decode()


@pytest.mark.parametrize(
    ('fault', 'flags', 'words'),
    [
        ('print("junk", file=sys.stderr); os.kill(os.getpid(), 11)', [], 'crashed'),
        ('time.sleep(999)', ['--compilation_timeout=1'], 'timed out'),
    ],
)
def test_a_crash_or_hang_falls_back_with_one_warning(launch, clang, tmp_path, fault, flags, words):
    faulty = driving.faulty_clang(tmp_path, clang, '"channel" in line and "unit0" in line', fault)
    answer = launch(*flags, '--log=log', faulty, *COMPILE).succeeded()
    (warning,) = answer.err.splitlines()
    assert "LLVM's heuristic" in warning and words in warning and words in log()[0]['fallback']
    assert take() == (driving.execute(clang, *COMPILE) and take())


def test_bad_use(launch, clang):
    launch(clang, *COMPILE, policy='typo').refuses('typo', 'does not exist')
    launch('--policy=pretrained', clang, *COMPILE).refuses('two policies')
    launch('no-such-cc', *COMPILE).refuses('no-such-cc')
    launch().refuses('compiler')


def test_it_never_imports_tensorflow(launch, clang):
    profiled = {'PYTHONPROFILEIMPORTTIME': '1'}
    imports = launch(clang, *COMPILE, env=profiled).succeeded().err
    assert ' numpy\n' in imports and 'tensorflow' not in imports and ' gin\n' not in imports


def run_app():
    return driving.execute('./app').succeeded().out


def linking(clang):
    return [clang, '-fwrapv', '-fuse-ld=lld', '-o', 'app']


def test_inlining_and_eviction_together(launch, clang, allocators):
    build = [*linking(clang), '-O2', 'main.cc', 'unit0.cc']
    driving.execute(*build).succeeded()
    expected = run_app()
    assert (
        not launch('--policy', allocators / 'regalloc_eviction', '--log=log', *build)
        .succeeded()
        .err
    )
    assert {(e['problem'], e['decisions'] > 0) for e in log()} == {
        ('inlining', True),
        ('regalloc_eviction', True),
    }
    assert run_app() == expected


@pytest.mark.parametrize('kind', ['thin', 'full'])
def test_lto_at_link_time_and_its_cache(launch, clang, tmp_path, kind):
    driving.execute(
        clang, '-Oz', '-fwrapv', f'-flto={kind}', '-c', 'main.cc', 'unit0.cc'
    ).succeeded()
    link = [*linking(clang), f'-flto={kind}', 'main.o', 'unit0.o', '-Wl,--thinlto-cache-dir=cache']
    driving.link_bitcode(*link)
    expected, built = run_app(), []
    for action in (0, 1, 0):
        answer = launch('--log=log', *link, policy=driving.constant_policy(tmp_path / 'p', action))
        assert not answer.succeeded().err and run_app() == expected
        built.append((take('app'), log()[0]['decisions']))
    assert built[0][0] == built[2][0] != built[1][0] and built[0][1] and built[1][1]
    assert (built[2][1] == 0) == (kind == 'thin')  # The cache still works.


@driving.needs('ccache')
@pytest.mark.parametrize('place', ['after', 'before', 'masquerade', 'depend', 'prefix'])
def test_ccache_serves_no_object_of_an_earlier_policy(launch, clang, tmp_path, monkeypatch, place):
    monkeypatch.setenv('CCACHE_DIR', str(tmp_path / 'ccache'))
    ours = [SCRIPT, 'launch', '--policy', tmp_path / 'p', f'--log={tmp_path}/log']
    words = {'after': [*ours, 'ccache', clang], 'before': ['ccache', *ours, clang]}.get(place)
    if place == 'depend':
        monkeypatch.setenv('CCACHE_DEPEND', '1')
        words = [
            'ccache',
            driving.script(
                tmp_path / 'clang',
                f'os.execv({str(SCRIPT)!r}, {[*map(str, ours), clang]!r} + sys.argv[1:])',
            ),
            '-MD',
        ]
    if place == 'prefix':
        monkeypatch.setenv(
            'CCACHE_PREFIX',
            str(
                driving.script(
                    tmp_path / 'prefix',
                    f'os.execv({str(SCRIPT)!r}, {[*map(str, ours)]!r} + sys.argv[1:])',
                )
            ),
        )
        words = ['ccache', clang]
    if place == 'masquerade':
        (tmp_path / Path(clang).name).symlink_to(shutil.which('ccache'))
        monkeypatch.setenv('PATH', f'{tmp_path}:{Path(clang).parent}:{os.environ["PATH"]}')
        words = [*ours, Path(clang).name]
    objects = []
    for action in (0, 1, 1):
        driving.constant_policy(tmp_path / 'p', action)
        driving.execute(*words, *COMPILE).succeeded()
        objects.append(take())
    assert objects[0] != objects[1] == objects[2]
    assert len(log()) == (2 if place in ('after', 'masquerade') else 3)


BUILDS = {
    'make': ('Makefile', 'app: main.o unit0.o\n\t$(CXX) $^ -o $@\n', ['make -j3']),
    'cmake': (
        'CMakeLists.txt',
        'cmake_minimum_required(VERSION 3.16)\nproject(p CXX)\n'
        'add_executable(app main.cc unit0.cc)',
        ['cmake -S . -B .', 'cmake --build . -j3'],
    ),
    'meson': (
        'meson.build',
        "project('p', 'cpp')\nexecutable('app', 'main.cc', 'unit0.cc')",
        ['meson setup out --buildtype=plain', 'ninja -C out', 'cp out/app app'],
    ),
}


@pytest.mark.parametrize('tool', [pytest.param(tool, marks=driving.needs(tool)) for tool in BUILDS])
def test_real_builds(launch, clang, trained, tmp_path, monkeypatch, tool):
    name, content, steps = BUILDS[tool]
    Path(name).write_text(content)
    driving.execute(*linking(clang), 'main.cc', 'unit0.cc').succeeded()
    expected, _ = run_app(), take('app')
    ours = [str(SCRIPT), 'launch', f'--policy={trained}', f'--log={tmp_path}/log']
    monkeypatch.setenv('CXXFLAGS', '-Oz -fwrapv -Werror')
    monkeypatch.setenv('CXX', clang if tool == 'cmake' else shlex.join([*ours, clang]))
    monkeypatch.setenv('CMAKE_CXX_COMPILER_LAUNCHER', ';'.join(ours))
    for step in steps:
        driving.execute(*step.split()).succeeded()
    assert run_app() == expected
    assert sorted(Path(entry['input']).name for entry in log()) == ['main.cc', 'unit0.cc']
