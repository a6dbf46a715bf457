"""What a function is estimated to cost at run time."""

import json

import pytest

from compiler_opt.corpus import corpus as corpora
from compiler_opt.execution.compiler import Compiler
from compiler_opt.llvm.block_map import FLAGS, Block
from compiler_opt.problems import PROBLEMS, allocation_cost
from compiler_opt.problems.regalloc import Priority
from compiler_opt.run_dir import checkpoints
from compiler_opt.session import identity
from tests import driving


def test_the_score_of_spill_code_weighs_reloads_spills_and_copies_but_not_loops_twice():
    def remark(name, *lines):
        return '\n'.join(['--- !Missed', f'Name:  {name}', 'Function:  f', *lines, '...', ''])

    costs = [
        "  - TotalReloadsCost: '2.0e+00'",
        "  - TotalSpillsCost: '3'",
        "  - TotalCopiesCost: '10'",
    ]
    text = remark('LoopSpillReloadCopies', *costs) + remark('SpillReloadCopies', *costs)
    assert PROBLEMS['regalloc_eviction'].costs(b'', text.encode()).units == {'f': 13}


def test_a_profile_counts_instructions_but_not_by_an_interpreters_final_blocks():
    def block(function, runs, **opcodes):
        lines = ['--- !Analysis', 'Name:  InstructionMix', f'Function:  {function}']
        lines += [f'Hotness:  {runs}'] * (runs is not None)
        return [*lines, *(f"  - INST_{name}:  '{n}'" for name, n in opcodes.items()), '...']

    lines = block('f', 10, MOV32ri=2, RET64=1) + block('f', 1000, ADD32rr=4, JMP64r=1)
    lines += block('never', None, RET64=1) + block('vm', 77, JMP64m=1) * 9
    lines += ['--- !Missed', 'Name:  SpillReloadCopies', 'Function:  vm', 'Hotness:  2']
    lines += [f"  - Total{kind}Cost: '3'" for kind in ('Reloads', 'FoldedReloads', 'Copies')]
    costs = PROBLEMS['regalloc_priority'].costs(b'', '\n'.join(lines).encode())
    assert costs.units == {'f': 5030, 'never': 0, 'vm': 12}


@pytest.mark.parametrize(
    ('counts', 'blocks', 'cost'),
    [
        ([3, 5, 2], [(9, 1), (9, 16), (9, 0.25)], 3 + 20 + 1),
        ([3, 5], [(9, 1), (9, 1024)], 3 + 5 * 32),
        ([4, 5], [(9, 1), (9, 4096)], 2 + 5 * 32),  # Deeper loops scale the whole function down.
        ([3, 5], [(9, 1), (0, 81), (9, 16)], 3 + 20),  # An empty block has no remark.
        ([3, 0, 5], [(9, 1), (0, 81), (9, 16)], 3 + 20),  # One of labels alone has.
        ([3, 0, 5], [(9, 1), (9, 81), (9, 16)], 3 + 20),  # Inline assembly.
        ([3, 5], [], 8),  # It has no symbol.
        ([2] * 8, [(9, 16, True)] * 8, 64),
        ([2] * 9, [(9, 16, True)] * 9, 18),  # An interpreter.
    ],
)
def test_without_a_profile_instructions_count_by_the_root_of_their_frequency(counts, blocks, cost):
    blocks = [Block(size, frequency, bool(jumps)) for size, frequency, *jumps in blocks]
    assert allocation_cost.guessed(counts, blocks) == pytest.approx(cost)


def test_real_code_costs_its_instructions_and_more_in_a_loop(clang, tmp_path):
    (tmp_path / 'a.c').write_text(
        'int more(void);\n'
        'int seven(void) { return 7; }\n'
        'int once(void) { return more() + 1; }\n'
        'int often(void) { int n; while (!(n = more())) {} return n + 1; }\n'
    )
    entry = {'directory': str(tmp_path), 'file': 'a.c', 'arguments': ['clang', '-O2', '-c', 'a.c']}
    (tmp_path / 'compile_commands.json').write_text(json.dumps([entry]))
    driving.call('extract', '--input', tmp_path, '--output_dir', tmp_path / 'corpus').succeeded()
    (module,) = corpora.load(tmp_path / 'corpus').modules
    costs = Compiler(clang, PROBLEMS['regalloc_priority'], module, 300).plain().costs.units
    assert costs['seven'] == 2  # A move and a return.
    assert 2 * costs['once'] < costs['often'] < 6 * costs['once']


@pytest.mark.parametrize(
    ('major', 'has_profile', 'passes', 'mapped'),
    [
        (19, False, 'regalloc|asm-printer', True),
        (19, True, 'regalloc|asm-printer', False),
        (18, False, 'regalloc', False),
    ],
)
def test_the_map_is_asked_for_where_it_is_needed_and_known(major, has_profile, passes, mapped):
    reports = PROBLEMS['regalloc_eviction'].objective.reports(has_profile, major)
    assert reports.remark_passes == passes and (reports.flags == FLAGS) == mapped


def test_a_released_run_keeps_the_cost_that_it_began_with(
    fast_corpus, tmp_path, monkeypatch, no_export
):
    def train(name, iterations):
        flags = ['--gin_files=regalloc_priority.gin', '--gin_files=es.gin']
        bindings = (f'Trainer.num_iterations={iterations}', 'EvolutionStrategies.more_pairs=0')
        driving.train(tmp_path / name, fast_corpus, *bindings, flags=flags).succeeded()
        return checkpoints.load_latest(tmp_path / name).identity['baselines']

    with monkeypatch.context() as released:
        released.setitem(PROBLEMS, Priority.name, Priority().with_objective(None, version=1))
        released.setattr(identity, 'COST_VERSION', 'none was recorded')
        then, _ = train('whole', 2), train('old', 0)
    assert train('old', 1) == train('old', 2) == then != train('new', 0)
    assert driving.timeless(tmp_path / 'old') == driving.timeless(tmp_path / 'whole')
