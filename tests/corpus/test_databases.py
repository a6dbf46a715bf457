"""Compilers, flags and entries as real databases have them."""

import json
import shutil

import pytest

from compiler_opt.corpus import corpus as corpora
from compiler_opt.llvm import cc1
from tests import driving


@pytest.fixture
def extract(tmp_path):
    (tmp_path / 'a.c').write_text('int f(int x) { return x + 1; }')

    def run(*commands, flags=()):
        entries = [{'file': 'a.c', 'command': command} for command in commands]
        (tmp_path / 'compile_commands.json').write_text(json.dumps(entries))
        return driving.call('extract', '--input', tmp_path, '--output_dir', tmp_path / 'c', *flags)

    return run


def commands(folder):
    return [module.arguments() for module in corpora.load(folder / 'c').modules]


@pytest.mark.parametrize(
    'entries',
    [
        ['cmake -E env --unset=A B=/src ccache clang -Oz -c a.c'],
        ['cmake -E __run_co_compile --tidy=tidy --source=a.c -- clang -Oz -c a.c'],
        ['libtool --tag=CC --mode=compile clang -Oz -c a.c'],
        ['mkdir -p x && cd . && clang -Oz -c a.c > log'],
        ['clang -Oz -c a.c', ': && clang a.o -o a && :', ''],
    ],
)
def test_the_same_compile(extract, tmp_path, entries):
    extract('clang -Oz -c a.c').succeeded()
    expected = commands(tmp_path)
    extract(*entries).succeeded()
    assert commands(tmp_path) == expected


@pytest.mark.parametrize(
    ('flags', 'word'),
    [
        ('--target=thumbv7em-none-eabi -meabi gnu', 'gnu'),
        ('--target=thumbv7em-none-eabi -mthread-model single', 'single'),
        ('-g -fdebug-compilation-dir /src', '-fdebug-compilation-dir=/src'),
        ('--std c99', '-std=c99'),
    ],
)
def test_a_value_stays_with_its_option(extract, tmp_path, flags, word):
    extract(f'clang {flags} -Oz -c a.c').succeeded()
    assert {word, '-Oz'} <= set(commands(tmp_path)[0])


@pytest.mark.parametrize(
    ('compiler', 'target', 'said'),
    [
        (
            '/gone/arm-none-eabi-gcc -mcpu=cortex-m4 -Wa,-a,--noexecstack,-alms=a',
            'thumb',
            '-Wa,-a -Wa,-alms=a',
        ),
        ('/gone/aarch64-linux-gnu-gcc -mabi=lp64', 'aarch64', ''),
        ('/gone/riscv-none-elf-gcc -march=rv32imac -mabi=ilp32', 'riscv32', ''),
        ('/gone/riscv64-unknown-elf-gcc -march=rv32imac -mabi=ilp32', 'riscv32', ''),
        ('/gone/avr-gcc -mmcu=atmega328p', 'avr', ''),
    ],
)
def test_a_cross_compilers_name_gives_its_target(extract, tmp_path, compiler, target, said):
    assert said in extract(f'{compiler} -Oz -c a.c').succeeded().out
    assert cc1.triple(commands(tmp_path)[0]).startswith(target)


def test_an_unknown_compiler_is_never_taken_for_this_machines(extract):
    extract('/gone/emcc -Oz -c a.c').refuses('emcc, whose target is unknown', '--target')


def test_a_compiler_that_is_here_is_asked(extract, tmp_path):
    (tmp_path / 'kit').mkdir()
    (tmp_path / 'kit' / 'board.h').write_text(
        'enum E { A }; _Static_assert(sizeof(enum E) == 1, "");'
    )
    (tmp_path / 'a.c').write_text('#include <board.h>')
    told = f'#include <...> search starts here:\n {tmp_path}/kit\nEnd of search list.\n'
    told += '#define __ARM_SIZEOF_MINIMAL_ENUM 1'
    driving.script(
        tmp_path / 'xc', f'print("arm-none-eabi" if "-dumpmachine" in sys.argv else {told!r})'
    )
    extract('./xc -mcpu=cortex-m4 -Oz -c a.c').succeeded()
    assert cc1.triple(commands(tmp_path)[0]).startswith('thumbv7em')


def test_a_flag_that_names_a_file_is_left_out_by_name(extract, tmp_path):
    (tmp_path / 'order.txt').write_text('v1\n')
    answer = extract('clang -Oz -fbasic-block-sections=list=order.txt -c a.c')
    assert 'name files: -fbasic-block-sections=list=order.txt' in answer.succeeded().err
    (tmp_path / 'order.txt').unlink()
    flags = ['--policy=pretrained', '--data_path', tmp_path / 'c', '--json']
    assert driving.call('evaluate', *flags).json['modules'] == 1


def test_a_sample_profile_goes_with_the_corpus(extract, tmp_path, clang):
    (tmp_path / 'app.prof').write_text('f:100000:1000\n 0: 100000\n')
    answer = extract('clang -O2 -gline-tables-only -fprofile-sample-use=app.prof -c a.c')
    assert 'name files' not in answer.succeeded().err and 'profile' in answer.out
    (tmp_path / 'app.prof').unlink()
    (module,) = corpora.load(shutil.move(tmp_path / 'c', tmp_path / 'moved')).modules
    driving.execute(clang, *module.replay_arguments(), '-o', tmp_path / 'a.o').succeeded()
    assert module.has_profile and b'.text.hot' in (tmp_path / 'a.o').read_bytes()


def test_a_source_that_is_compiled_twice_is_named_and_one_can_be_excluded(extract, tmp_path):
    twins = ('clang -Oz -c a.c -DPIC -o .libs/a.o', 'clang -Oz -c a.c -o a.o')
    assert 'more than once' in extract(*twins).succeeded().err
    answer = extract(*twins, flags=['--exclude=.libs/', '--exclude=typo']).succeeded()
    assert (
        '1 excluded' in answer.out
        and answer.err == 'warning: --exclude typo matches no source or object\n'
    )
    assert 'PIC' not in commands(tmp_path)[0]
    extract(*twins, flags=['--exclude=*.c']).refuses('2 excluded')
