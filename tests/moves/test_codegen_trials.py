"""Trials in the code generator, within a run."""

import pytest

from benchmarks.workspace import Workspace
from compiler_opt.constraints.call_graph import CallGraph, Node
from compiler_opt.moves.bandit import Bandit
from compiler_opt.moves.codegen_trials import CodegenTrials
from compiler_opt.moves.program_moves import ProgramMap, with_moves
from compiler_opt.moves.trials import StackForecast
from compiler_opt.reward.enforcement import Enforcer
from compiler_opt.run_dir.search_state import SearchState
from tests import driving, programs
from tests.plugin import policies

M0 = ('--target=thumbv6m-none-eabi', '-fno-exceptions', '-flto')
BARE = ('-nostdlib', '-Wl,-e,main,--defsym=__aeabi_memclr4=main')


@pytest.fixture(scope='module')
def firmware(once, clang):
    def make(folder):
        driving.linked_corpus(folder, clang, programs.write_whole(folder, 4), *M0, link=BARE)

    return once('for-codegen', make) / 'c'


def test_the_real_link_confirms_them_and_a_move_that_grows_a_frame_is_left_out(firmware):
    policy, refused = policies.echo(), []
    with Workspace(firmware).builds(firmware, policy.problem) as (builds, corpus):
        builds.keeps_snapshots, enforcer, bandit = True, Enforcer(builds), Bandit(SearchState())
        policy = enforcer.informed(policy)
        before = builds.under(corpus.name, policy)
        program = ProgramMap.of(before, policy)
        trials = CodegenTrials(builds, corpus.name, policy, before)
        trials.take_flips(program)
        left = {site.subject for flips in program.passes.values() for site, _ in flips}
        assert 'gvn' in left and 'machine_cse' not in left

        class Watched(StackForecast):
            def admit(self, gains, changed):
                allowed = super().admit(gains, changed)
                refused.extend(each for each in gains if each not in allowed)
                return allowed

        stack = Watched(enforcer, corpus.name, policy, before)
        for _ in range(6):
            trials.run(bandit.choose(trials.program, 4), bandit, stack)
        policy = with_moves(policy, [each.move for each in trials.kept])
        after = builds.under(corpus.name, policy)
        assert refused and not enforcer.violations(corpus.name, policy, after)
    predicted, real = sum(each.bytes for each in trials.kept), before.rank.cost - after.rank.cost
    assert real > 20 and predicted == pytest.approx(real, abs=8)


def test_a_grown_frame_deepens_its_calls_but_not_its_tail_calls():
    nodes = {'f': Node(8, {'g': 8, 'h': 0}, (8,), 'f')} | {n: Node(4, {}, (), n) for n in 'gh'}
    graph = CallGraph(nodes, frozenset(), frozenset('f'))
    assert graph.with_frames_grown({'f': -8, 'g': 0}) is graph
    assert graph.with_frames_grown({'f': 4}).nodes['f'] == Node(12, {'g': 12, 'h': 0}, (12,), 'f')
