"""`--measure`, with real programs."""

import functools
import itertools
import os

import numpy as np
import pytest

from compiler_opt.corpus import corpus as corpora
from compiler_opt.errors import InputError
from compiler_opt.reward import measure
from tests import driving, programs

ALLOCATION = ['--gin_files=regalloc_priority.gin']


def shell(text):
    return f'#!/bin/sh\n{text}\n'.encode()


@pytest.fixture(scope='module')
def project(once, clang):
    def make(folder):
        programs.write_project(folder, 1)
        programs.write_main(folder)
        driving.linked_corpus(folder, clang, ['main.cc', 'unit0.cc'], '-O2', '-fwrapv')

    return once('to-measure', make)


@pytest.fixture
def app(project):
    return corpora.load(project / 'c')


@pytest.fixture
def clock(monkeypatch):
    """Programs are numbers of seconds, to which this adds noise."""
    random = np.random.default_rng(0)

    def run(self, name, program, unit):
        return float(program) * random.normal(1, 0.02), 'output'

    monkeypatch.setattr(measure.Measure, 'once', run)
    workload = measure.Measure(command='{}', unit='seconds')
    return lambda *programs: workload.compare(None, *programs).measured


def test_noise_is_no_difference_and_a_real_one_is_found(clock):
    assert sum(clock(b'1', b'1').saving != 0 for _ in range(500)) < 15
    faster, slower = clock(b'1', b'0.9'), clock(b'1', b'1.1')
    assert faster.low < 10 < faster.high and faster.saving > 5 and slower.saving < -5


@pytest.mark.parametrize(('noise', 'turns'), [(0, 3), (0.002, 12)])
def test_a_count_that_varies_gets_more_turns(monkeypatch, noise, turns):
    random, counted = np.random.default_rng(0), []

    def run(self, name, program, unit):
        counted.append(unit == 'instructions')
        return float(program) * random.normal(1, noise), 'output'

    monkeypatch.setattr(measure.Measure, 'once', run)
    monkeypatch.setattr(measure, '_counter', lambda: 'perf')
    found = measure.Measure(command='{}').compare(None, b'1000', b'993').measured
    assert sum(counted) == 2 * turns and 0 < found.low < 0.7 < found.high


@driving.needs('valgrind')
def test_instructions_are_counted_through_a_script(app, clang, tmp_path):
    built = []
    for turns in (20_000_000, 10_000_000):
        (tmp_path / 'a.c').write_text(f'int main() {{ for (volatile int i = {turns}; i--;); }}')
        driving.execute(clang, '-fuse-ld=lld', tmp_path / 'a.c', '-o', tmp_path / 'a').succeeded()
        built.append((tmp_path / 'a').read_bytes())
    found = measure.Measure(command='sh -c "{}; true"').compare(app, *built).measured
    assert found.unit == 'instructions' and found.saving == pytest.approx(50, abs=3)


@pytest.mark.parametrize(
    ('text', 'words'),
    [('echo b', 'another output'), ('echo a; exit 3', 'status 3'), ('sleep 600', 'timed out')],
)
def test_what_disqualifies(app, text, words):
    workload = measure.Measure(command='{}', unit='seconds', timeout=3 if 'sleep' in text else 600)
    with pytest.raises(measure.Disqualified, match=words):
        workload.compare(app, shell('echo a'), shell(text))


@pytest.mark.parametrize(('text', 'words'), [('echo $$', 'each time'), ('false', 'without any')])
def test_a_workload_that_cannot_judge_is_refused(app, text, words):
    with pytest.raises(InputError, match=words):
        measure.Measure(command='{}').compare(app, shell(text), shell(text))


def test_the_measure_picks_the_best_policy(project, tmp_path, monkeypatch, no_export):
    results = iter([1.0, 3.0, None, 2.0, 9.0])

    def compare(self, name, plain, steered):
        if (saving := next(results)) is None:
            raise measure.Disqualified('it prints another output')
        counted = measure.Measured('instructions', saving, saving - 0.1, saving + 0.1, 1e9)
        return measure.Comparison(
            measure.Measured('seconds', -4.7 * (saving == 9), 0, 0, 1), counted
        )

    monkeypatch.setattr(measure.Measure, 'compare', compare)
    train = functools.partial(driving.train, tmp_path, project / 'c', 'Trainer.num_iterations=4')
    answer = train(flags=[*ALLOCATION, '--measure={}']).succeeded()
    assert 'Best: iteration 1, 3.00% of instructions saved' in answer.out
    assert 'iteration 2 is disqualified: --measure fails (it prints another' in answer.err
    assert 'iteration 4 is disqualified: it is 4.7% slower by the clock' in answer.err
    assert 'has no profile' in answer.out
    assert [row['validation_reward'] for row in driving.rows(tmp_path)] == [1, 3, None, 2, None]
    train(flags=ALLOCATION).refuses('--root_dir')


@driving.needs('valgrind')
def test_evaluate_runs_the_program(project):
    flags = ['--data_path', project / 'c', '--policy=pretrained', '--measure={}']
    found = driving.call('evaluate', *flags, '--json').json['measured']
    assert found['low'] <= found['high'] and found['baseline'] > 10_000
    assert found['unit'] == 'instructions'


def test_evaluate_can_use_the_clock_where_it_could_count(project, monkeypatch):
    monkeypatch.setattr(measure, '_counter', lambda: 'valgrind')
    flags = ['--data_path', project / 'c', '--policy=pretrained', '--measure_unit=seconds']
    found = driving.call('evaluate', *flags, '--measure={}', '--json').json['measured']
    assert found['unit'] == 'seconds' and found['baseline'] > 0
    driving.call('evaluate', *flags).refuses('give --measure')


@driving.needs('valgrind')
@pytest.mark.parametrize(
    'start',
    [
        'if (!fork()) _exit(0);',
        'if (!vfork()) _exit(0);',
        'if (!fork()) { if (!fork()) _exit(0); wait(0); _exit(0); }',
        'system("");',
    ],
)
def test_a_childs_inherited_count_is_not_added_again(app, clang, tmp_path, monkeypatch, start):
    monkeypatch.setattr(measure, '_counter', lambda: 'valgrind')
    headers = 'stdlib sys/wait unistd'.split()
    (tmp_path / 'a.c').write_text(
        ''.join(f'#include <{each}.h>\n' for each in headers)
        + 'int main(int n, char **v) { for (volatile int i = 3000000; i--;);'
        + f'while (--n) {{ {start} wait(0); }} }}'
    )
    driving.execute(clang, '-fuse-ld=lld', tmp_path / 'a.c', '-o', tmp_path / 'a').succeeded()
    alone, with_children = (
        measure.Measure(command=command).once(app, (tmp_path / 'a').read_bytes(), 'instructions')[0]
        for command in ('{}', '{} a b c')
    )
    assert 10_000_000 < alone < with_children < 1.1 * alone


def test_a_tool_that_cannot_run_the_program_is_not_the_policys_fault(
    project, tmp_path, monkeypatch
):
    driving.script(tmp_path / 'valgrind', 'sys.exit("unhandled instruction")')
    monkeypatch.setenv('PATH', f'{tmp_path}:{os.environ["PATH"]}')
    monkeypatch.setattr(measure, '_counter', lambda: 'valgrind')
    flags = ['--data_path', project / 'c', '--policy=pretrained', '--measure={}']
    answer = driving.call('evaluate', *flags, '--json')
    assert answer.json['measured']['unit'] == 'seconds' and 'valgrind cannot count' in answer.err
    driving.call('evaluate', *flags, '--measure_unit=instructions').refuses('valgrind', 'seconds')


@driving.needs('valgrind')
def test_the_users_options_for_valgrind_do_not_reach_it(app, monkeypatch):
    monkeypatch.setattr(measure, '_counter', lambda: 'valgrind')
    monkeypatch.setenv('VALGRIND_OPTS', '--leak-check=full')
    assert measure.Measure(command='{}').once(app, shell('true'), 'instructions')[0] > 1000


def test_a_run_whose_every_policy_is_disqualified_saves_none(
    project, tmp_path, monkeypatch, no_export
):
    def compare(*arguments):
        raise measure.Disqualified('it prints another output')

    monkeypatch.setattr(measure.Measure, 'compare', compare)
    flags = [*ALLOCATION, '--measure={}']
    answer = driving.train(tmp_path, project / 'c', 'Trainer.num_iterations=1', flags=flags)
    assert 'Policy: none qualifies' in answer.out and not (tmp_path / 'saved_policy').exists()


def test_bad_use(project, small_corpus, tmp_path):
    cases = [(project / 'c', 'make test', '{}'), (small_corpus, '{}', '--target')]
    commands = [['evaluate', '--policy=pretrained'], ['train', f'--root_dir={tmp_path}']]
    for (corpus, command, word), first in itertools.product(cases, commands):
        driving.call(*first, f'--data_path={corpus}', f'--measure={command}').refuses(word)
