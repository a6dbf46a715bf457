"""What `evaluate` claims, and what it does with damaged corpora, policies and compilers."""

import dataclasses
import json

import numpy as np
import pytest

from compiler_opt.corpus import corpus as corpora
from compiler_opt.llvm import toolchain
from compiler_opt.policy import files, folders
from tests import driving, programs


def evaluate(corpus, policy='pretrained', *flags):
    return driving.call('evaluate', '--data_path', corpus, '--policy', policy, *flags)


def corpus_of(folder, *sources):
    folder.mkdir()
    for index, source in enumerate(sources):
        (folder / f'{index}.cc').write_text(f'void sink(int);\n{source}')
    entries = [{'file': f'{i}.cc', 'command': f'c++ -Oz -c {i}.cc'} for i in range(len(sources))]
    (folder / 'compile_commands.json').write_text(json.dumps(entries))
    driving.call('extract', '--input', folder, '--output_dir', folder / 'c').succeeded()
    return folder / 'c'


def used_once(helper, user):
    body = 'sink(a); sink(a + 1); sink(a * 7); sink(a ^ 5);'
    return (
        f'inline void {helper}(int a) {{ {body} }} void {user}(int a) {{ {helper}(a); sink(0); }}'
    )


def test_the_headline_is_total_bytes_not_a_mean_of_percentages(tmp_path):
    tiny = [used_once(f'h{i}', f'f{i}') for i in range(10)]
    policy = driving.constant_policy(tmp_path / 'p', 1)
    alone = evaluate(corpus_of(tmp_path / 'a', *tiny), policy, '--json').json
    large = 'extern const char table[100000] = {1};'
    both = evaluate(corpus_of(tmp_path / 'b', *tiny, large), policy, '--json').json
    assert alone['linked_saving_percent'] > 10 > 1 > both['linked_saving_percent'] > 0


def test_objects_may_shrink_while_the_program_grows(tmp_path):
    corpus = corpus_of(tmp_path / 'a', *(used_once('same', f'f{i}') for i in range(8)))
    policy = driving.constant_policy(tmp_path / 'p', 1)
    figures = evaluate(corpus, policy, '--json').json
    assert figures['linked_saving_percent'] < 0 < figures['object_saving_percent']
    assert 'more (a regression)' in evaluate(corpus, policy).out
    assert figures['decisions'] == figures['differing_decisions'] == 8
    idle = evaluate(corpus, driving.constant_policy(tmp_path / 'q', 0)).out
    assert "8 decisions, of which 0 differ from LLVM's" in idle and '0.00% saved' in idle


def newer_bitcode(content):
    """Overwrites the identification block, where the epoch is."""
    return content[:12] + b'\xff' * 8 + content[20:]


@pytest.mark.parametrize(
    ('suffix', 'damage'),
    [
        ('.cmd', lambda content: b''),
        ('.cmd', lambda content: content.replace(b'-cc1\0', b'')),
        ('.bc', lambda content: content[:500]),
        ('.bc', newer_bitcode),
        ('.bc', None),
    ],
)
def test_a_bad_module_is_named_and_left_out_of_both_sides(own_corpus, suffix, damage):
    bad, *good = corpora.load(own_corpus).modules
    if damage:
        bad.path(suffix).write_bytes(damage(bad.path(suffix).read_bytes()))
    else:
        bad.path(suffix).unlink()
    answer = evaluate(own_corpus, 'pretrained', '--json')
    assert bad.name in answer.err and (answer.json['modules'], answer.json['failed']) == (3, 1)
    corpora.describe(own_corpus, [module.name for module in good])
    without = evaluate(own_corpus, 'pretrained', '--json').json
    for key in ('baseline_linked_bytes', 'policy_linked_bytes', 'object_saving_percent'):
        assert answer.json[key] == without[key]


@pytest.mark.parametrize(
    ('description', 'words'),
    [
        ({'modules': ['../x.o']}, 'outside the corpus'),
        ({'modules': ['/tmp/x.o']}, 'outside the corpus'),
        ({'modules': []}, 'lists no modules'),
        ({'modules': 'a.o'}, 'list of strings'),
        ({'modules': ['gone.o']}, 'does not build'),
        ({'modules': ['a.o'], 'format_version': 99}, 'upgrade'),
        ({'modules': ['a.o'], 'global_command_override': ['<UNSPECIFIED>']}, 'UNSPECIFIED'),
        ([], 'not a JSON object'),
    ],
)
def test_a_bad_description_is_refused(tmp_path, description, words):
    (tmp_path / 'corpus_description.json').write_text(json.dumps(description))
    evaluate(tmp_path).refuses(words)


def test_a_command_override_replaces_every_command(own_corpus):
    expected = evaluate(own_corpus, 'pretrained', '--json').json['decisions']
    for path in own_corpus.glob('*.cmd'):
        path.unlink()
    path = own_corpus / 'corpus_description.json'
    path.write_text(json.dumps(json.loads(path.read_text()) | {'global_command_override': ['-Oz']}))
    assert evaluate(own_corpus, 'pretrained', '--json').json['decisions'] == expected


def test_a_thinlto_corpus_in_mlgos_format(clang, tmp_path, monkeypatch):
    programs.write_project(tmp_path, 1)
    programs.write_main(tmp_path)
    names = ['main', 'unit0']
    compile_ = [clang, '-Oz', '-flto=thin', '-c', *(f'{name}.cc' for name in names)]
    link = [
        toolchain.find().linker(),
        '--save-temps=import',
        '--thinlto-emit-index-files',
        '-shared',
    ]
    monkeypatch.chdir(tmp_path)
    driving.execute(*compile_).succeeded()
    driving.link_bitcode(*link, 'main.o', 'unit0.o')
    for name in names:
        next(tmp_path.glob(f'{name}.o*.import.bc')).rename(tmp_path / f'{name}.o.bc')
    description = {
        'modules': ['main.o', 'unit0.o'],
        'has_thinlto': True,
        'global_command_override': ['-Oz', '-fPIC'],
    }
    (tmp_path / 'corpus_description.json').write_text(json.dumps(description))
    figures = evaluate(tmp_path, 'pretrained', '--json').json
    assert figures['failed'] == 0 and figures['decisions'] and figures['policy_linked_bytes'] > 1000


def test_a_bad_policy_is_refused(small_corpus, tmp_path):
    evaluate(small_corpus, tmp_path / 'gone').refuses('does not exist')
    evaluate(small_corpus, tmp_path).refuses('neither policy.npz')
    whole = files.load(folders.locate('pretrained'))
    (tmp_path / 'policy.npz').write_bytes(files.serialise(whole)[:3000])
    evaluate(small_corpus, tmp_path).refuses('half copied')
    np.savez(tmp_path / 'policy.npz', description=np.array([object()]))
    evaluate(small_corpus, tmp_path).refuses('allow_pickle=False')
    np.savez_compressed(tmp_path / 'policy.npz', description=np.zeros(70 << 20, 'u1'))
    evaluate(small_corpus, tmp_path).refuses('over 64 MB')
    files.save(
        dataclasses.replace(whole, weights=(np.nan * whole.weights[0], *whole.weights[1:])),
        tmp_path,
    )
    evaluate(small_corpus, tmp_path).refuses('not finite')
    inputs = (whole.encoder.inputs[0]._replace(terms={'novel': 1}), *whole.encoder.inputs[1:])
    files.save(
        dataclasses.replace(whole, encoder=dataclasses.replace(whole.encoder, inputs=inputs)),
        tmp_path,
    )
    evaluate(small_corpus, tmp_path).refuses('needs the features novel')
    np.savez(tmp_path / 'policy.npz', description=np.frombuffer(b'{"format_version": 99}', 'u1'))
    evaluate(small_corpus, tmp_path).refuses('format version 99', 'upgrade')


@pytest.mark.parametrize(
    ('when', 'fault', 'words'),
    [
        ('"--version" in line', 'print("Debian clang version 14.0.6"); sys.exit()', 'clang 14'),
        ('"--version" in line', 'print("gcc 12"); sys.exit()', 'is not clang'),
        (
            '"channel" in line',
            'sys.exit("error: Unknown command line argument")',
            'cannot hand over',
        ),
    ],
)
def test_an_unusable_compiler_is_named_with_its_cure(
    clang, small_corpus, tmp_path, when, fault, words
):
    bad = driving.faulty_clang(tmp_path, clang, when, fault)
    (tmp_path / 'ld.lld').symlink_to(toolchain.find().linker())
    evaluate(small_corpus, 'pretrained', f'--clang_path={bad}').refuses(bad, words, 'setup.sh')
    doctor = driving.call('doctor', f'--clang_path={bad}')
    assert doctor.status == 1 and words in doctor.out


@pytest.mark.parametrize(
    'target', ['thumbv7em-none-eabi', 'riscv32-unknown-elf', 'aarch64-none-elf']
)
def test_embedded_targets(clang, trained, tmp_path, no_export, target):
    corpus = driving.make_corpus(tmp_path / 'c', 3, f'--target={target}')
    warm = f'Trainer.warmstart_policy_dir={trained}'
    algorithm = () if target.startswith('thumb') else driving.LIGHT
    driving.train(
        tmp_path / 'run', corpus, *algorithm, warm, 'Trainer.num_iterations=1'
    ).succeeded()
    figures = evaluate(corpus, tmp_path / 'run', '--json').json
    assert (figures['modules'], figures['failed']) == (3, 0)
    assert figures['linked_saving_percent'] > 0
    predicted = driving.status(tmp_path / 'run')['best_reward']
    assert figures['linked_saving_percent'] == pytest.approx(predicted, abs=1.5)
    assert figures['needs_fitting']


def test_min_saving_is_a_gate(trained, own_corpus):
    flags = ['--policy', trained, '--data_path', own_corpus, '--json']
    saving = driving.call('evaluate', *flags, '--min_saving=1%').json['linked_saving_percent']
    below = driving.call('evaluate', *flags, f'--min_saving={saving + 0.01}')
    below.refuses('below --min_saving', status=1)
    assert 'linked_saving_percent' in below.out
    next(own_corpus.glob('*.bc')).write_bytes(b'BC')
    driving.call('evaluate', *flags, '--min_saving=-99').refuses('1 modules failed', status=1)
