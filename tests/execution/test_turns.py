"""Several compiles in one clang process give what they give in one process each."""

import dataclasses

import numpy as np
import pytest

from compiler_opt.algorithms import credit
from compiler_opt.corpus import corpus as corpora
from compiler_opt.errors import CompileError
from compiler_opt.execution.compiler import Compiler
from compiler_opt.execution.turns import Turns
from compiler_opt.policy import files, folders
from compiler_opt.policy.advisor import Heuristic, Stochastic
from compiler_opt.problems import PROBLEMS
from tests import driving
from tests.execution.test_host import Always

SHIPPED = files.load(folders.locate('pretrained'))
SIZE = files.load(folders.locate('pretrained-size'))


def compiler_of(clang, corpus, problem=SHIPPED.problem):
    return Compiler(str(clang), problem, corpora.load(corpus).modules[0], 300)


def all_of(episodes):
    return [(e.object_file, e.costs, e.edges, e.advisor.records) for e in episodes]


def test_each_compile_gets_its_own_object_and_remarks(clang, small_corpus):
    def deciders():
        return [Always(1), Stochastic(SHIPPED, np.random.default_rng(0)), Always(0)]

    compiler = compiler_of(clang, small_corpus)
    assert compiler.runs_in_turn
    together = compiler.run_in_turn(deciders())
    assert compiler.compiles == len({episode.object_file for episode in together}) == 3
    assert all_of(together) == all_of(compiler.run(each, edges=True) for each in deciders())


def test_each_compile_under_the_plugin_gets_its_own_policy(clang, small_corpus):
    def deciders():
        sampled = (Stochastic(SIZE, np.random.default_rng(seed)) for seed in range(2))
        return [*sampled, Heuristic(SIZE.problem)]

    compiler = compiler_of(clang, small_corpus, SIZE.problem)
    assert compiler.runs_in_turn
    together = compiler.run_in_turn(deciders())
    assert compiler.compiles == len({episode.object_file for episode in together}) == 3
    assert all_of(together) == all_of(compiler.run(each, edges=True) for each in deciders())


def test_allocation_costs_stay_apart(clang, fast_corpus):
    class Backwards:
        def chooser(self, layout):
            return lambda record: int(layout.features(record)['li_size'][0] < 200)

    compiler = compiler_of(clang, fast_corpus, PROBLEMS['regalloc_priority'])
    deciders = [Heuristic(compiler.problem), Backwards()]
    together = compiler.run_in_turn(deciders)
    assert together[0].costs != together[1].costs
    assert all_of(together) == all_of(compiler.run(each, edges=True) for each in deciders)


def test_a_wrapper_script_and_a_large_module_get_a_process_for_each(clang, small_corpus, tmp_path):
    wrapper = driving.faulty_clang(tmp_path, clang, 'False', 'pass')
    assert not compiler_of(wrapper, small_corpus).runs_in_turn
    compiler = compiler_of(clang, small_corpus)
    compiler.module = dataclasses.replace(compiler.module, size=10**6)
    assert not compiler.runs_in_turn


def test_probes_are_repeated_one_by_one_after_a_failure(clang, small_corpus, monkeypatch):
    def explored():
        compiler = compiler_of(clang, small_corpus)
        rollout = credit.FunctionCredit().explore(compiler, SHIPPED, np.random.default_rng(0))
        return rollout.changes, rollout.failures, compiler.compiles

    def crash(turns):
        failed.append(turns)
        raise CompileError('crashed')

    expected, failed = explored(), []
    monkeypatch.setattr(Turns, 'outputs', crash)
    assert explored() == expected
    assert failed and expected[0]


@pytest.mark.parametrize('headers', [1, 3])
def test_another_number_of_compiles_is_refused(tmp_path, headers):
    class Silent:
        def begin(self, header):
            pass

    turns = Turns([Silent(), Silent()], tmp_path / 'o', tmp_path / 'remarks')
    (tmp_path / 'o').touch()
    with pytest.raises(CompileError, match='in turn'):
        for _ in range(headers):
            (tmp_path / 'remarks').touch()
            turns.begin(SHIPPED.header)
        turns.outputs()
