"""A corpus that holds its program's link measures what real builds make."""

import dataclasses
import json
import shlex
import shutil
import tarfile
from pathlib import Path

import pytest

from compiler_opt.corpus import corpus as corpora
from compiler_opt.llvm import elf, memory, toolchain
from compiler_opt.policy import files
from tests import driving, programs

PRUNED = '-Wl,--gc-sections -Wl,--icf=all'
FLAGS = '-Oz -ffunction-sections -fdata-sections'
CMAKE = """
cmake_minimum_required(VERSION 3.16)
project(p CXX)
add_library(parts STATIC unit0.cc unit1.cc)
add_executable(app main.cc)
target_link_libraries(app parts)
add_library(other SHARED unit2.cc)
"""
MESON = """
project('p', 'cpp', default_options: ['buildtype=plain', 'b_lundef=false'])
parts = static_library('parts', 'unit1.cc')
shared_library('app', 'unit0.cc', link_whole: parts, version: '1.2.3')
shared_library('other', 'unit2.cc')
"""
SCRIPT = """
MEMORY { FLASH : ORIGIN = 0x8000000, LENGTH = 64K  RAM : ORIGIN = 0x20000000, LENGTH = 8K }
ENTRY(reset)
SECTIONS { .text : { *start.o(.text*) *(.text*) } > FLASH  .bss : { *(.bss*) } > RAM
  /DISCARD/ : { *(.ARM.exidx*) } }
"""
START = """
int seen[100]; void sink(int x) { seen[x & 63]++; } int entry_0_0(int, int);
extern "C" void reset() { for (;;) entry_0_0(seen[0], seen[1]); }
"""


@pytest.fixture
def source(tmp_path):
    folder = tmp_path / 'my source'
    programs.write_project(folder, 3)
    programs.write_main(folder)
    for name, text in {
        'CMakeLists.txt': CMAKE,
        'meson.build': MESON,
        'map.ld': SCRIPT,
        'start.cc': START,
    }.items():
        (folder / name).write_text(text)
    return folder


def build(tool, source, folder, compiler, link_flags):
    """Returns the program, and the flags that name it to `extract`."""
    flags = ' '.join([FLAGS, *(word for word in link_flags.split() if word.startswith('-flto'))])
    link_flags += f' --ld-path={toolchain.find().linker()}'
    if tool == 'firmware':
        folder.mkdir()
        cxx = [*compiler, '--target=thumbv7em-none-eabi', '-mcpu=cortex-m4', '-fno-exceptions']
        entries = []
        for name in ('start', 'unit0'):
            words = [*cxx, *flags.split(), '-c', f'{source}/{name}.cc']
            driving.execute(*words, cwd=folder).succeeded()
            entries.append({'file': words[-1], 'arguments': words})
        (folder / 'compile_commands.json').write_text(json.dumps(entries))
        link = [
            *cxx,
            '-nostdlib',
            '-T',
            f'{source}/map.ld',
            *link_flags.split(),
            '-Wl,-Map=app.map',
        ]
        link += ['start.o', 'unit0.o', '-o', 'app']
        driving.execute(*link, cwd=folder).succeeded()
        return folder / 'app', ['--link', shlex.join(link)]
    env = {'CXXFLAGS': flags, 'LDFLAGS': link_flags, 'CXX': shlex.join(compiler)}
    tools = Path(toolchain.find().clang).resolve().parent  # Another LLVM's cannot index bitcode.
    env['AR'] = str(tools / 'llvm-ar')
    if tool == 'meson':
        driving.execute('meson', 'setup', folder, source, env=env).succeeded()
        driving.execute('ninja', '-C', folder).succeeded()
        return folder / 'libapp.so', ['--target=app']
    env |= {
        f'CMAKE_CXX_{step}_LAUNCHER': ';'.join(compiler[:-1]) for step in ('COMPILER', 'LINKER')
    }
    env['CXX'] = compiler[-1]
    flags = ['-G', tool, '-DCMAKE_EXPORT_COMPILE_COMMANDS=ON']
    flags += [f'-DCMAKE_{name.upper()}={tools}/llvm-{name}' for name in ('ar', 'ranlib')]
    driving.execute('cmake', '-S', source, '-B', folder, *flags, env=env).succeeded()
    driving.execute('cmake', '--build', folder).succeeded()
    return folder / 'app', ['--target=app']


def extract(folder, *flags):
    return driving.call(
        'extract', '--input', folder / 'plain', '--output_dir', folder / 'c', *flags
    )


def evaluate(folder, policy='pretrained', *flags):
    return driving.call('evaluate', '--data_path', folder / 'c', '--policy', policy, *flags)


@driving.needs('cmake', 'ninja', 'meson', 'make')
@pytest.mark.parametrize(
    ('tool', 'link_flags'),
    [('Unix Makefiles', PRUNED)]
    + [
        (tool, flags)
        for tool in ('Ninja', 'meson', 'firmware')
        for flags in ('', PRUNED, f'{PRUNED} -flto=thin', '-flto')
    ],
)
def test_both_figures_are_those_of_real_builds(clang, source, tmp_path, tool, link_flags):
    policy = driving.constant_policy(tmp_path / 'always', 1)
    files.save(dataclasses.replace(files.load(policy), is_fitted=True), policy)  # For firmware.
    launcher = [*driving.COMMAND, 'launch', f'--policy={policy}']
    plain, flags = build(tool, source, tmp_path / 'plain', [clang], link_flags)
    steered, _ = build(tool, source, tmp_path / 'steered', [*launcher, clang], link_flags)
    size = memory.image_bytes if tool == 'firmware' else lambda file: file.stored_bytes
    expected = [size(elf.Elf(path.read_bytes())) for path in (plain, steered)]
    before = driving.contents(plain.parent)
    assert extract(tmp_path, *flags).succeeded().err == ''
    assert driving.contents(plain.parent) == before
    assert 'unit2.cc.o' not in [module.name for module in corpora.load(tmp_path / 'c').modules]
    for folder in (source, plain.parent):
        shutil.rmtree(folder)
    answer = evaluate(tmp_path, policy, '--json')
    figures = json.loads(answer.out)
    assert answer.status == bool(figures['violations'])
    assert [figures['baseline_linked_bytes'], figures['policy_linked_bytes']] == expected
    assert expected[0] != expected[1] and figures['link'] == 'real' and figures['functions']
    assert 'does not ask the channel' in answer.err if link_flags == '-flto' else not answer.err
    assert 'lto' in link_flags or any('(int, int)' in each['name'] for each in figures['functions'])
    assert tool != 'firmware' or figures['policy_ram_bytes'] == 400


@driving.needs('cmake', 'ninja', 'g++')
def test_a_gcc_build_and_what_can_go_wrong(source, tmp_path):
    build_folder = tmp_path / 'plain'
    flags = ['-GNinja', '-DCMAKE_EXPORT_COMPILE_COMMANDS=ON', '-DCMAKE_CXX_COMPILER=g++']
    driving.execute(
        'cmake', '-S', source, '-B', build_folder, *flags, env={'CXXFLAGS': '-Os'}
    ).succeeded()
    extract(tmp_path, '--target=app').refuses('build it first')
    driving.execute('ninja', '-C', build_folder).succeeded()
    extract(tmp_path, '--target=ap').refuses('give one of app, other')
    extract(tmp_path, '--link=make').refuses('no step that links')
    assert 'give --target with one of app, other' in extract(tmp_path).succeeded().err
    assert 'stand-in link' in evaluate(tmp_path).succeeded().out
    assert '2 not in the link' in extract(tmp_path, '--target=app').succeeded().out
    answer = evaluate(tmp_path).succeeded()
    assert 'the file that gcc built' in answer.out and '(real link)\n  RAM bytes' in answer.out
    with tarfile.open(tmp_path / 'c' / 'link.tar', 'w') as archive:
        archive.addfile(tarfile.TarInfo('link/../../outside'))
    evaluate(tmp_path).refuses('not a whole link', 'outside')
    driving.execute('cmake', build_folder, '-DCMAKE_CXX_FLAGS=-Os -flto').succeeded()
    driving.execute('ninja', '-C', build_folder, 'app').succeeded()
    extract(tmp_path, '--target=app').refuses("gcc's LTO")
    evaluate(tmp_path).refuses('not a whole link')


NAMED_TARGETS = """
cmake_minimum_required(VERSION 3.20)
project(p CXX)
add_library(drivers OBJECT unit0.cc)
add_executable(my.lamp_2 main.cc)
target_link_libraries(my.lamp_2 drivers)
set_target_properties(my.lamp_2 PROPERTIES OUTPUT_NAME light SUFFIX .elf)
add_custom_command(TARGET my.lamp_2 PRE_LINK COMMAND sort -o sorted ${CMAKE_SOURCE_DIR}/main.cc)
"""


@driving.needs('cmake', 'ninja', 'make')
@pytest.mark.parametrize('way', ['Ninja', 'Unix Makefiles', 'file API'])
def test_cmake_names_the_target_and_the_only_one_needs_no_name(clang, source, tmp_path, way):
    (source / 'CMakeLists.txt').write_text(NAMED_TARGETS)
    folder = tmp_path / 'plain'
    if way == 'file API':
        (folder / '.cmake/api/v1/query').mkdir(parents=True)
        (folder / '.cmake/api/v1/query/codemodel-v2').touch()
    flags = ['-G', way.replace('file API', 'Ninja'), '-DCMAKE_EXPORT_COMPILE_COMMANDS=ON']
    env = {'CXX': clang, 'CXXFLAGS': '-Oz'}
    driving.execute('cmake', '-S', source, '-B', folder, *flags, env=env).succeeded()
    assert 'a stand-in is measured' in extract(tmp_path).succeeded().err  # It is not built yet.
    driving.execute('cmake', '--build', folder).succeeded()
    for flags in ([], ['--target=my.lamp_2']):
        assert 'the link of light.elf' in extract(tmp_path, *flags).succeeded().out
    extract(tmp_path, '--stand_in').succeeded()
    assert corpora.load(tmp_path / 'c').link is None
