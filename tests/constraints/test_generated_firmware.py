"""Every constraint, on generated Cortex-M programs, as GNU binutils and QEMU see the image."""

import dataclasses
import os

import numpy as np
import pytest

from compiler_opt.policy import files
from tests import binutils, driving, firmware
from tests.plugin import policies

pytestmark = driving.needs(*binutils.TOOLS)
KINDS = [
    ('cortex-m4', ()),
    ('cortex-m4', ('-flto',)),
    ('cortex-m0plus', ()),
    ('cortex-m4', ('-flto=thin',)),
]
SEEDS = range(int(os.environ.get('FIRMWARES', len(KINDS))))


def random_policy(seed, folder):
    """Its choices depend on every feature, and it makes either about as often."""
    shipped, random = files.load(policies.SHIPPED), np.random.default_rng(seed)
    weights = [random.normal(0, len(w) ** -0.5, w.shape).astype('f') for w in shipped.weights]
    return policies.saved(dataclasses.replace(shipped, weights=tuple(weights)), folder)


def bundled(policy, program, name):
    folder = program.folder / f'{name}-bundle'
    driving.call(
        'bundle', '--policy', policy, '--output_dir', folder, '--protect=delay_*'
    ).succeeded()
    return program.build(name, folder)


def assert_placed(plain, built, names):
    for name in names:
        assert built.addresses.get(name, 0) >> 29 == plain.addresses.get(name, 0) >> 29, name
        if name in plain.addresses:
            assert built.called_in_flash(name) <= plain.called_in_flash(name), name


def assert_all_hold(plain, built):
    assert_placed(plain, built, (*firmware.IN_SECTION, *firmware.BY_SCRIPT))
    for name in plain.addresses.keys() & {*firmware.MARKED, *firmware.IN_TABLE, *firmware.NAMED}:
        assert built.instructions(name) == plain.instructions(name), name
    for name in firmware.ENTRIES:
        assert built.depth(name) <= plain.depth(name), name
    for name in firmware.RECURSIVE:
        assert built.frame(name) <= plain.frame(name), name


def tune(program, name, *bindings):
    root = program.folder / name
    answer = driving.call(
        'tune', *driving.train_flags(root, program.folder / 'c', *bindings, quick=())
    )
    return answer.succeeded(), root


@pytest.fixture(params=SEEDS)
def seed(request):
    return request.param


@pytest.fixture
def program(clang, seed, tmp_path):
    cpu, flags = KINDS[seed % len(KINDS)]
    return firmware.Firmware.generate(clang, tmp_path, seed, *flags, cpu=cpu)


def test_the_plugin_alone_enforces_what_the_ir_shows(program, seed, tmp_path):
    """The policy only claims to be fitted, as one would whose program has changed since."""
    plain, policy = (
        binutils.Reading(program.build('plain')),
        random_policy(seed, tmp_path / 'random'),
    )
    files.save(dataclasses.replace(files.load(policy), is_fitted=True), policy)
    built = binutils.Reading(bundled(policy, program, 'random.elf'))
    assert built.addresses != plain.addresses
    assert_placed(plain, built, firmware.IN_SECTION)
    for name in plain.addresses.keys() & {*firmware.MARKED, *firmware.NAMED}:
        assert without_outlining(built, name) == without_outlining(plain, name), name
        assert len(outlined_parts(built, name)) <= len(outlined_parts(plain, name)), name
    for name in firmware.RECURSIVE:
        assert (
            built.frame(name) < plain.frame(name) + 4 * 40
        )  # The large frame has 40 words or more.


def outlined_parts(reading, name):
    return [each for each in reading.instructions(name) if isinstance(each, tuple)]


def without_outlining(reading, name):
    """What it calls, which shows what was inlined."""
    return {callee for _, callee, _ in reading.calls(name)}


def test_a_random_policy_is_made_to_obey(program, seed, tmp_path):
    """`train` keeps its first policy even if that is larger than LLVM's, where `tune` would not."""
    corpus, start = program.capture(), random_policy(seed, tmp_path / 'random')
    bindings = (*driving.LIGHT, f'Trainer.warmstart_policy_dir={start}', 'Trainer.num_iterations=0')
    driving.train(
        tmp_path / 'run', corpus, flags=['--gin_files=size.gin'], quick=bindings
    ).succeeded()
    plain, built = (program.build('plain'), bundled(tmp_path / 'run', program, 'kept'))
    assert_all_hold(binutils.Reading(plain), binutils.Reading(built))


@driving.needs('qemu-system-arm')
@pytest.mark.parametrize('seed', [1])
def test_tuned_firmware_runs_the_same_in_no_more_stack(program):
    program.capture()
    _, root = tune(program, 'run', 'Trainer.num_iterations=2')
    images = (program.build('plain'), bundled(root, program, 'tuned'))
    printed = (
        driving.execute(*firmware.QEMU.split(), each, timeout=300).succeeded().err
        for each in images
    )
    (checksum, mark), (tuned_checksum, tuned_mark) = (each.split() for each in printed)
    assert driving.status(root)['best_reward'] > 0
    assert tuned_checksum == checksum and 300 < int(tuned_mark, 8) <= int(mark, 8) < 0x4000


def test_tune_obeys(program):
    program.capture()
    answer, root = tune(program, 'run', 'Trainer.num_iterations=2', 'Tuning.trials=4')
    assert '4 interrupt handlers' in answer.out and '1 hot' in answer.out
    plain, built = program.build('plain'), bundled(root, program, 'tuned')
    assert_all_hold(binutils.Reading(plain), binutils.Reading(built))
