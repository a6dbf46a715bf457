"""What only the linked file shows: `evaluate` reports a violation, and no run keeps one."""

import dataclasses
import json

import pytest

from compiler_opt.llvm import sizes
from compiler_opt.policy import files
from tests import driving
from tests.plugin import policies

M4 = ['--target=thumbv7em-none-eabi', '-mcpu=cortex-m4', '-ffreestanding']
SOURCES = {
    'app.c': """
#define PORT(n) (*(volatile unsigned *)(0x40000000 + 4 * (n)))
void fill(unsigned *);
static void erase(int x) { PORT(0) = x << 3 | 2; while (PORT(1) & 0x10000) PORT(2) = x; }
static void pulse(int x) { while (PORT(3) & x) PORT(4) = x * PORT(5); }
static void buffer(void) { unsigned line[12]; fill(line); fill(line + 1); }
__attribute__((noinline)) void deep(void) { unsigned line[60]; fill(line); }
void tick(void) { pulse(PORT(6)); pulse(PORT(7)); }
__attribute__((noinline)) void work(void) { buffer(); deep(); buffer(); }
void reset(void) { for (;;) { erase(PORT(8)); erase(PORT(9)); work(); } }
""",
    'table.c': """
void reset(void), tick(void);
void fill(unsigned *p) { *p = 1; }
__attribute__((section(".head"), used)) void *const head[] = {(void *)0x20004000, reset, 0, tick};
""",
}
SCRIPT = """
MEMORY { FLASH : ORIGIN = 0, LENGTH = 64K  RAM : ORIGIN = 0x20000000, LENGTH = 16K }
ENTRY(reset)
SECTIONS { .head : { KEEP(*(.head)) } > FLASH  .data : { *(.text.erase) } > RAM AT > FLASH
  .text : { *(.text*) } > FLASH  /DISCARD/ : { *(.ARM.exidx*) } }
"""


def capture(folder, clang, *flags):
    folder.mkdir()
    for name, text in (SOURCES | {'board.ld': SCRIPT}).items():
        (folder / name).write_text(text)
    link = ['-nostdlib', f'-T{folder}/board.ld']
    driving.linked_corpus(folder, clang, list(SOURCES), *M4, link=link, extract=flags)
    policies.saved(policies.inlining_all(), folder / 'eager')


@pytest.fixture(scope='module')
def project(once, clang):
    return once('placed-by-script', lambda folder: capture(folder, clang))


def evaluate(project, policy, *flags):
    return driving.call('evaluate', '--data_path', project / 'c', '--policy', policy, *flags)


def start(root, project, *bindings, config='size.gin'):
    first = (
        *driving.LIGHT,
        f'Trainer.warmstart_policy_dir={project / "eager"}',
        'Trainer.num_iterations=0',
    )
    return driving.train(
        root, project / 'c', *bindings, flags=[f'--gin_files={config}'], quick=first
    )


def test_evaluate_fails_on_a_violation_names_each_and_gives_the_stack(project, tmp_path):
    stale = dataclasses.replace(policies.inlining_all(), is_fitted=True)
    stale = policies.saved(stale, tmp_path / 'stale')
    answer = evaluate(project, stale, '--json', f'--output_file={tmp_path}/made')
    answer.refuses('breaks a constraint', 'bundle --data_path', status=1)
    figures = json.loads(answer.out)
    assert not (tmp_path / 'made').exists()
    assert figures['violations'][:2] == [
        'erase leaves .data',
        'the protected function tick changes',
    ]
    assert 'the deepest path from reset grows' in figures['violations'][2]
    assert figures['baseline_stack_path'] == ['reset', 'work', 'deep']
    (frame,) = [each for each in figures['frames'] if each['name'] == 'work']
    growth = figures['policy_stack_bytes'] - figures['baseline_stack_bytes']
    assert (
        figures['baseline_stack_bytes'] > 240
        and frame['policy_bytes'] - frame['baseline_bytes'] >= growth > 40
    )
    assert 'before: reset > work > deep' in evaluate(project, stale).out
    assert evaluate(project, project / 'eager', '--json').json['violations'] == []


def test_training_keeps_only_a_policy_that_obeys(project, tmp_path):
    answer = start(tmp_path, project).succeeded()
    assert '2 functions are protected (1 interrupt handlers, 1 placed' in answer.out
    figures = evaluate(project, tmp_path, '--json').json
    assert (
        figures['violations'] == []
        and figures['policy_stack_bytes'] <= figures['baseline_stack_bytes']
    )
    assert figures['linked_saving_percent'] == pytest.approx(
        driving.status(tmp_path)['best_reward']
    )
    driving.call('report', tmp_path).succeeded()
    assert 'reset → work → deep' in next(tmp_path.glob('*.html')).read_text()


def test_may_grow_stack_lifts_that_constraint_alone_and_can_be_taken_back(project, tmp_path):
    start(tmp_path, project, 'Tuning.may_grow_stack=true').succeeded()
    figures = evaluate(project, tmp_path, '--json').json
    assert (
        figures['violations'] == []
        and figures['policy_stack_bytes'] > figures['baseline_stack_bytes']
    )
    start(tmp_path, project, 'Tuning.may_grow_stack=false').succeeded()
    figures = evaluate(project, tmp_path, '--json').json
    assert figures['policy_stack_bytes'] <= figures['baseline_stack_bytes']
    assert figures['linked_saving_percent'] == pytest.approx(
        driving.status(tmp_path)['best_reward']
    )


def test_a_policy_of_the_channel_that_breaks_one_is_not_saved(project, tmp_path, no_export):
    eager = f'Trainer.warmstart_policy_dir={driving.constant_policy(tmp_path / "eager", 1)}'
    answer = start(tmp_path / 'run', project, eager, config='inlining.gin')
    assert 'disqualified: erase leaves' in answer.err
    assert evaluate(project, tmp_path / 'run', '--json').json['decisions'] == 0


def test_the_corpus_its_run_and_the_bundle_carry_the_protect_list(clang, tmp_path):
    capture(project := tmp_path / 'p', clang, '--protect=wor?')
    assert 'work' not in str(evaluate(project, project / 'eager', '--json').json['functions'])
    assert (
        '1 named by --protect' in start(tmp_path / 'run', project, 'Tuning.may_grow_stack=True').out
    )
    assert files.load(tmp_path / 'run' / 'saved_policy').constraints.globs == {'wor?'}
    driving.call('bundle', '--policy', tmp_path / 'run', '--output_dir', tmp_path / 'b').succeeded()
    assert json.loads((tmp_path / 'b' / 'bundle.json').read_text())['protect'] == ['wor?']
    words = [
        clang,
        *M4,
        '-Oz',
        '-ffunction-sections',
        '-c',
        'app.c',
        '-o',
        'tuned.o',
        f'@{tmp_path}/b/compile.rsp',
    ]
    driving.execute(*words, cwd=project).succeeded()
    plain, tuned = (sizes.object_costs((project / n).read_bytes()) for n in ('app.o', 'tuned.o'))
    assert tuned.units['work'] == plain.units['work'] and 'buffer' in tuned.units
    start(tmp_path / 'other', project, config='inlining.gin').refuses('--protect', 'size.gin')


def test_a_glob_that_fits_nothing_is_named(project, tmp_path):
    flags = [
        '--input',
        project,
        '--output_dir',
        tmp_path / 'c',
        '--protect=erase',
        '--protect=eraze',
    ]
    said = driving.call('extract', *flags).succeeded().err
    assert '--protect eraze matches no function' in said and '--protect erase' not in said


def test_a_run_over_the_channel_saves_no_policy_that_is_larger(small_corpus, clang, tmp_path):
    eager, root = driving.constant_policy(tmp_path / 'eager', 1), tmp_path / 'run'
    given = ('evaluate', f'--data_path={small_corpus}', '--json')
    assert driving.call(*given, f'--policy={eager}').json['linked_saving_percent'] < 0
    first = (*driving.LIGHT, f'Trainer.warmstart_policy_dir={eager}', 'Trainer.num_iterations=0')
    driving.train(root, small_corpus, flags=['--gin_files=inlining.gin'], quick=first).succeeded()
    assert driving.call(*given, f'--policy={root}').json['linked_saving_percent'] == 0
    driving.assert_launch_matches_replay(
        clang, small_corpus, [root], ['-Oz', '-ffunction-sections'], tmp_path
    )
    driving.call('export', f'--policy={root}', f'--output_dir={tmp_path}/e').refuses(
        'every decision'
    )
