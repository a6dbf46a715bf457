"""Register allocation, through the same trainer and commands as inlining."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from compiler_opt.corpus import corpus as corpora
from compiler_opt.llvm.channel import Header, TensorSpec
from compiler_opt.policy import files
from compiler_opt.policy.layout import Layout
from compiler_opt.problems import PROBLEMS
from compiler_opt.rollout.compiler import Compiler
from tests import driving, programs

NAMES = ['regalloc_eviction', 'regalloc_priority']


@pytest.mark.parametrize('name', NAMES)
def test_validation_and_evaluate_agree_on_an_estimate(allocators, fast_corpus, name):
    flags = ['--data_path', fast_corpus, '--policy', allocators / name]
    figures, status = (
        driving.call('evaluate', *flags, '--json').json,
        driving.status(allocators / name),
    )
    assert figures['decisions'] > 0 and figures['failed'] == status['failed_compiles'] == 0
    assert figures['cost_saving_percent'] == pytest.approx(status['best_reward'])
    assert 'an estimate, not a run time' in driving.call('evaluate', *flags).out
    assert 'estimated allocation cost' in driving.call('status', allocators / name).out


def test_an_eviction_run_resumes_exactly(allocators, fast_corpus, tmp_path, no_export):
    for iterations in (1, 2):
        flags = ['--gin_files=regalloc_eviction.gin']
        driving.train(tmp_path, fast_corpus, f'Trainer.num_iterations={iterations}', flags=flags)
    assert driving.timeless(tmp_path) == driving.timeless(allocators / 'regalloc_eviction')


@pytest.mark.parametrize('columns', [5, 33, 70])
def test_any_column_count_works_and_a_masked_column_is_never_chosen(allocators, columns):
    policy = files.load(allocators / 'regalloc_eviction' / 'saved_policy')
    features = [
        TensorSpec(f.name, f.dtype, (1, columns) if f.count > 1 else f.shape)
        for f in policy.header.features
    ]
    layout = Layout(Header(tuple(features), policy.header.advice), policy.problem)
    random, choose = np.random.default_rng(0), policy.chooser(layout)
    for _ in range(50):
        record = layout.parse([bytes(sum(f.size for f in features))]).copy()
        for feature in features:
            odd = [np.nan, np.inf, -np.inf] if feature.dtype == '=f4' else []
            record[feature.name] = random.choice([0, 1, 7, *odd], feature.count)
        record['mask'] = np.arange(columns) % 4 == random.integers(4)
        assert record['mask'][0, choose(record.tobytes())]


def test_cost_weighs_reloads_spills_and_copies_but_not_loops_twice():
    def remark(name, *lines):
        return '\n'.join(['--- !Missed', f'Name:  {name}', 'Function:  f', *lines, '...', ''])

    costs = [
        "  - TotalReloadsCost: '2.0e+00'",
        "  - TotalSpillsCost: '3'",
        "  - TotalCopiesCost: '10'",
    ]
    text = remark('LoopSpillReloadCopies', *costs) + remark('SpillReloadCopies', *costs)
    assert PROBLEMS['regalloc_eviction'].costs(b'', text.encode()).units == {'f': 13}


def test_a_profile_weighs_each_function_by_its_calls(clang, tmp_path):
    tools = [Path(clang).resolve().with_name('llvm-profdata'), 'llvm-profdata']
    if not (profdata := next(filter(None, map(shutil.which, tools)), None)):
        pytest.skip('needs llvm-profdata')
    sources = tmp_path / 'c-sources'
    programs.write_project(sources, 1)
    instrument = ['-O2', '-fprofile-generate', '-S', '-emit-llvm', '-o', '-', 'unit0.cc']
    code = driving.execute(clang, *instrument, cwd=sources).succeeded().out
    counters = int(re.search(r'@__profc__Z9crowded_0Pii = .*?\[(\d+) x i64', code)[1])
    checksum = re.search(r'@__profd__Z9crowded_0Pii = .*? i64 -?\d+, i64 (\d+)', code)[1]
    profile, costs = sources / 'profile.txt', []
    for calls in (10, 1000):
        lines = [':ir', '_Z9crowded_0Pii', checksum, counters, *[calls] * counters]
        profile.write_text(''.join(f'{line}\n' for line in lines))
        driving.execute(profdata, 'merge', profile, '-o', sources / 'p').succeeded()
        corpus = driving.make_corpus(tmp_path / 'c', 1, '-O2', '-fprofile-use=p')
        (sources / 'p').unlink()
        compiler = Compiler(clang, PROBLEMS[NAMES[0]], corpora.load(corpus).modules[0], 300)
        costs.append(compiler.plain().costs.units['_Z9crowded_0Pii'])
    assert costs[1] == pytest.approx(100 * costs[0], rel=0.01)
