"""A bundle that a team commits: it is a policy, holds no path, and builds what was measured."""

import concurrent.futures
import re
import resource
import shutil
from pathlib import Path

import pytest

from compiler_opt.llvm import elf
from compiler_opt.policy import files, packed
from tests import driving, programs
from tests.plugin import policies

OLD = driving.REPOSITORY / 'tests' / 'format-2'
PIN = '* * compile inline twice *: no'


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    programs.write_project(tmp_path, 2)
    programs.write_main(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv('TMPDIR', str(tmp_path))


def bundle(policy='pretrained-size', folder='b'):
    return driving.call('bundle', '--policy', policy, '--output_dir', folder)


def with_pins(text, folder='own'):
    Path(folder).mkdir(exist_ok=True)
    shutil.copy(policies.SHIPPED / 'policy.npz', folder)
    Path(folder, 'pins.txt').write_text(text)
    return folder


def evaluate(policy, corpus='c'):
    return driving.call('evaluate', '--data_path', corpus, '--policy', policy, '--json')


def test_every_command_takes_a_bundle(clang):
    driving.linked_corpus(Path.cwd(), clang, ['main.cc', 'unit0.cc'])
    bundle(with_pins(PIN)).succeeded()
    figures = evaluate('b').json
    assert figures == evaluate('own').json and figures['pins'] == 1
    bundle('b', 'again').succeeded()
    ours, theirs = driving.contents(Path('b')), driving.contents(Path('again'))
    differing = {name for name in ours if ours[name] != theirs[name]}
    assert differing == {'compile.rsp', 'link.rsp', 'cargo-config.toml', 'bazelrc'}
    driving.execute(clang, '-Oz', '@b/compile.rsp', '-c', 'unit0.cc', '-o', 'b.o').succeeded()
    driving.spawn('launch', '--policy=b', '--strict', clang, '-Oz', '-c', 'unit0.cc').succeeded()
    assert Path('unit0.o').read_bytes() == Path('b.o').read_bytes()
    start = ('Trainer.warmstart_policy_dir=b', 'Trainer.num_iterations=0')
    driving.call('tune', *driving.train_flags('run', 'c', quick=start)).succeeded()
    assert driving.status('run')['best_reward'] == pytest.approx(figures['linked_saving_percent'])

    Path('b/pins.txt').write_bytes(b'# Ours.\r\n' + Path('b/pins.txt').read_bytes())
    evaluate('b').succeeded()
    Path('b/pins.txt').write_text(PIN.replace('no', 'yes'))
    evaluate('b').refuses('edited', 'bundle --policy b --output_dir b')
    bundle('b').succeeded()
    evaluate('b').succeeded()


def test_a_released_bundle_is_read_and_can_be_made_again():
    """Its loader and plugin, which are binaries, are not stored."""
    old, saved = files.load(OLD / 'bundle'), files.load(OLD / 'policy')
    assert packed.pack(old) == packed.pack(saved) and len(old.pins) == 6
    shutil.copytree(OLD / 'bundle', 'b')
    bundle('b').succeeded()
    assert evaluate('b', OLD / 'corpus').json == evaluate(OLD / 'bundle', OLD / 'corpus').json
    assert len(list(Path('b').glob('*.policy'))) == 1


@driving.needs('git')
def test_a_commit_holds_no_path_and_a_clone_uses_its_own_policy(clang, tmp_path):
    Path('first/b').mkdir(parents=True)
    Path('first/.gitignore').write_text('*.so\n')
    Path('first/b/.gitignore').write_text('mine')
    bundle(folder='first/b').succeeded()
    assert Path('first/b/.gitignore').read_text().startswith('mine\n')
    commit = '-c user.name=a -c user.email=a@example.com commit -qm policy'
    for words in ('init -q', 'add -A', commit, 'clone -q . ../second'):
        driving.execute('git', *words.split(), cwd='first').succeeded()
    for name, content in driving.contents(Path('second/b')).items():
        for path in (tmp_path, driving.REPOSITORY, Path.home() / '.cache'):
            assert bytes(path) not in content, name
    shutil.rmtree('first')
    driving.execute('second/b/relocate.sh').succeeded()
    driving.execute(clang, '-Oz', '@second/b/compile.rsp', '-c', 'unit0.cc').succeeded()


def test_a_full_disk_leaves_the_earlier_bundle():
    bundle(with_pins(PIN)).succeeded()
    before = driving.contents(Path('b'))
    answer = driving.spawn(
        *'bundle --policy pretrained-size --output_dir b'.split(),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 16, 1 << 16)),
    )
    assert answer.status and 'Traceback' not in answer.err
    assert driving.contents(Path('b')) == before


def test_two_writers_leave_one_whole_bundle():
    chosen, alone = ['pretrained-size', with_pins(PIN)], []
    for policy in chosen:
        bundle(policy).succeeded()
        alone.append(driving.contents(Path('b')))
    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        runs = pool.map(
            lambda p: driving.spawn('bundle', '--policy', p, '--output_dir=b'), chosen * 3
        )
        assert [each.status for each in runs] == [0] * 6
    assert driving.contents(Path('b')) in alone


@pytest.mark.parametrize(
    ('text', 'words'),
    [
        ('f - compile skip machine-cse 1: yes', ['line 1', 'machine_cse']),
        ('f - link add licm 1: yes', ['line 1', 'no pass']),
        ('\nf - compile skip gvn 0: yes', ['line 2', 'from 1']),
        (f'{PIN}\n{PIN}\n{PIN.replace("no", "yes")}', ['line 3', 'contradicts line 2']),
    ],
)
def test_a_wrong_pin_is_refused_by_its_line(text, words):
    bundle(with_pins(text)).refuses(*words)


@driving.needs('cmake', 'ninja')
def test_cmake_takes_a_folder_with_odd_characters(clang):
    Path('CMakeLists.txt').write_text(
        'cmake_minimum_required(VERSION 3.16)\nproject(p CXX)\nadd_executable(app main.cc unit0.cc)'
    )
    bundle(folder=(folder := Path('a$b>c"d').resolve())).succeeded()
    settings = {'CXX': clang, 'CXXFLAGS': '-Oz -flto'}
    include = f'-DCMAKE_PROJECT_INCLUDE={folder}/policy.cmake'
    driving.execute('cmake', '-Bo', '-GNinja', include, env=settings).succeeded()
    assert 'warning' not in driving.execute('ninja', '-Co').succeeded().out


def test_a_tuned_bundle_leaves_alone_what_was_not_captured(clang):
    sources = ['main.cc', 'unit0.cc', 'unit1.cc']
    driving.linked_corpus(Path.cwd(), clang, sources, extract=['--exclude=unit1.cc'])
    short = ('Trainer.num_iterations=0', *driving.SHORT_TUNE)
    driving.call('tune', *driving.train_flags('run', 'c', quick=short)).succeeded()
    bundle('run').succeeded()
    bundle(folder='untuned').succeeded()
    Path('tool').mkdir()
    Path('tool/unit0.cc').write_text(programs.source(1))

    def changes(folder, source):
        words = [clang, '-Oz', '-fwrapv', '-I.', source, '-o', '-', '-S']
        return driving.execute(*words, f'@{folder}/compile.rsp').succeeded() != driving.execute(
            *words
        )

    others = ('unit0.cc', 'unit1.cc', 'tool/unit0.cc')
    assert [changes('untuned', each) for each in others] == [True, True, True]
    assert [changes('b', each) for each in others] == [True, False, False]
    driving.linked_corpus(Path.cwd(), clang, sources)
    assert 'not tuned on 1 modules of c, such as unit1.cc' in evaluate('b').succeeded().err


@driving.needs('make')
@pytest.mark.parametrize(('levels', 'warnings'), [('222', 1), ('z22', 1), ('zzz', 0), ('000', 0)])
def test_a_build_for_speed_is_told_once(clang, levels, warnings):
    bundle().succeeded()
    pairs = zip(levels, ('main.cc', 'unit0.cc', 'unit1.cc'), strict=True)
    steps = ''.join(f'\t{clang} -O{n} -Werror @b/compile.rsp -c {each}\n' for n, each in pairs)
    Path('Makefile').write_text(f'all:\n{steps}')
    Path('tmp').mkdir()
    said = driving.execute('make', env={'TMPDIR': str(Path('tmp').absolute())}).succeeded().err
    assert said.count('has no effect') == warnings and not any(Path('tmp').iterdir())


def test_its_decisions_are_remarks(clang):
    bundle().succeeded()
    command = clang, '-Oz', '-fwrapv', '@b/compile.rsp', '-c', 'unit0.cc'
    assert driving.execute(*command).succeeded().err == ''
    plain = Path('unit0.o').read_bytes()
    said = driving.execute(*command, '-Rpass=compiler-opt').succeeded().err
    assert re.search(
        r'unit0.cc:\d+:\d+: remark: inline \w+ in \w+: (yes|no) \(LLVM: (yes|no)\)', said
    )
    assert driving.loaded(plain) == driving.loaded(Path('unit0.o').read_bytes())


@pytest.mark.parametrize('lto', ['-flto', '-flto=thin', '-flto -ffat-lto-objects'])
def test_an_lto_link_without_the_flag_is_told_once(clang, lto):
    bundle().succeeded()
    flags = [clang, '-Oz', '-fwrapv', *lto.split()]
    assert not driving.execute(*flags, '@b/compile.rsp', '-c', 'main.cc', 'unit0.cc').err
    link = [*flags, '-fuse-ld=lld', 'main.o', 'unit0.o']
    assert driving.execute(*link).succeeded().err.count('link.rsp') == 1
    assert driving.execute(*link, '@b/link.rsp') == driving.Answer(0, '', '')
    symbols = elf.Elf(Path('a.out').read_bytes()).symbols()
    assert not any('compiler_opt' in each.name and each.section for each in symbols)
