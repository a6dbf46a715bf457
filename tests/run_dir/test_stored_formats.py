"""A corpus, a run and its policy in format 1 must open in every later release.

Never make tests/format-1 anew: add a folder for each new format. Its corpus holds two modules of
`programs.py`, captured with clang 19 so that every supported clang reads it.
"""

import json
import shutil

import pytest

from compiler_opt.policy import files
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
