"""Training on a program's own link."""

import pytest

from compiler_opt.corpus import corpus as corpora
from compiler_opt.execution.compiler import Compiler
from compiler_opt.policy import files
from compiler_opt.problems import PROBLEMS
from compiler_opt.reward.link import Change, LinkModel
from tests import driving, programs

SOURCES = {
    'main.c': """
        int work(int), twin(int), other_twin(int);
        int main(int n, char **words) {
          switch (n) { case 1: return work(n); case 2: return twin(n); case 3: return work(7);
                       case 4: return other_twin(n); case 5: return work(n * n); } }
    """,
    'used.c': """
        volatile int seen;
        int helper(int x) { seen = x; seen = x * 5; seen = x * 9; seen = x ^ 7; return seen; }
        int work(int x) { return helper(x) + 1; }
        int unused(int x) { return helper(x) * helper(x + 2); }
        int twin(int x) { return seen * x + 11; }
        int other_twin(int x) { return seen * x + 11; }
    """,
    'dead.c': 'int dead(int x) { return x * 3; }',
}


def test_credit_knows_what_is_dropped_and_what_is_folded(clang, tmp_path):
    for name, text in SOURCES.items():
        (tmp_path / name).write_text(text)
    corpus = corpora.load(driving.linked_corpus(tmp_path, clang, list(SOURCES)))
    main, used = corpus.trainable(False)
    assert (main.name, used.name) == ('main.c.o', 'used.c.o') and 'main' in main.shipping().roots
    compiler = Compiler(clang, PROBLEMS['inlining'], used, 300)
    whole = Compiler(clang, PROBLEMS['inlining'], used, 300, as_linked=False).plain().costs.units
    costs = compiler.plain().costs
    assert set(whole) - set(costs.units) == {'unused'} and 'helper' in costs.local
    assert (costs.units['twin'], costs.units['work']) == (whole['twin'] / 2, whole['work'])
    # It is global, so the object keeps it. The link drops it with its last call.
    inlined = compiler.run(files.load(driving.constant_policy(tmp_path / 'p', 1)))
    assert b'.text.helper' in inlined.object_file and 'helper' not in inlined.costs.units
    # The policy cannot see that, so the removal is discounted as a template's is.
    link, removal = LinkModel({used: costs}), Change.between(costs, inlined.costs, ['helper'])
    assert link.gain(used, removal, discount=0.25) == 0.75 * whole['helper']
    assert link.savings({used: (costs, inlined.costs)})[used]['helper'] == whole['helper']


@pytest.mark.parametrize(
    ('lto', 'config', 'trained'),
    [('-fno-lto', 'inlining', 2), ('-flto=thin', 'inlining', 4), ('-flto=full', 'size', 1)],
)
def test_the_reward_is_what_evaluate_measures(clang, tmp_path, no_export, lto, config, trained):
    programs.write_project(tmp_path, 2)
    programs.write_main(tmp_path)
    corpus = driving.linked_corpus(tmp_path, clang, ['main.cc', 'unit0.cc'], lto)
    root, flags = tmp_path / 'run', [f'--gin_files={config}.gin']
    answer = driving.train(root, corpus, 'Trainer.num_iterations=2', flags=flags).succeeded()
    assert f'{trained} training and 2 validation' in answer.out and 'by the real link' in answer.out
    assert (
        driving.rows(root)[-1]['validation_link'] == 'real'
        and not driving.rows(root)[-1]['failed_compiles']
    )
    last = max((root / 'checkpoints').iterdir())
    figures = driving.call('evaluate', '--data_path', corpus, '--policy', last, '--json').json
    assert figures['linked_saving_percent'] == pytest.approx(
        driving.rows(root)[-1]['validation_reward']
    )
    with (corpus / 'link.tar').open('ab') as archive:
        archive.write(bytes(512))
    driving.train(root, corpus, 'Trainer.num_iterations=3', flags=flags).refuses(
        'corpus has changed'
    )
