"""The captured link is the build's link, whatever its inputs."""

import shutil

import pytest

from compiler_opt.corpus import corpus as corpora
from compiler_opt.llvm import plugin
from compiler_opt.policy import packed
from tests import boards, driving
from tests.boards import MEMORY, layout, tool
from tests.plugin import policies


@pytest.fixture
def board(tmp_path, clang):
    return boards.Board(tmp_path, clang)


def library(name, mode, member):
    def prepare(board):
        board.run(f'{tool("llvm-ar")} {mode} {name} {member.format(board.folder)}').succeeded()
        return f'start.o {name}'

    return prepare


def script(text, **others):
    def prepare(board):
        board.write({'board.ld': text.replace('HERE', str(board.folder))} | others)
        return f'start.o work.o -L{board.folder}/more'

    return prepare


def absolute_object(board):
    board.write({'board.ld': MEMORY + layout(vectors=f'{board.folder}/start.o(.vectors)')})
    return f'{board.folder}/start.o sub/../work.o'


def embedded(path):
    def prepare(board):
        name = path.format(board.folder)
        symbol = ''.join(each if each.isalnum() else '_' for each in f'_binary_{name}_start')
        used = f'extern char {symbol}[]; void *const f [[gnu::section(".vectors")]] = {symbol};'
        board.write({'font.bin': 'ASSERT(' * 9, 'start.c': boards.START + used})
        board.compile()
        return f'start.o work.o -Wl,-b,binary,{name},-b,elf'

    return prepare


def fat(board):
    board.compile('-flto -ffat-lto-objects')
    return 'start.o work.o'


def searched_library(board):
    board.run(f'{tool("llvm-ar")} rc sub/libwork.a work.o').succeeded()
    board.write({'board.ld': f'SEARCH_DIR({board.folder}/sub) GROUP(-lwork)' + MEMORY + layout()})
    return 'start.o'


KINDS = {
    'a library with another suffix': library('drivers.lib', 'rc', 'work.o'),
    'a thin library': library('libwork.a', 'rcT', 'work.o'),
    'a thin library with absolute paths': library('libwork.a', 'rcT', '{}/work.o'),
    'a library that the script finds': searched_library,
    'a script that names an object': script(MEMORY + layout(vectors='start.o(.vectors)')),
    'an object by its absolute path': absolute_object,
    'an include': script('INCLUDE memory.ld\n' + layout(), **{'memory.ld': MEMORY}),
    'an absolute include': script('INCLUDE "HERE/m.ld"\n' + layout(), **{'m.ld': MEMORY}),
    'an include found by -L': script('INCLUDE m.ld\n' + layout(), **{'more/m.ld': MEMORY}),
    'an embedded file': embedded('font.bin'),
    'an embedded file by its absolute path': embedded('{}/font.bin'),
    'fat objects in a native link': fat,
}


@pytest.mark.parametrize('kind', KINDS)
def test_the_corpus_alone_gives_the_builds_image_and_takes_the_policy(board, kind, tmp_path):
    (board.folder / 'sub').mkdir()
    board.compile()
    board.link(KINDS[kind](board)).succeeded()
    built, before = boards.image(board.folder / 'app.elf'), driving.contents(board.folder)
    assert board.extract().succeeded().err == '' and driving.contents(board.folder) == before
    shutil.rmtree(board.folder)
    images = []
    for name, policy in (('echo', policies.echo().echo()), ('all', policies.inlining_all())):
        output = tmp_path / f'{name}.elf'
        saved = policies.saved(policy, tmp_path / name)
        figures = board.evaluate(saved, f'--output_file={output}', '--json').json
        assert figures['baseline_linked_bytes'] == figures['built_bytes'] == len(built)
        images.append(boards.image(output))
        assert figures['policy_linked_bytes'] == len(images[-1])
    assert images[0] == built != images[1]


def test_an_import_library_is_kept_and_none_is_written(board):
    board.compiler = board.compiler.replace('thumbv7em', 'thumbv8m.main').replace('-m4', '-m33')
    board.driver = board.driver.replace('thumbv7em', 'thumbv8m.main').replace('-m4', '-m33')
    board.write({'entry.c': '__attribute__((cmse_nonsecure_entry)) int enter(int x) { return x; }'})
    board.write({'board.ld': MEMORY + layout('.gnu.sgstubs 0x8001000 : { *(.gnu.sgstubs*) }')})
    board.compile('-mcmse')
    inputs = 'start.o work.o entry.o -Wl,--cmse-implib,--out-implib='
    board.link(f'{inputs}old.lib').succeeded()
    board.link(f'{inputs}new.lib,--in-implib=old.lib').succeeded()
    board.write({'new.lib': 'mine'})
    board.extract().succeeded()
    assert (board.folder / 'new.lib').read_text() == 'mine'
    shutil.rmtree(board.folder)
    figures = board.evaluate('pretrained-size', '--json').json
    assert figures['baseline_linked_bytes'] == figures['built_bytes']


def test_a_shared_library_with_no_soname_keeps_its_absolute_path(tmp_path, clang):
    (tmp_path / 'lib.c').write_text('int seven(void) { return 7; }')
    (tmp_path / 'main.c').write_text('int seven(void); int main(void) { return seven(); }')
    driving.execute(
        clang, '-shared', '-fPIC', 'lib.c', '-o', 'libseven.so', cwd=tmp_path
    ).succeeded()
    corpus = driving.linked_corpus(tmp_path, clang, ['main.c'], link=[f'{tmp_path}/libseven.so'])
    flags = '--policy=pretrained-size', f'--output_file={tmp_path / "out"}'
    driving.call('evaluate', f'--data_path={corpus}', *flags).succeeded()
    assert driving.execute(tmp_path / 'out').status == 7


def test_a_source_in_a_partial_link_is_named(board):
    board.compile()
    board.run(f'{tool("ld.lld")} -r work.o -o part.o').succeeded()
    board.link('start.o part.o').succeeded()
    answer = board.extract().succeeded()
    assert '1 in a partial link' in answer.out and 'work.c stay as they were built' in answer.err


def test_reports_of_the_link_are_not_written_again(board):
    board.compile('-flto')
    reports = (
        f'-fsave-optimization-record -foptimization-record-file={board.folder}/remarks -save-stats'
    )
    board.link(
        f'-flto {reports} -Wl,-Map={board.folder}/map,--time-trace start.o work.o'
    ).succeeded()
    board.write(
        {
            p.name: 'mine'
            for p in board.folder.iterdir()
            if p.suffix not in ('.c', '.o', '.ld', '.json')
        }
    )
    before = driving.contents(board.folder)
    board.extract().succeeded()
    board.evaluate().succeeded()
    assert driving.contents(board.folder) == before


def test_partitions_and_a_plugin_that_cannot_be_kept_are_named(board, clang):
    board.compile('-flto')
    loader = plugin.place(clang, board.folder / 'mangler', packed.pack(None))
    board.link(
        f'-flto start.o work.o -Wl,--lto-partitions=2,--load-pass-plugin={loader}'
    ).succeeded()
    warnings = board.extract().succeeded().err
    assert 'lto-partitions=2' in warnings and 'mangler.so' in warnings


def test_a_stripped_file_is_measured_by_its_segments(board):
    board.compile()
    board.link().succeeded()
    size = len(boards.image(board.folder / 'app.elf'))
    board.run(f'{tool("llvm-objcopy")} --strip-sections app.elf').succeeded()
    board.extract().succeeded()
    assert corpora.load(board.corpus).link.built_bytes == size


def test_no_error_says_to_build_what_is_built(board):
    board.compile()
    board.link('start.c work.c').succeeded()
    answers = [board.extract()]
    answers[-1].refuses('also compiles', '-c')
    board.link().succeeded()
    board.write({'board.ld': 'NONSENSE'})
    answers.append(board.extract())
    answers[-1].refuses('cannot link', 'NONSENSE')
    assert not any('build it' in each.err for each in answers)
