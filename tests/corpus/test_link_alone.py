"""A program that is captured from its LTO link, with no compilation database."""

import shlex
from pathlib import Path

import pytest

from compiler_opt.llvm import bitcode, elf, toolchain
from tests import boards, driving, programs
from tests.plugin import policies


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    programs.write_project(tmp_path, 1)
    programs.write_main(tmp_path)
    monkeypatch.chdir(tmp_path)


def extract(*flags):
    return driving.call('extract', '--output_dir=c', *flags)


def evaluate(policy):
    flags = ['--data_path=c', f'--policy={policy}', '--output_file=measured', '--json']
    return driving.call('evaluate', *flags).json


def loaded(path):
    return [each for each in driving.loaded(Path(path).read_bytes()) if 'build-id' not in each[0]]


@pytest.mark.parametrize(
    ('lto', 'route', 'command'),
    [('full', 'link', 'tune'), ('thin', 'archive', 'tune'), ('full', 'archive', 'train')],
)
def test_it_has_the_builds_baseline_and_its_bundle_builds_what_was_measured(
    clang, lto, route, command
):
    flags = [clang, '-Oz', '-fwrapv', f'-flto={lto}']
    driving.execute(*flags, '-c', 'main.cc', 'unit0.cc').succeeded()
    link = [*flags, '-fuse-ld=lld', f'-Wl,-rpath,{Path.cwd()}', 'main.o', 'unit0.o', '-o', 'app']
    driving.execute(*link, env={'LLD_REPRODUCE': 'app.tar'}).succeeded()
    given = f'--link={shlex.join(link)}' if route == 'link' else '--link_archive=app.tar'
    assert 'are native code' in extract(given).succeeded().out
    short = ('Trainer.num_iterations=1', *driving.SHORT_TUNE, 'Tuning.trials=4')
    answer = driving.call(command, *driving.train_flags('run', 'c', quick=short)).succeeded()
    assert 'no_signal' not in answer.out and ' 0 modules' not in answer.out
    figures = evaluate('run')
    assert figures['baseline_linked_bytes'] == elf.Elf(Path('app').read_bytes()).stored_bytes
    assert figures['linked_saving_percent'] == pytest.approx(driving.status('run')['best_reward'])
    assert figures['linked_saving_percent'] > 0 or command == 'train'
    assert 'CFLAGS' not in driving.call('bundle', '--policy=run', '--output_dir=b').succeeded().out
    for more in ([], ['@b/compile.rsp']):
        driving.execute(*flags, *more, '-c', 'main.cc', 'unit0.cc').succeeded()
        assert driving.execute(*link, '@b/link.rsp') == driving.Answer(0, '', '')
        assert loaded('app') == loaded('measured')


def test_a_script_that_names_an_object_places_it_as_the_build_does(tmp_path, clang):
    board = boards.Board(tmp_path, clang)
    board.write({'board.ld': boards.MEMORY + boards.layout(vectors='start.o(.vectors)')})
    start = f'{clang} {boards.M4} -Oz'
    board.run(f'{start} -c start.c')
    link = f'{start} -flto -fuse-ld=lld -nostdlib -e reset -T board.ld start.o work.c -o app.elf'
    driving.execute(*link.split(), cwd=board.folder, env={'LLD_REPRODUCE': 'a.tar'}).succeeded()
    extract(f'--link_archive={board.folder}/a.tar').succeeded()
    short = ['Trainer.num_iterations=0']
    driving.call('tune', *driving.train_flags('run', 'c', quick=short)).succeeded()
    image = boards.image(board.folder / 'app.elf')
    assert evaluate('run')['baseline_image_bytes'] == len(image)
    assert boards.image(Path('measured'))[:4] == image[:4]


@pytest.mark.parametrize('folder', ["rock'n", 'a "b" \\c\nd'])
def test_paths_that_end_up_in_the_program_keep_their_spelling(clang, folder, monkeypatch):
    Path(folder, 'lib').mkdir(parents=True)
    monkeypatch.chdir(folder)
    Path('lib/font.bin').write_text('glyphs')
    Path('help.c').write_text('int help(int x) { return x; }')
    Path('main.c').write_text(
        'int help(int); extern char _binary_lib_font_bin_start[];'
        'int main(int n, char **v) { return help(_binary_lib_font_bin_start[n]); }'
    )
    driving.execute(clang, '-shared', '-fPIC', 'help.c', '-o', 'lib/help.so').succeeded()
    inputs = (
        'main.c',
        Path('lib/help.so').absolute(),
        '-Wl,-rpath,lib,-b,binary,lib/font.bin,-b,elf',
    )
    link = clang, '-Oz', '-flto', '-fuse-ld=lld', *inputs, '-o', 'app'
    driving.execute(*link, env={'LLD_REPRODUCE': 'a.tar'}).succeeded()
    extract('--link_archive=a.tar').succeeded()
    evaluate(policies.saved(policies.echo(), Path('echo')))
    assert loaded('measured') == loaded('app') and driving.execute('./measured').status == ord('l')


def test_a_script_may_include_one_from_the_working_directory(tmp_path, clang):
    board = boards.Board(tmp_path, clang)
    board.write(
        {'memory.x': boards.MEMORY, 'runtime/link.x': 'INCLUDE memory.x\n' + boards.layout()}
    )
    link = f'{board.driver} -flto -Lruntime -Tlink.x start.c work.c -o app.elf'
    driving.execute(*link.split(), cwd=board.folder, env={'LLD_REPRODUCE': 'a.tar'}).succeeded()
    extract(f'--link_archive={board.folder}/a.tar').succeeded()
    regions = {
        each['name']: each['baseline_bytes'] for each in evaluate('pretrained-size')['regions']
    }
    assert regions['FLASH'] == len(boards.image(board.folder / 'app.elf'))


def test_bad_use(clang):
    link = [clang, '-Oz', '-fuse-ld=lld', 'main.cc', 'unit0.cc', '-o', 'app']
    driving.execute(*link, env={'LLD_REPRODUCE': 'native.tar'}).succeeded()
    extract('--link_archive=native.tar').refuses('no LLVM bitcode', '-flto')
    extract(f'--link={shlex.join(link)}').refuses('LLD_REPRODUCE')
    extract('--link_archive=gone.tar').refuses('does not exist')
    extract('--link_archive=main.cc').refuses('LLD_REPRODUCE')
    Path('cut.tar').write_bytes(Path('native.tar').read_bytes()[:1500])
    extract('--link_archive=cut.tar').refuses('whole')
    extract().refuses('--input')
    extract('--link_archive=native.tar', '--opt_level=Oz').refuses('--input')
    assert not Path('c').exists()


@driving.needs('clang-19', 'clang-22')
def test_newer_bitcode_is_refused_with_both_versions():
    link = 'clang-22 -Oz -flto -fuse-ld=lld main.cc unit0.cc'
    driving.execute(*link.split(), env={'LLD_REPRODUCE': 'a.tar'}).succeeded()
    extract('--link_archive=a.tar', '--clang_path=clang-19').refuses('LLVM 22.', 'lld 19.')


def test_the_start_of_bitcode_is_read(clang):
    Path('a.c').write_text('inline int f(void) { return 1; }')
    driving.execute(clang, *boards.M4.split(), '-flto', '-c', 'a.c').succeeded()
    content = Path('a.o').read_bytes()
    assert bitcode.triple(content).startswith('thumbv7em-')
    assert bitcode.llvm_version(content).startswith(f'{toolchain.find().major}.')
    assert bitcode.triple(content[:40]) == bitcode.llvm_version(content[:9]) == ''
