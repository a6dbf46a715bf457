"""What 197a07a (format 1), a5d5e30 (2) and 693e786 (3 and 4) stored opens in every later release.

Never regenerate these folders: add one for each new format. The corpora hold modules of
`programs.py`, captured with clang 19 so that every supported clang reads it.
"""

import json
import shutil
from pathlib import Path

import pytest

from compiler_opt.llvm import toolchain
from compiler_opt.policy import files, upgrades
from compiler_opt.run_dir import checkpoints
from tests import driving


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(driving.REPOSITORY / 'tests' / 'format-1', tmp_path / 'stored')


def test_the_policy_decides_as_it_did(stored):
    policy = files.load(stored / 'run' / 'saved_policy')
    seen = checkpoints.load_latest(stored / 'run').evidence.decisions
    choices = policy.logits(policy.encoder.encode_table(seen['features']), seen['masks']).argmax(
        axis=1
    )
    assert (choices == seen['actions']).all() and set(choices) == {0, 1}


def test_a_policy_made_with_clang_19_works_with_this_one(stored):
    flags = ['--data_path', stored / 'corpus', '--policy', stored / 'run', '--json']
    assert driving.call('evaluate', *flags).json['linked_saving_percent'] > 1


def test_the_run_opens_and_resumes(stored, clang, no_export):
    root = stored / 'run'
    before = driving.rows(root)
    assert driving.status(root)['stop_reason'] == 'num_iterations'
    driving.call('report', root).succeeded()
    version = json.loads(next(root.glob('checkpoints/*/state.json')).read_text())['identity'][
        'compiler'
    ]
    same = driving.faulty_clang(
        stored, clang, '"--version" in line', f'sys.exit(print({version!r}))'
    )
    flags = [f'--gin_files={root}/config.gin', f'--clang_path={same}']
    more = f'Trainer.num_iterations={len(before)}'
    answer = driving.train(root, stored / 'corpus', more, flags=flags, quick=()).succeeded()
    assert f'Changed since then: Trainer.num_iterations = {len(before)}\n' in answer.out
    *kept, new = driving.rows(root)
    assert kept == before and new['steps'] > before[-1]['steps'] and new['validation_reward'] > 1


def test_a_corpus_with_a_link_and_a_policy_with_pins():
    """A ThinLTO image for Cortex-M4, and what `tune` made of it with clang 19."""
    folder = driving.REPOSITORY / 'tests' / 'format-2'
    flags = ['--data_path', folder / 'corpus', '--policy', folder / 'policy', '--json']
    figures = driving.call('evaluate', *flags).json
    assert figures['link'] == 'real' and figures['linked_saving_percent'] > 3
    assert figures['applied_pins'] == figures['pins'] == 6


@pytest.mark.parametrize('name', ['tuned', 'bundle'])
def test_a_policy_with_deleted_moves_opens_with_one_warning(name):
    folder = driving.REPOSITORY / 'tests' / 'format-4'
    upgrades.warn_of_deleted_moves.cache_clear()
    answer = driving.call(
        'evaluate', f'--data_path={folder}/corpus', f'--policy={folder / name}', '--json'
    )
    assert answer.json['linked_saving_percent'] > 3 and answer.err.count('are dropped') == 1


@pytest.mark.parametrize(
    ('version', 'name', 'iterations'),
    [
        (2, 'run', 4),
        (2, 'tuned', 2),
        (4, 'run', 2),
        (4, 'tuned', 2),
        (4, 'programs', 2),
        (4, 'ppo', 2),
    ],
)
def test_a_run_resumes(version, name, iterations, tmp_path, monkeypatch, clang):
    """Each goes on with the command that it stored. Format 2's `run` was interrupted."""
    if toolchain.find().major != 22:
        pytest.skip('a run resumes only with the clang that began it')
    folder = driving.REPOSITORY / 'tests' / f'format-{version}'
    monkeypatch.chdir(shutil.copytree(folder, tmp_path / 's'))
    root, state = Path(name), checkpoints.load_latest(Path(name))
    assert bool(state.search.penalties) == (name == 'tuned') and not state.credit_memory
    before = driving.rows(root)
    driving.call('report', root).succeeded()
    version = f'sys.exit(print({state.identity["compiler"]!r}))'
    same = driving.faulty_clang(tmp_path, clang, '"--version" in line', version)
    _, command, *flags = json.loads((root / 'run.json').read_text())['command']
    flags += [f'--clang_path={same}', f'--gin_bindings=Trainer.num_iterations={iterations}']
    driving.call(command, *flags).succeeded()
    rows = driving.rows(root)
    assert rows[: len(before) - 1] == before[:-1] and rows[-1]['iteration'] == iterations
    assert rows[-1]['steps'] > before[-1]['steps'] and ('pins' in rows[-1]) == (name == 'tuned')
    figures = driving.call('evaluate', '--data_path=corpus', f'--policy={root}', '--json').json
    assert figures['linked_saving_percent'] == pytest.approx(driving.status(root)['best_reward'])
