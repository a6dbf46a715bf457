"""For random pins and options, a run, `evaluate` and a bundle's build give the same bytes."""

import dataclasses
import os
import random

import pytest

from benchmarks.workspace import Workspace
from compiler_opt.corpus import corpus as corpora
from compiler_opt.llvm import elf, toolchain
from compiler_opt.moves import pinning
from compiler_opt.policy import files, folders
from compiler_opt.policy.constraints import Constraints
from compiler_opt.policy.pins import Edits, Pin, text
from compiler_opt.problems import PROBLEMS
from compiler_opt.reward.programs import Linker
from tests import driving, programs

KINDS = ('-flto=thin', '-fno-lto', '-flto=full')
# This machine's programs are also run. The others are linked with no library.
TARGETS = ('', 'thumbv7em-linux-gnueabi', 'riscv32-linux-gnu', 'aarch64-linux-gnu')
BARE = ('-nostdlib', '-static', '-Wl,-e,main,--unresolved-symbols=ignore-all')
SOURCES = ['main.cc', 'unit0.cc', 'unit1.cc']


def random_policy(corpus_path, lot):
    """The shipped network with half of the options, and a pin at one decision in five."""
    policy = files.load(folders.locate('pretrained-size')).constrained(Constraints(is_checked=True))
    with Workspace(corpus_path).builds(corpus_path, policy.problem) as (builds, corpus):
        chosen = {each.key: each for each in corpus.offered_options if lot.random() < 0.5}
        policy = dataclasses.replace(policy, options=tuple(sorted(chosen.values())))
        sites = [s for _, each in builds.under(corpus.name, policy).choices() for s in each.sites]
        pins = {site: Pin(lot.randrange(site.actions)) for site in sites if lot.random() < 0.2}
        policy = policy.pinned(pins)
        build = builds.under(corpus.name, policy)
        # Only those pins stay that overrule the network, its odds or an option.
        *_, needed = pinning.fewer(policy, build)
        assert len(needed.pins) < len(pins)
        assert builds.under(corpus.name, needed, afresh=True).program == build.program
    # The search never drops the user's own edits, whatever they cost.
    return policy.edited(Edits(tuple(text(pins, Edits()).splitlines()[2:])))


@pytest.mark.parametrize('seed', range(int(os.environ.get('POLICIES', len(TARGETS)))))
def test_all_three_agree(clang, tmp_path, seed):
    """POLICIES=12 tries every target with every kind of LTO."""
    target, root = TARGETS[seed % len(TARGETS)], tmp_path / 'run'
    own = [KINDS[seed % len(KINDS)], *[f'--target={target}', '-fno-exceptions'] * bool(target)]
    programs.write_project(tmp_path, 2)
    programs.write_main(tmp_path)
    corpus = driving.linked_corpus(tmp_path, clang, SOURCES, *own, link=BARE * bool(target))
    files.save(random_policy(corpus, random.Random(seed)), tmp_path / 'start')
    assert_bundle_gives_evaluates_bytes(clang, tmp_path, tmp_path / 'start', own)
    short = (f'Trainer.warmstart_policy_dir={tmp_path}/start', 'Trainer.num_iterations=1')
    flags = driving.train_flags(root, corpus, *driving.SHORT_TUNE, 'Tuning.trials=2', quick=short)
    driving.call('tune', *flags).succeeded()
    assert len(files.load(root / 'saved_policy').pins) > 20
    figures = assert_bundle_gives_evaluates_bytes(clang, tmp_path, root, own)
    assert figures['policy_linked_bytes'] == driving.rows(root)[-1]['program_bytes']
    assert figures['linked_saving_percent'] == pytest.approx(driving.status(root)['best_reward'])


@pytest.mark.parametrize(
    'flags',
    [
        '--target=aarch64-linux-gnu -mbranch-protection=standard',
        '--target=riscv32-linux-gnu -march=rv32imafc -mabi=ilp32f',
    ],
)
def test_thin_lto_keeps_what_every_object_must_agree_on(clang, tmp_path, flags):
    """One more object in the link, even an empty one, would drop BTI or clash with the ABI."""
    (tmp_path / 'main.c').write_text('volatile float x; int main(void) { return x * 3; }')
    words = ['-flto=thin', *flags.split()]
    corpus = driving.linked_corpus(tmp_path, clang, ['main.c'], *words, link=BARE)
    captured, tools = corpora.load(corpus), toolchain.find(clang)
    output = Linker.of(tools, captured, PROBLEMS['size']).replay.run(tools)
    (tmp_path / 'measured').write_bytes(output.program)
    assert loaded(tmp_path / 'measured') == loaded(tmp_path / 'app')
    assert len(output.lto_objects) == 1


def assert_bundle_gives_evaluates_bytes(clang, tmp_path, root, flags):
    given = [f'--data_path={tmp_path}/c', f'--policy={root}', f'--output_file={tmp_path}/measured']
    figures = driving.call('evaluate', *given, '--json').json
    driving.call('bundle', f'--policy={root}', f'--output_dir={tmp_path}/b').succeeded()
    words = [clang, '-Oz', '-fwrapv', '-ffunction-sections', '-fdata-sections', *flags]
    driving.execute(*words, '@b/compile.rsp', '-c', *SOURCES, cwd=tmp_path).succeeded()
    words += ['@b/link.rsp', '-Wl,--gc-sections,--icf=all', *(f'{s[:-3]}.o' for s in SOURCES)]
    words += BARE * (is_bare := bool(flags[1:]))
    cached = '-Wl,--thinlto-cache-dir=cache'
    ways = [['-Wl,--thinlto-jobs=1'], ['-Wl,--thinlto-jobs=2'], [cached], [cached]]
    for more in ways if '-flto=thin' in flags else [[]]:
        driving.execute(*words, *more, '-o', 'built', cwd=tmp_path).succeeded()
        assert loaded(tmp_path / 'built') == loaded(tmp_path / 'measured')
    assert is_bare or driving.execute(tmp_path / 'built') == driving.execute(tmp_path / 'app')
    return figures


def loaded(program):
    """Without the build ID, which is a hash of the unloaded sections too."""
    file = elf.Elf(program.read_bytes())
    return [
        (s.name, file.content(s))
        for s in file.sections
        if s.stored_bytes and 'build-id' not in s.name
    ]
