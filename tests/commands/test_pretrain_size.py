"""The last steps of `pretrain --problem size`, on one small program."""

import itertools

from compiler_opt.commands import arguments, pretrain_size
from compiler_opt.corpus import corpus
from compiler_opt.rollout.compiler import Compiler
from tests import driving
from tests.plugin import policies

SOURCES = {
    'main.c': 'void all(char **); int main(int count, char **words) { all(words); }',
    'all.c': """
    int puts(const char *);
    static void say(const char *text) { puts(text); puts("and"); puts(text); puts("!"); }
    void all(char **words) { say(words[0]); say(words[1]); say(words[2]); say(words[3]); }
    """,
}


def test_the_search_before_a_thin_link_makes_the_program_smaller(clang, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, source in SOURCES.items():
        (tmp_path / name).write_text(source)
    driving.linked_corpus(tmp_path, clang, list(SOURCES), '-flto=thin')
    parser = arguments.Parser('pretrain', None, '')
    parser.add_workers()
    start = policies.linear(0.5, is_pass=-4, at_link=-4, llvm_choice=8)  # It inlines all, early.
    found = pretrain_size._with_best_offsets(start, 'thin', [tmp_path / 'c'], parser.parse_args([]))

    def size(policy):
        flag = f'--policy={policies.saved(policy, tmp_path / "policy")}'
        return driving.call('evaluate', '--data_path=c', flag, '--json').json['policy_linked_bytes']

    assert size(found) < size(start)
    assert len(found.weights[1]) == len(start.weights[1]) + 8  # A unit for each group.


def test_the_last_step_learns_where_to_skip_minsize_and_changes_nothing_else(clang, tmp_path):
    """Small constants gain by it, and divisions lose."""
    source = 'void note(int, int);'
    for count in range(3, 9):
        source += f'int many{count}(int x) {{ {"note(2, 3);" * count} return x; }}'
        quotients = ''.join(f'p[{index}] /= {1001 + 2 * index};' for index in range(count))
        source += f'int few{count}(long *p, int x) {{ {quotients} note(x, 2); return x; }}'
    (tmp_path / 'a.c').write_text(source)
    flags = ('--target=x86_64-linux-gnu', '-ffunction-sections')
    captured = driving.linked_corpus(
        tmp_path, clang, ['a.c'], *flags, link=['-shared', '-nostdlib']
    )
    parser = arguments.Parser('pretrain', None, '')
    parser.add_workers()
    start = policies.linear(-1, knee=10, pass_gvn=4)
    found = pretrain_size._with_modes(start, [captured], parser.parse_args([]))

    def skipped(policy):
        (module,) = corpus.load(captured).modules
        advisor = Compiler(clang, policy.problem, module, 300).run(policy).advisor
        return set(itertools.compress(advisor.contexts, advisor.actions))

    learnt = {f'many{count} - compile skip minsize 1' for count in range(3, 9)}
    assert skipped(start) and skipped(found) == skipped(start) | learnt
