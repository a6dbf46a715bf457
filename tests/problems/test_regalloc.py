"""Register allocation, through the same trainer and commands as inlining."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from compiler_opt.algorithms.evolution import EvolutionStrategies
from compiler_opt.corpus import corpus as corpora
from compiler_opt.execution.compiler import Compiler
from compiler_opt.llvm.channel import Header, TensorSpec
from compiler_opt.policy import files
from compiler_opt.policy.layout import Layout
from compiler_opt.problems import PROBLEMS
from compiler_opt.training import sampling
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


@pytest.mark.parametrize(
    ('weights', 'others', 'chosen'),
    [
        ([0.5, 0.2, 0.2, 1], {}, 1),  # The lightest, and the first of equals.
        ([0.5, 1, 0.7, 0.5], {}, 3),  # None is lighter than the newcomer.
        ([0.5, 0.2, 0.3, 1], {'mask': [1, 0, 1, 1]}, 2),
        ([0.5, 0.2, 1, 0.6], {'nr_broken_hints': [0.5, 1, 0, 0]}, 0),
        ([0.5, 0.4, 0.1, 1], {'is_hint': [1, 1, 0, 0], 'nr_broken_hints': [1, 0, 0, 0]}, 0),
        ([1, 0.4, 0.1, 0.5], {'is_hint': [1, 0, 0, 0]}, 2),  # A hint is no right to evict.
        ([0.5, 1, 0.7, 0], {'mask': [1, 1, 1, 0], 'nr_urgent': [1, 0, 0, 0]}, 2),
        ([0, np.nan, 0, 0], {}, 3),
        ([np.nan, 0, 0, 0], {'mask': [1, 0, 1, 0]}, 2),
    ],
)
def test_the_eviction_rule(weights, others, chosen):
    features = dict.fromkeys(('is_hint', 'nr_urgent', 'nr_broken_hints'), [0] * 4)
    features |= {'mask': [1] * 4, 'use_def_density': weights} | others
    features = {name: np.array(values, np.float32) for name, values in features.items()}
    assert PROBLEMS['regalloc_eviction'].rule(features) == chosen


def test_each_candidate_is_compared_with_the_rules_by_weight():
    features = dict.fromkeys(('is_hint', 'nr_urgent', 'nr_broken_hints'), [0] * 4)
    features |= {'mask': [1, 1, 0, 1], 'use_def_density': [0.5, 0.2, 0.1, 1]}
    features = {name: np.array(values, np.float32) for name, values in features.items()}
    ratios = PROBLEMS['regalloc_eviction'].rule_ratios(features, np)
    assert ratios == pytest.approx([2.5, 1, 2, 5], rel=1e-4)


def test_the_code_generator_alone_gives_the_same_object(clang, fast_corpus):
    for module in corpora.load(fast_corpus).modules[:3]:
        compiler = Compiler(clang, PROBLEMS[NAMES[0]], module, 300)
        with compiler.past_optimiser():
            late = compiler.plain()
        assert compiler.compiles == 2 and late == compiler.plain()


def test_eviction_starts_as_llvms_own_allocator(clang, fast_corpus, tmp_path, no_export):
    flags = ['--gin_files=regalloc_eviction.gin']
    driving.train(tmp_path, fast_corpus, 'Trainer.num_iterations=0', flags=flags).succeeded()
    policy, evictions = files.load(tmp_path / 'saved_policy'), 0
    for module in corpora.load(fast_corpus).modules:
        compiler = Compiler(clang, policy.problem, module, 300)
        episode = compiler.run(policy)
        layout, records = episode.advisor.layout, episode.advisor.records
        if not np.isnan(layout.parse(records)['use_def_density']).any():  # That hides the weights.
            assert episode.object_file == compiler.plain().object_file
            evictions += sum(action < layout.rows - 1 for action in episode.advisor.actions)
    assert evictions > 10


def test_a_priority_policy_tells_apart_only_ranges_that_come_back(allocators):
    policy = files.load(allocators / 'regalloc_priority' / 'saved_policy')
    layout = Layout(policy.header, policy.problem)
    decisions = layout.parse([bytes(sum(f.size for f in policy.header.features))] * 6).copy()
    decisions['stage'][:, 0] = 1, 1, 1, 2, 2, 2
    decisions['li_size'][:, 0] = 16, 900, 16, 16, 900, 16
    decisions['weight'][:, 0] = 0.01, 0.01, np.inf, 0.01, 0.01, 0.02
    score = policy.scorer(layout)
    scores = [tuple(score(each.tobytes())) for each in decisions]
    assert len(set(scores[:3])) == 1 and len(set(scores)) == 4
    assert policy.problem.is_asked(decisions, policy.encoder.features).tolist() == [0] * 3 + [1] * 3
    assert policy.problem.is_asked(decisions, ['li_size', 'stage', 'weight']).all()


@pytest.fixture
def profiled(clang, tmp_path):
    """Makes a corpus of three modules, whose profile has run one function of the first."""
    tools = [Path(clang).resolve().with_name('llvm-profdata'), 'llvm-profdata']
    if not (profdata := next(filter(None, map(shutil.which, tools)), None)):
        pytest.skip('needs llvm-profdata')
    sources = tmp_path / 'c-sources'
    programs.write_project(sources, 1)
    instrument = ['-O2', '-fprofile-generate', '-S', '-emit-llvm', '-o', '-', 'unit0.cc']
    code = driving.execute(clang, *instrument, cwd=sources).succeeded().out
    counters = int(re.search(r'@__profc__Z9crowded_0Pii = .*?\[(\d+) x i64', code)[1])
    checksum = re.search(r'@__profd__Z9crowded_0Pii = .*? i64 -?\d+, i64 (\d+)', code)[1]

    def make(calls):
        lines = [':ir', '_Z9crowded_0Pii', checksum, counters, *[calls] * counters]
        (profile := sources / 'profile.txt').write_text(''.join(f'{line}\n' for line in lines))
        driving.execute(profdata, 'merge', profile, '-o', sources / 'p').succeeded()
        corpus = driving.make_corpus(tmp_path / 'c', 3, '-O2', '-fprofile-use=p')
        (sources / 'p').unlink()
        return corpus

    return make


def test_a_profile_weighs_each_function_by_its_calls(clang, profiled):
    costs = []
    for calls in (10, 1000):
        compiler = Compiler(
            clang, PROBLEMS[NAMES[0]], corpora.load(profiled(calls)).modules[0], 300
        )
        costs.append(compiler.plain().costs.units['_Z9crowded_0Pii'])
    assert costs[1] == pytest.approx(100 * costs[0], rel=0.01)
    assert costs[0] > 10 * 14  # It loads at least so many values.


def test_no_compile_is_spent_on_code_that_never_runs(profiled, tmp_path, monkeypatch, no_export):
    drawn, collect = [], EvolutionStrategies.collect

    def watched(self, state, iteration):
        drawn.extend(module.name for module in iteration.modules)
        return collect(self, state, iteration)

    monkeypatch.setattr(EvolutionStrategies, 'collect', watched)
    flags = ['--gin_files=regalloc_priority.gin', '--gin_files=es.gin']
    answer = driving.train(tmp_path / 'run', profiled(999), 'Trainer.num_iterations=2', flags=flags)
    assert 'no profile' not in answer.succeeded().out
    assert len(drawn) == 6 and all('unit0' in name for name in drawn)


@pytest.mark.parametrize(
    ('heat', 'drawn'),
    [
        ({}, 'abcd'),
        ({'a': 0, 'b': 0}, 'abcd'),
        ({'a': 900, 'b': 100, 'c': 1, 'd': 0}, 'aaab'),
        ({'a': 5, 'b': 0}, 'aacd'),
    ],
)
def test_modules_are_drawn_by_the_root_of_their_heat(heat, drawn):
    assert ''.join(sampling.by_profiled_cost('abcd', heat)) == drawn
