"""`tune --check`, `tune --measure`, edited pins and changes that do not compile."""

import contextlib
import shutil

import psutil
import pytest

from compiler_opt.errors import InputError
from compiler_opt.llvm import sizes
from compiler_opt.policy import files
from compiler_opt.reward import measure, user_commands
from tests import driving
from tests.moves.conftest import evaluate, tune
from tests.plugin import policies

CROWDED = '_Z9crowded_0Pii'


@pytest.fixture
def resumed(tuned, tmp_path):
    return shutil.copytree(tuned, tmp_path / 'run')


def size_check(folder, test):
    """A --check that passes if this holds of `program`."""
    read = 'from compiler_opt.llvm.sizes import Program\n'
    read += 'program = Program.read(open(sys.argv[1], "rb").read())'
    return f'--check={driving.script(folder / "check", f"{read}; sys.exit(not ({test}))")} {{}}'


def plain_of(project):
    return sizes.Program.read((project / 'app').read_bytes())


@pytest.mark.parametrize(
    'command',
    [
        '{} | diff - out',
        '{}|grep ok',
        '{} && false',
        '{}; true',
        '{} > out',
        '{} 2>&1',
        '{} <in',
        '{} &',
        '{} $(date)',
        '{} `date`',
        '{} $HOME',
        '{}\nfalse',
    ],
)
def test_shell_operators_are_refused(command):
    with pytest.raises(InputError, match='no shell runs it'):
        user_commands.require_valid(command, '--check')


@pytest.mark.parametrize(
    'command', ['sh -c "{} | grep ok"', "{} 'a;b'", r'find {} -exec true \;', '{} a$\n']
)
def test_quoted_operators_are_text(command):
    assert user_commands.require_valid(command, '--check') is None


def test_a_check_added_on_resume_is_run_on_the_saved_best(resumed, project, tmp_path):
    before = driving.status(resumed)['best_reward']
    tune(resumed, project, flags=[size_check(tmp_path, 'True')]).succeeded()
    assert driving.status(resumed)['best_reward'] == before
    size = plain_of(project).functions[CROWDED]
    check = size_check(tmp_path, f'program.functions["{CROWDED}"] == {size}')
    assert '--check fails' in tune(resumed, project, flags=[check]).succeeded().err
    figures = evaluate(resumed, project / 'c')
    assert 'crowded_0' not in str(figures['functions'])
    assert figures['linked_saving_percent'] == pytest.approx(driving.status(resumed)['best_reward'])
    assert 0 < figures['linked_saving_percent'] < before


def test_a_starting_policy_that_fails_the_check_is_reported(project, tmp_path):
    start = policies.saved(policies.inlining_all(), tmp_path / 'eager')
    check = size_check(tmp_path, f'program.stored == {plain_of(project).stored}')
    answer = tune(tmp_path / 'run', project, 'Trainer.num_iterations=0', flags=[check], start=start)
    assert 'warning: the starting policy is not used' in answer.succeeded().err
    assert driving.status(tmp_path / 'run')['best_reward'] == 0


def test_a_server_that_the_check_leaves_behind_is_ended(project, tmp_path):
    check = f"--check=sh -c 'sleep 9999 & echo $! >> {tmp_path}/ids; {{}}'"
    tune(tmp_path / 'run', project, 'Trainer.num_iterations=0', flags=[check]).succeeded()

    def is_running(number):
        with contextlib.suppress(psutil.Error):
            return psutil.Process(int(number)).status() != psutil.STATUS_ZOMBIE

    ids = (tmp_path / 'ids').read_text().split()
    assert ids
    driving.wait_until(lambda: not any(map(is_running, ids)))


@pytest.mark.parametrize(
    ('run_path', 'is_moved'), [('{}', False), ('$ORIGIN/lib', False), ('{}', True)]
)
def test_the_checked_program_finds_its_own_library(clang, tmp_path, run_path, is_moved):
    (libraries := tmp_path / 'build' / 'lib').mkdir(parents=True)
    (libraries / 'own.c').write_text('int own(void) { return 0; }')
    flags = ['-shared', '-fuse-ld=lld', '-Wl,-soname,libown.so.1', '-o', 'libown.so']
    driving.execute(clang, 'own.c', *flags, cwd=libraries).succeeded()
    (libraries / 'libown.so.1').symlink_to('libown.so')
    (libraries.parent / 'main.c').write_text('int own(void); int main() { return own(); }')
    link = [str(libraries / 'libown.so'), f'-Wl,-rpath,{run_path.format(libraries)}']
    corpus = driving.linked_corpus(libraries.parent, clang, ['main.c'], link=link)
    assert (
        evaluate('pretrained-size', corpus)['baseline_linked_bytes']
        == plain_of(libraries.parent).stored
    )
    if is_moved:
        shutil.rmtree(libraries)
    flags = driving.train_flags(tmp_path / 'run', corpus, 'Trainer.num_iterations=0', quick=())
    driving.call('tune', *flags, '--check={}').succeeded()


@pytest.mark.parametrize('unit', ['seconds', 'instructions'])
def test_measure_keeps_what_is_fast_enough_in_both_units(
    tuned, project, tmp_path, monkeypatch, unit
):
    plain = plain_of(project).functions[CROWDED]

    def once(self, corpus, program, asked):
        """A change to the one large function costs 5% in one unit, and any other 1%."""
        is_slow = asked == unit and sizes.Program.read(program).functions[CROWDED] != plain
        return 1.05 if is_slow else 1 + 0.01 * (program != first.setdefault(0, program)), 'output'

    first = {}
    monkeypatch.setattr(measure.Measure, 'once', once)
    monkeypatch.setattr(measure, '_counter', lambda: 'perf')
    answer = tune(tmp_path / 'a', project, flags=['--measure={}']).succeeded()
    assert f'5.0% more {unit}, which is over Tuning.max_slowdown' in answer.err
    figures = evaluate(tmp_path / 'a', project / 'c')
    assert figures['linked_saving_percent'] == pytest.approx(
        driving.status(tmp_path / 'a')['best_reward']
    )
    assert figures['linked_saving_percent'] > 0 and 'crowded_0' not in str(figures['functions'])
    tune(tmp_path / 'b', project, 'Tuning.max_slowdown=6', flags=['--measure={}']).succeeded()
    assert driving.status(tmp_path / 'b')['best_reward'] == driving.status(tuned)['best_reward']


@pytest.mark.parametrize('line_end', ['\n', '\r\n'])
def test_edited_pins_survive_and_bind_the_search(resumed, project, line_end):
    path = resumed / 'saved_policy' / 'pins.txt'
    lines = path.read_text().splitlines()
    changed = next(line for line in lines if line.startswith('* *') and ': yes' in line)
    removed = next(line for line in lines if ' skip ' in line and ': yes' in line)
    own = ['# Must stay a call.', changed.replace(': yes', ': no')]
    kept = [line for line in lines if line not in (changed, removed)]
    path.write_bytes(line_end.join([*kept, *own]).encode())
    for iterations in (2, 4):
        tune(resumed, project, f'Trainer.num_iterations={iterations}').succeeded()
        assert '\n'.join(own) in path.read_text()
        found = {str(site): pin for site, pin in files.load(path.parent).pins.items()}
        assert (
            not found[changed.partition(':')[0]].action and removed.partition(':')[0] not in found
        )
        figures = evaluate(resumed, project / 'c')
        assert figures['linked_saving_percent'] == pytest.approx(
            driving.status(resumed)['best_reward']
        )


def test_a_mistyped_edit_is_refused_and_kept(resumed, project):
    path = resumed / 'saved_policy' / 'pins.txt'
    path.write_text(text := f'{path.read_text()}main - compile inlin f 1: no\n')
    tune(resumed, project).refuses(f'line {len(text.splitlines())} ')
    assert path.read_text() == text


def test_a_change_that_does_not_compile_costs_only_itself(clang, project, tmp_path):
    for name in ('main.cc', 'unit0.cc', 'shared.h'):
        shutil.copy(project / name, tmp_path)
    with (tmp_path / 'unit0.cc').open('a') as file:  # It compiles only when it is inlined.
        file.write('void refused() __attribute__((error("n is not known")));\n')
        file.write('static inline void trap(int n) { if (n == 3) refused(); }\n')
        file.writelines(
            f'__attribute__((used, retain)) void u{n}() {{ trap({2 * n}); }}\n' for n in range(4)
        )
    corpus = driving.linked_corpus(tmp_path, clang, ['main.cc', 'unit0.cc'])
    policies.saved(policies.echo(), tmp_path / 'echo')
    tune(tmp_path / 'a', tmp_path, 'Trainer.num_iterations=1').succeeded()
    row = driving.rows(tmp_path / 'a')[-1]
    assert row['failed_compiles'] and row['validation_reward'] > 1
    policies.saved(policies.linear(-1), tmp_path / 'never')
    answer = tune(tmp_path / 'b', tmp_path, 'Trainer.num_iterations=0', start='never').succeeded()
    assert 'is used without its choices in _Z2u' in answer.err
    flags = ['--data_path', corpus, '--policy', tmp_path / 'never']
    driving.call('evaluate', *flags).refuses('unit0.cc', 'only without this policy', status=1)
