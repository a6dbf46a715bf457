"""`tune`, with real clang and programs that run."""

import itertools
import platform
import shutil

import pytest

from compiler_opt.llvm import sizes
from compiler_opt.policy import files
from tests import driving, programs
from tests.moves.conftest import evaluate, tune
from tests.plugin import policies


def test_it_only_shrinks_and_evaluate_agrees(tuned, project):
    rewards = [row['validation_reward'] for row in driving.rows(tuned)]
    assert rewards[0] == 0 and rewards == sorted(rewards) and rewards[-1] > 1
    figures = evaluate(tuned, project / 'c')
    assert figures['linked_saving_percent'] == pytest.approx(rewards[-1])
    lines = (tuned / 'saved_policy' / 'pins.txt').read_text().splitlines()[2:]
    assert figures['pins'] == figures['applied_pins'] == len(lines) and lines == sorted(lines)
    assert lines[0].startswith('* * compile inline ') and 'bytes_saved_by_pins' not in figures
    # Only in the one large function do pins repeat the network's choice, which is to run a pass.
    same = [line.split()[0] for line in lines if ' skip ' in line and ': no ' in line]
    assert set(same) == {'_Z9crowded_0Pii'}
    assert len(lines) - len(same) <= figures['differing_decisions']
    assert driving.curve(tuned, 'reward/validation') == [0, 1, 2]
    assert driving.status(tuned)['next_command'].startswith('compiler-opt tune ')


def test_the_report_says_where_the_bytes_came_from(tuned, tmp_path):
    root = shutil.copytree(tuned, tmp_path / 'run')
    driving.call('report', root).succeeded()
    page = next(root.glob('*.html')).read_text()
    assert 'Where the bytes came from' in page and '<td>skip ' in page and 'crowded_0(' in page


def test_a_resumed_run_equals_an_unbroken_one(tuned, project, tmp_path):
    tune(tmp_path, project, 'Trainer.num_iterations=1').succeeded()
    tune(tmp_path, project, flags=['--num_workers=1']).succeeded()
    assert driving.timeless(tmp_path) == driving.timeless(tuned)
    assert driving.contents(tmp_path / 'saved_policy') == driving.contents(tuned / 'saved_policy')


def test_a_start_that_is_larger_than_llvms_gives_way_to_that(project, tmp_path):
    worse = policies.saved(
        policies.linear(-1, pass_sroa=4, pass_instcombine=4, pass_codegenprepare=4),
        tmp_path / 'worse',
    )
    assert evaluate(worse, project / 'c')['linked_saving_percent'] < 0
    tune(tmp_path / 'run', project, 'Trainer.num_iterations=0', start=worse).succeeded()
    assert evaluate(tmp_path / 'run', project / 'c')['differing_decisions'] == 0


def test_pins_outlast_an_edit_and_tuning_goes_on_from_them(tuned, project, clang, tmp_path):
    edited = shutil.copytree(project, tmp_path / 'edited')
    source = programs.source(0).replace('while (n--) {', 'while (n--) {' + 'sink(n * v0);' * 200)
    (edited / 'unit0.cc').write_text(source)
    figures = evaluate(tuned, driving.linked_corpus(edited, clang, ['main.cc', 'unit0.cc']))
    assert 0 < figures['applied_pins'] < figures['pins']
    # The network repeats LLVM's choices.
    saved = figures['baseline_linked_bytes'] - figures['policy_linked_bytes']
    assert figures['bytes_saved_by_pins'] == saved > 0
    tune(tmp_path / 'run', edited, 'Trainer.num_iterations=0', start=tuned).succeeded()
    assert driving.status(tmp_path / 'run')['best_reward'] == pytest.approx(
        figures['linked_saving_percent']
    )


def test_a_decision_that_fails_the_check_is_found_and_dropped(tuned, project, tmp_path):
    name = '_Z9crowded_0Pii'
    size = sizes.Program.read((project / 'app').read_bytes()).functions[name]
    assert any(site.function == name for site in files.load(tuned / 'saved_policy').pins)
    check = driving.script(
        tmp_path / 'my check',
        'from compiler_opt.llvm.sizes import Program\n'
        f'sys.exit(Program.read(open(sys.argv[1], "rb").read()).functions["{name}"] != {size})',
    )
    answer = tune(tmp_path / 'run', project, flags=[f'--check="{check}" {{}}']).succeeded()
    dropped = list(
        itertools.chain(*(row['failed_checks'] for row in driving.rows(tmp_path / 'run')[1:]))
    )
    assert dropped and all(site.startswith(name) and site in answer.err for site in dropped)
    kept = {str(s): pin for s, pin in files.load(tmp_path / 'run' / 'saved_policy').pins.items()}
    assert kept and not any(kept[site].action for site in kept.keys() & dropped)
    changed = [
        str(evaluate(each, project / 'c')['functions']) for each in (tuned, tmp_path / 'run')
    ]
    assert ['crowded_0' in each for each in changed] == [True, False]


@pytest.mark.skipif(platform.machine() != 'x86_64', reason='the mode is for x86')
def test_it_keeps_frame_pointers_only_if_the_stack_may_grow(tuned, project, tmp_path):
    tune(tmp_path, project, 'Tuning.may_grow_stack=True').succeeded()
    pins = [(each / 'saved_policy' / 'pins.txt').read_text() for each in (tuned, tmp_path)]
    assert ['skip frame_pointer_omission 1: yes' in each for each in pins] == [False, True]


def test_bad_use(project, small_corpus, tmp_path):
    tune(tmp_path / 'a', project, flags=['--check=make test']).refuses('{}')
    tune(tmp_path / 'a', project, flags=['--check="{}']).refuses('quote')
    tune(tmp_path / 'a', project, flags=['--check=false {}']).refuses('without any policy')
    tune(tmp_path / 'b', project, flags=[f'--data_path={small_corpus}']).refuses('one program')
    flags = driving.train_flags(tmp_path / 'c', small_corpus, quick=())
    driving.call('tune', *flags, '--check={}').refuses('--target')
