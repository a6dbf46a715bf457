"""What changes beside a run: its corpus, its compiler, its files and the user's."""

import json
import shutil

import pytest

from compiler_opt.corpus import corpus as corpora
from compiler_opt.errors import InputError
from compiler_opt.execution.jobs import Job
from compiler_opt.problems import PROBLEMS
from compiler_opt.reward import evaluation
from compiler_opt.run_dir import checkpoints
from tests import driving, fakes

TWO, SIX = 'Trainer.num_iterations=2', 'Trainer.num_iterations=6'


@pytest.mark.parametrize('file', ['a3.o.bc', 'a3.o.cmd', 'a3.o.profdata'])
def test_an_edit_that_keeps_every_size_is_named(fake, file):
    (fake.corpus / 'a3.o.profdata').write_bytes(b'Oz')
    fake.train(TWO)
    before, content = driving.contents(fake.root), (fake.corpus / file).read_bytes()
    (fake.corpus / file).write_bytes(content.replace(b'Oz', b'Os').replace(b'BC', b'CB'))
    fake.attempt(SIX).refuses('the corpus has changed', 'a/a3.o is different; change it back')
    assert driving.contents(fake.root) == before


def test_a_module_that_changes_during_a_run_ends_it(clang, own_corpus):
    first, second, *_ = corpora.load(own_corpus).pinned().modules
    job = Job(PROBLEMS['inlining'], first, evaluation.baseline)
    assert job.run(clang, 300).value
    shutil.copy(second.path('.bc'), first.path('.bc'))
    with pytest.raises(InputError, match='changed while it was in use'):
        job.run(clang, 300)


def test_a_script_may_change_but_not_the_code_that_it_makes(
    clang, small_corpus, tmp_path, no_export
):
    def train(when, iterations):
        padded = 'sys.argv += ["-mllvm", "-align-all-blocks=5"]'
        script = driving.faulty_clang(tmp_path, clang, f'"-cc1" in line and {when}', padded)
        bindings = [f'Trainer.num_iterations={iterations}', f'clang_path={script}']
        return driving.train(tmp_path / 'run', small_corpus, *bindings, quick=())

    train('False', 0).succeeded()
    train('True', 0).refuses('the compiler has changed', 'now costs')
    train('not True', 0).succeeded()


def test_a_compiler_that_changes_unseen_is_caught_at_a_resume_and_at_a_new_best(fake, monkeypatch):
    fake.rewards = [0, 1, 1, 2]
    fake.train('Trainer.num_iterations=1')
    with monkeypatch.context() as patch:
        patch.setattr(fakes, 'SIZE', 500.0)
        fake.attempt(SIX).refuses('the compiler has changed', 'cost 1000 and now costs 500')
    fake.loss = lambda iteration: monkeypatch.setattr(fakes, 'SIZE', 500.0) or 1.0
    fake.attempt(SIX).refuses('the compiler changed while', status=1)
    assert driving.status(fake.root)['best_reward'] == pytest.approx(1)


def test_a_failed_baseline_is_tried_again_and_a_fuller_validation_wins(fake):
    fake.rewards = [9, 9, 9, 2, 1]
    fake.fails = lambda module, task: module.name == 'a3.o'
    assert fake.train(TWO)['validation_modules'] == 9
    failures = iter([True])
    fake.fails = lambda module, task: module.name == 'a3.o' and next(failures, False)
    status = fake.train(SIX, 'ImprovementPatience.patience=3')
    assert [status[key] for key in ('validation_modules', 'best_iteration', 'iteration')] == [
        10,
        3,
        6,
    ]


def test_a_validation_that_lost_a_module_is_neither_best_nor_a_miss(fake):
    fake.rewards = [0, 1, 9, 9, 0]
    fake.fails = lambda m, task: (
        (task, m.name, len(fake.steps) // 8) == (evaluation.judge, 'a3.o', 1)
    )
    status = fake.train('ImprovementPatience.patience=2')
    assert (status['best_iteration'], status['iteration'], fake.best_age) == (1, 5, 4)
    assert [row.get('validation_lost_modules') for row in fake.rows[1:5]] == [None, 1, 1, None]
    assert fake.answer.err.count('loses a module does not count') == 1


def test_a_warmstart_that_has_seen_the_held_out_modules_is_named(fake):
    large, parent = fakes.write_corpus(fake.folder / 'b', 40), fake.root
    for index in range(40):
        (large / f'b{index}.o.bc').write_text(str(index))
    fake.train(TWO, corpora=large)
    for name, share, seen in (('same', 0.15, False), ('more', 0.5, True)):
        fake.root = fake.folder / name
        warm = f'Trainer.warmstart_policy_dir={parent}/checkpoints/000002'
        status = fake.train(TWO, warm, f'Validation.held_out_share={share}', corpora=large)
        assert ('trained on 14 of the validation modules' in fake.answer.err) == seen
        assert ('trained on 14 validation modules' in status['evidence']) == seen


@pytest.mark.parametrize(
    'name',
    ['config.gin', 'train.log', 'run.json', 'history.jsonl', 'tensorboard/x', 'checkpoints/1/x'],
)
def test_a_folder_that_is_not_a_run_is_never_written_over(fake, name):
    (fake.root / name).parent.mkdir(parents=True)
    (fake.root / name).write_text('["mine"]')
    fake.attempt(TWO).refuses('not a run', name.split('/')[0])
    assert driving.contents(fake.root) == {name: b'["mine"]'}


@pytest.mark.parametrize('name', ['history.jsonl', 'state.json', 'best/policy.npz', 'digests.json'])
def test_a_checkpoint_is_checked_whole(fake, name):
    fake.train(TWO)
    folder = fake.root / 'checkpoints' / '000002'
    if name == 'best/policy.npz':
        shutil.copy(folder / 'policy.npz', folder / name)
    elif name == 'state.json':
        (folder / name).write_text(
            json.dumps(json.loads((folder / name).read_text()) | {'dealt': {}})
        )
    else:
        (folder / 'history.jsonl').write_text(
            (folder / 'history.jsonl').read_text().splitlines()[0]
        )
        (folder / 'digests.json').unlink() if name == 'digests.json' else None
    fake.attempt(SIX).refuses('000002 is damaged', 'earlier one')
    shutil.rmtree(folder)
    assert fake.train(SIX)['epochs'] == 3


def test_a_checkpoint_that_is_being_read_outlives_the_next_saves(fake, monkeypatch):
    fake.train(TWO)
    load = checkpoints._load

    def slowly(folder):
        monkeypatch.setattr(checkpoints, '_load', load)
        fake.train(SIX)
        return load(folder)

    monkeypatch.setattr(checkpoints, '_load', slowly)
    driving.call('report', fake.root).succeeded()
    fake.train('Trainer.num_iterations=7')
    assert sorted(path.name for path in (fake.root / 'checkpoints').iterdir()) == [
        '000000',
        '000007',
    ]


def test_extract_is_refused_beside_train_and_beside_extract(fake, small_corpus, monkeypatch):
    from compiler_opt.corpus import capture

    answers, real = [], capture.capture

    def extract(output=fake.corpus):
        return driving.call(
            'extract', f'--input={small_corpus}-sources', '--output_dir', output, '--num_workers=1'
        )

    fake.loss = lambda iteration: answers.append(extract()) or 1.0
    fake.train('Budget.max_steps=1')

    def meanwhile(*arguments):
        monkeypatch.setattr(capture, 'capture', real)
        answers.append(extract(fake.folder / 'new'))
        return real(*arguments)

    monkeypatch.setattr(capture, 'capture', meanwhile)
    assert 'Captured 4 modules' in extract(fake.folder / 'new').out and len(answers) == 2
    for answer in answers:
        answer.refuses('another command is using')
    assert 'Captured 4 modules' in extract().out and not list(fake.folder.glob('.*'))
