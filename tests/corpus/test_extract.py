"""Capturing what build systems really write."""

import codecs
import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from compiler_opt.corpus import corpus as corpora
from tests import driving, programs


def extract(database, output, *flags):
    return driving.call('extract', '--input', database, '--output_dir', output, *flags)


def measure(corpus):
    return driving.call('evaluate', '--data_path', corpus, '--policy=pretrained', '--json').json


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / 'my prøject $HOME %d'
    return folder, programs.write_project(folder, 2)


def each(change):
    return lambda entries: json.dumps([change(dict(entry)) for entry in entries]).encode()


def with_words(before=(), after=(), end=None):
    return each(lambda e: e | {'arguments': [*before, *e['arguments'][:end], *after]})


def as_command(entry, prefix=''):
    command = prefix + shlex.join(entry.pop('arguments'))
    return entry | {'command': command}


FORMS = {
    'command': each(as_command),
    'cd first': each(
        lambda e: as_command(e, f'cd {shlex.quote(e["directory"])} && ') | {'directory': '/'}
    ),
    'relative directory': each(lambda e: e | {'directory': '.'}),
    'absolute file': each(lambda e: e | {'file': f'{e["directory"]}/{e["file"]}'}),
    'no output': with_words(end=-2),
    'ccache': with_words(['/usr/bin/ccache']),
    'env and sccache': with_words(['env', 'LANG=C', 'sccache']),
    'distcc': with_words(['distcc']),
    'our launcher': with_words(['compiler-opt', 'launch', '--policy', 'p']),
    'dependency files': with_words(after=['-MD', '-MF', 'deps.d', '-MT', 'x', '-save-temps']),
    'thinlto': with_words(after=['-flto=thin']),
    'bom and crlf': lambda es: (
        codecs.BOM_UTF8
        + json.dumps(es, indent=1, ensure_ascii=False).replace('\n', '\r\n').encode()
    ),
    'trailing comma': lambda entries: json.dumps(entries).encode()[:-1] + b',\n]\n',
    'utf-16': lambda entries: json.dumps(entries, ensure_ascii=False).encode('utf-16'),
    'repeated and reversed': lambda entries: json.dumps(entries[::-1] * 2).encode(),
}


@pytest.mark.parametrize(
    ('flags', 'built'),
    [
        ('-Xclang -include-pch -Xclang pre.h.pch -Xclang -include -Xclang pre.h', False),  # CMake
        ('-include-pch pre.h.pch', True),
        ('-include pre.h', True),
    ],
)
def test_a_precompiled_header_that_is_missing_or_unfit(clang, tmp_path, flags, built):
    (tmp_path / 'pre.h').write_text('static int twice(int x) { return 2 * x; }')
    (tmp_path / 'a.c').write_text('int f(int x) { return twice(x); }')
    if built:
        header = tmp_path / 'pre.h'
        driving.execute(
            clang, '-xc-header', '-std=c99', '-c', header, '-o', f'{header}.pch'
        ).succeeded()
    entry = {'file': 'a.c', 'command': f'cc -Oz {flags} -c a.c'}
    (tmp_path / 'compile_commands.json').write_text(json.dumps([entry]))
    extract(tmp_path, tmp_path / 'corpus').succeeded()
    assert measure(tmp_path / 'corpus')['decisions'] == 1


@pytest.mark.parametrize('form', FORMS)
def test_every_form_gives_the_same_corpus_and_leaves_the_build_alone(project, tmp_path, form):
    folder, entries = project
    extract(folder / 'compile_commands.json', tmp_path / 'clean').succeeded()
    (folder / 'compile_commands.json').write_bytes(FORMS[form](entries))
    before = driving.contents(folder)
    extract(folder, tmp_path / 'other').succeeded()
    assert driving.contents(tmp_path / 'other') == driving.contents(tmp_path / 'clean')
    assert driving.contents(folder) == before


def rewrite(project, *more_flags, more_entries=()):
    folder, entries = project
    entries = [entry | {'arguments': [*entry['arguments'], *more_flags]} for entry in entries]
    (folder / 'compile_commands.json').write_text(json.dumps([*entries, *more_entries]))
    return folder


def test_what_is_not_captured_is_counted_by_reason(project, tmp_path):
    (project[0] / 'bad.c').write_text('int broken(')
    others = [
        {'file': 'start.S', 'command': 'cc -c start.S'},
        {'file': 'unit0.o', 'command': 'cc unit0.o -o app'},
        {'file': 'bad.c', 'command': 'cc -Oz -c bad.c'},
    ]
    answer = extract(rewrite(project, more_entries=others), tmp_path / 'c').succeeded()
    assert '2 modules' in answer.out and 'bad.c' in answer.err
    assert '1 assembly, 1 does not compile, 1 not a C or C++ compile' in answer.out


def test_flags_of_gcc_and_bazel_are_dropped_and_listed_once(project, tmp_path):
    flags = ['-fno-canonical-system-headers', '-fconserve-stack', '-Werror', '-Wlogical-op']
    answer = extract(rewrite(project, *flags, '-iquote', '.', '-frandom-seed=a'), tmp_path / 'c')
    assert '2 modules' in answer.out
    assert [answer.out.count(flag) for flag in flags[:2]] == [1, 1]


@pytest.mark.parametrize('level', ['-O0', '-O2'])
def test_the_wrong_level_is_named_with_its_cure(project, tmp_path, level):
    warning = extract(rewrite(project, level), tmp_path / 'c').succeeded().err
    assert level in warning and '--opt_level=Oz' in warning
    assert not extract(project[0], tmp_path / 'c', '--opt_level=Oz').succeeded().err
    assert measure(tmp_path / 'c')['decisions'] > 0


def test_odd_characters_reach_clang_unchanged(project, tmp_path):
    text = "it's $(touch x) 100% `y`; {z}"
    with (project[0] / 'unit0.cc').open('a') as source:
        source.write('int zeros[2] = INIT; const char *text = TEXT;')
    extract(rewrite(project, '-DINIT={0}', f'-DTEXT="{text}"'), tmp_path / 'c').succeeded()
    assert f'TEXT="{text}"' in corpora.load(tmp_path / 'c').modules[0].arguments()
    assert (measure(tmp_path / 'c')['modules'], measure(tmp_path / 'c')['failed']) == (2, 0)


def test_replay_needs_no_sources_and_writes_nothing(project, tmp_path, monkeypatch):
    folder = rewrite(project, '-g', '-gsplit-dwarf', '-MD', '-include', 'stddef.h', '-fstack-usage')
    monkeypatch.chdir(folder)
    before = driving.contents(folder)
    extract(folder, tmp_path / 'c').succeeded()
    expected = measure(tmp_path / 'c')['policy_linked_bytes']
    assert driving.contents(folder) == before
    monkeypatch.chdir(tmp_path)
    shutil.rmtree(folder)
    assert measure((tmp_path / 'c').rename(tmp_path / 'moved'))['policy_linked_bytes'] == expected


BUILDS = {
    'cmake': (
        'CMakeLists.txt',
        'cmake_minimum_required(VERSION 3.16)\nproject(p CXX)\nadd_library(p unit0.cc unit1.cc)\n'
        'target_precompile_headers(p PRIVATE <stddef.h>)\n'
        'target_compile_definitions(p PRIVATE "A=\\"b c\\"")',
        'cmake -S . -B out -DCMAKE_EXPORT_COMPILE_COMMANDS=ON',
    ),
    'meson': (
        'meson.build',
        "project('p', 'cpp')\nlibrary('p', 'unit0.cc', 'unit1.cc')",
        'meson setup out',
    ),
    'bear': (
        'Makefile',
        'all: unit0.o unit1.o\n',
        'bear --output out/compile_commands.json -- make',
    ),
}


@pytest.mark.parametrize('tool', [pytest.param(tool, marks=driving.needs(tool)) for tool in BUILDS])
def test_real_build_systems(tmp_path, tool):
    name, content, command = BUILDS[tool]
    folder = tmp_path / 'the project'
    programs.write_project(folder, 2)
    (folder / name).write_text(content)
    (folder / 'out').mkdir()
    unproxied = {k: v for k, v in os.environ.items() if not k.lower().endswith('_proxy')}
    subprocess.run(command.split(), cwd=folder, check=True, env=unproxied)
    extract(folder / 'out', tmp_path / 'c', '--opt_level=Oz').succeeded()
    figures = measure(tmp_path / 'c')
    assert (figures['modules'], figures['failed']) == (2, 0) and figures['decisions'] > 20


@pytest.mark.parametrize(
    ('content', 'words'),
    [
        ('', 'not valid JSON'),
        ('[{"file": "a.c"', 'not valid JSON'),
        ('{}', 'not a list'),
        ('[]', 'no C or C++ compile'),
        ('[3]', 'entry 1'),
        ('[{"file": "a.c"}]', 'neither'),
        ('[{"file": "a.c", "command": "cc \'a.c"}]', 'unclosed quote'),
        ('[{"file": "a.c", "command": "cc -c a.c"}]', 'no source compiles'),
        pytest.param('[' * 100_000, 'nests deeper', id='deep'),
    ],
)
def test_a_bad_database_loses_no_corpus(own_corpus, tmp_path, content, words):
    (tmp_path / 'db.json').write_text(content)
    before = driving.contents(own_corpus)
    extract(tmp_path / 'db.json', own_corpus).refuses(words)
    assert driving.contents(own_corpus) == before


def test_other_refusals(project, tmp_path):
    folder, _ = project
    extract(tmp_path, tmp_path / 'c').refuses('compile_commands.json does not exist', 'cmake')
    extract(folder, folder).refuses('not a corpus')
    with (tmp_path / 'huge.json').open('wb') as sparse:
        sparse.truncate(2 << 30)
    extract(tmp_path / 'huge.json', tmp_path / 'c').refuses('limit of 1024 MB')
    extract(rewrite(project, '--target=arm64-apple-macos'), tmp_path / 'c').refuses(
        'arm64-apple', 'ELF'
    )


def test_a_corpus_from_llvms_own_extract_ir_trains(clang, tmp_path, no_export):
    beside = [Path(clang).resolve().with_name('llvm-objcopy'), 'llvm-objcopy-22', 'llvm-objcopy']
    if not (objcopy := next(filter(None, map(shutil.which, beside)), None)):
        pytest.skip('needs llvm-objcopy')
    build = tmp_path / 'build'
    entries = programs.write_project(build, 3, ['-Oz', '-Xclang', '-fembed-bitcode=all'])
    for entry in entries:
        subprocess.run([clang, *entry['arguments'][1:]], cwd=build, check=True)
    (build / 'compile_commands.json').write_text(json.dumps(list(map(as_command, entries))))
    flags = [
        f'--input={build}/compile_commands.json',
        '--input_type=json',
        f'--output_dir={tmp_path}/c',
    ]
    tool = Path(sys.executable).with_name('extract_ir')
    driving.execute(tool, *flags, f'--llvm_objcopy_path={objcopy}').succeeded()
    driving.train(tmp_path / 'run', tmp_path / 'c', 'Trainer.num_iterations=1').succeeded()
    status = driving.status(tmp_path / 'run')
    assert (status['validation_modules'], status['failed_compiles']) == (3, 0) and status['steps']


def test_a_database_that_is_cut_inside_a_long_string(tmp_path):
    cut = '[{"file": "a.c", "command": "cc -c a.c' + ' -DK=\\"v\\"' * 500_000
    (tmp_path / 'compile_commands.json').write_text(cut)
    driving.call('extract', '--input', tmp_path, '--output_dir', tmp_path / 'c').refuses(
        'not valid JSON'
    )
