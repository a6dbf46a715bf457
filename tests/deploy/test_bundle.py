"""A bundle in real builds, which have no Python."""

import dataclasses
import json
import os
import re
import shutil
import socket
from pathlib import Path

import pytest

from compiler_opt.llvm import elf
from tests import driving, programs
from tests.plugin import policies

FILES = {
    'CMakeLists.txt': 'cmake_minimum_required(VERSION 3.16)\nproject(p CXX)\n'
    'add_executable(app main.cc unit0.cc)\n',
    'meson.build': "project('p', 'cpp')\nexecutable('app', 'main.cc', 'unit0.cc')\n",
    'Makefile': 'app: main.o unit0.o\n\t$(CXX) $(LDFLAGS) $^ -o $@\n-include *.d\n',
}


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    programs.write_project(tmp_path, 1)
    programs.write_main(tmp_path)
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)


def bundle(policy, folder='b'):
    saved = policy if isinstance(policy, str) else policies.saved(policy, Path('policy'))
    return driving.call('bundle', '--policy', saved, '--output_dir', folder)


def stored(path):
    return elf.Elf(Path(path).read_bytes()).stored_bytes


@pytest.mark.parametrize(
    'tool', [pytest.param(t, marks=driving.needs(t)) for t in ('cmake', 'meson', 'make')]
)
def test_a_build_follows_the_policy_when_it_changes(clang, tmp_path, monkeypatch, tool):
    flags = (
        {}
        if tool == 'cmake'
        else {'CXXFLAGS': f'@{tmp_path}/b/compile.rsp', 'LDFLAGS': f'@{tmp_path}/b/link.rsp'}
    )
    monkeypatch.setenv('CXX', clang)
    monkeypatch.setenv('CXXFLAGS', f'-Oz -fwrapv -Werror -MD {flags.get("CXXFLAGS", "")}')
    monkeypatch.setenv('LDFLAGS', flags.get('LDFLAGS', ''))
    setup, step, app = {
        'cmake': (
            f'cmake -B o -GNinja -DCMAKE_PROJECT_INCLUDE={tmp_path}/b/policy.cmake',
            'ninja -C o',
            'o/app',
        ),
        'meson': ('meson setup o --buildtype=plain', 'ninja -C o', 'o/app'),
        'make': ('true', 'make', './app'),
    }[tool]
    bundle(policies.echo()).succeeded()
    driving.execute(*setup.split()).succeeded()
    built = []
    for policy in (policies.echo(), policies.inlining_all(), policies.inlining_all()):
        bundle(policy).succeeded()
        driving.execute(*step.split()).succeeded()
        built.append((stored(app), os.stat(app).st_mtime_ns, driving.execute(app).succeeded().out))
    assert built[0][0] != built[1][0] and built[1] == built[2] and built[0][2] == built[1][2]
    assert len(list(Path('b').glob('policy-*'))) == 3


@pytest.mark.parametrize('lto', ['-fno-lto', '-flto=thin', '-flto=full'])
def test_moved_and_without_python_it_builds_what_evaluate_measured(clang, tmp_path, lto):
    flags, sources = (
        ['-Oz', '-fwrapv', '-ffunction-sections', '-fdata-sections', lto],
        ['main.cc', 'unit0.cc'],
    )
    driving.linked_corpus(tmp_path, clang, sources, lto)
    plain, link = (
        stored('app'),
        [clang, *flags, '-Wl,--gc-sections,--icf=all', 'main.o', 'unit0.o', '-o', 'app'],
    )
    policy = policies.linear(-1, is_pass=0.5, pass_block_placement=2, callee_is_link_once=3)
    bundle(dataclasses.replace(policy, limits_imports=True)).succeeded()
    figures = driving.call('evaluate', '--data_path=c', '--policy=policy', '--json').json

    moved, tools = Path('b').rename('my "own" $place'), tmp_path / 'tools'
    tools.mkdir()
    for name in ('sed', 'cat', 'dirname'):
        (tools / name).symlink_to(shutil.which(name))
    for words in (
        [moved / 'relocate.sh'],
        [clang, *flags, f'@{moved}/compile.rsp', '-c', *sources],
        [*link, f'@{moved}/link.rsp'],
    ):
        assert driving.execute(*words, env={'PATH': str(tools)}) == driving.Answer(0, '', '')
    assert (
        figures['baseline_linked_bytes'] == plain != stored('app') == figures['policy_linked_bytes']
    )


@driving.needs('ccache')
def test_no_cache_serves_another_policys_object(clang, tmp_path, monkeypatch):
    monkeypatch.setenv('CCACHE_DIR', str(tmp_path / 'ccache'))
    driving.execute(clang, '-Oz', '-flto=thin', '-c', 'main.cc', 'unit0.cc').succeeded()
    link = ['-flto=thin', '@b/link.rsp', '-Wl,--thinlto-cache-dir=cache', 'main.o', 'unit0.o']
    made = []
    for policy in (policies.echo(), policies.inlining_all(), policies.echo()):
        bundle(policy).succeeded()
        driving.execute(
            'ccache', clang, '-Oz', '@b/compile.rsp', '-c', 'unit0.cc', '-o', 'c.o'
        ).succeeded()
        driving.link_bitcode(clang, *link)
        made.append([Path(name).read_bytes() for name in ('c.o', 'a.out')])
    assert made[0] == made[2] and made[0][0] != made[1][0] and made[0][1] != made[1][1]
    assert '_cache_hit\t1' in driving.execute('ccache', '--print-stats').out


@driving.needs('sccache')
def test_nor_does_sccache(clang, tmp_path, monkeypatch, request):
    with socket.create_server(('127.0.0.1', 0)) as free:
        monkeypatch.setenv('SCCACHE_SERVER_PORT', str(free.getsockname()[1]))
    monkeypatch.setenv('SCCACHE_DIR', str(tmp_path / 'sccache'))
    driving.execute('sccache', '--start-server').succeeded()
    request.addfinalizer(lambda: driving.execute('sccache', '--stop-server'))
    made = []
    for policy in (policies.echo(), policies.inlining_all(), policies.echo()):
        bundle(policy).succeeded()
        for flag in ('@b/compile.rsp', f'-fpass-plugin={next(tmp_path.glob("b/*.so"))}'):
            driving.execute('sccache', clang, '-Oz', flag, '-c', 'unit0.cc').succeeded()
            made.append(Path('unit0.o').read_bytes())
    assert made[0] == made[1] == made[4] == made[5] != made[2] == made[3]
    assert re.search(r'Cache hits +[1-9]', driving.execute('sccache', '--show-stats').out)


def test_launch_makes_the_bundles_object(clang):
    bundle('pretrained-size').succeeded()
    note = json.loads(Path('b/bundle.json').read_text())
    assert 'lua-m4' in note['trained_on'] and str(note['llvm_major']) in note['compiler']
    driving.execute(clang, '-Oz', '@b/compile.rsp', '-c', 'unit0.cc', '-o', 'b.o').succeeded()
    flags = ['--policy=pretrained-size', '--strict', '--log=log']
    assert driving.spawn('launch', *flags, clang, '-Oz', '-c', 'unit0.cc').succeeded().err == ''
    assert Path('unit0.o').read_bytes() == Path('b.o').read_bytes()
    assert json.loads(Path('log').read_text())['differing_decisions'] > 0


def test_bad_use():
    bundle('pretrained').refuses('channel', 'pretrained-size')
    Path('link.rsp').write_text('mine')
    bundle('pretrained-size', '.').refuses('link.rsp', 'no bundle')
    assert Path('link.rsp').read_text() == 'mine'
    driving.call('export', '--policy=pretrained-size', '--output_dir=e').refuses('bundle')


@driving.needs('cmake', 'ninja')
def test_an_exported_library_does_not_name_the_bundles_target(tmp_path, clang):
    driving.call(
        'bundle', '--policy=pretrained-size', f'--output_dir={tmp_path}/policy'
    ).succeeded()
    (tmp_path / 'one.c').write_text('int one(void) { return 1; }')
    (tmp_path / 'CMakeLists.txt').write_text(
        'cmake_minimum_required(VERSION 3.20)\nproject(one C)\ninclude(policy/policy.cmake)\n'
        'add_library(one STATIC one.c)\ntarget_link_libraries(one PRIVATE compiler_opt::policy m)\n'
        'install(TARGETS one EXPORT one)\ninstall(EXPORT one DESTINATION lib)\n'
    )
    settings = '-DCOMPILER_OPT_BY_TARGET=ON', f'-DCMAKE_C_COMPILER={clang}', '-GNinja'
    driving.execute('cmake', '-Bbuild', *settings, cwd=tmp_path).succeeded()
    (exported,) = (
        each.read_text() for each in tmp_path.glob('build/CMakeFiles/Export/**/one.cmake')
    )
    assert 'LINK_ONLY:m' in exported and 'compiler_opt' not in exported
    assert '-fpass-plugin' in (tmp_path / 'build/build.ninja').read_text()
