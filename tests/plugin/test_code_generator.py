"""LLVM's options by function, the inline threshold, allocation orders, and snapshots."""

import dataclasses
import re
from pathlib import Path

import pytest

from compiler_opt.llvm import elf, options, plugin, sites, sizes, toolchain
from compiler_opt.llvm.options import Choice
from compiler_opt.llvm.sites import Phase, Site, Verb
from compiler_opt.policy import packed
from compiler_opt.policy.constraints import Constraints
from compiler_opt.policy.pins import Pin
from compiler_opt.reward.code_generator import CodeGenerator
from tests import driving, programs
from tests.plugin import policies

CROWDED = '_Z9crowded_0Pii'
TRIPLES = {
    'arm': 'thumbv7em-linux-gnueabi',
    'thumb1': 'thumbv6m-linux-gnueabi',
    'riscv': 'riscv32-linux-gnu',
    'aarch64': 'aarch64-linux-gnu',
    'x86': 'x86_64-linux-gnu',
}
ONE_OBJECT = ('-c', '-ffunction-sections', '-mno-outline', '-w')


@pytest.fixture
def made(build, tmp_path):
    def run(policy, *flags, record=packed.Record.NOTHING):
        build(policy and packed.pack(policy, record), *flags).succeeded()
        return (tmp_path / 'out').read_bytes()

    return run


@pytest.fixture
def with_orders(clang):
    if toolchain.find(clang).major < plugin.OLDEST_WITH_ORDERS:
        pytest.skip('this clang is too old for allocation orders')


def with_options(*texts, phase=Phase.COMPILE):
    chosen = tuple(Choice(phase, each) for each in texts)
    return dataclasses.replace(
        policies.echo(), options=chosen, constraints=Constraints(is_checked=True)
    )


def adding(subject, action=1, function=CROWDED):
    return policies.echo().pinned(
        {Site.parse(f'{function} - compile add {subject} 1'): Pin(action)}
    )


def code(object_file):
    return dict(driving.loaded(object_file))


def test_python_reads_every_entry_of_the_plugins_lists():
    entries = re.findall(r'^OPTION\((\w+)', sites.listing('options.def'), re.MULTILINE)
    assert [each.flag for each in options.OF_LLVM] == [f'pass_add_{name}' for name in entries]
    families = re.findall(r'^ORDER\((\w+)', sites.listing('orders.def'), re.MULTILINE)
    assert sorted(families) == sorted([*TRIPLES] * sites.ORDERS)
    assert [options.family(triple) for triple in TRIPLES.values()] == list(TRIPLES)


@pytest.mark.parametrize('family', TRIPLES)
def test_options_for_every_function_give_what_llvms_own_flags_give(made, clang, family):
    listed = driving.execute(clang, '-cc1', '-mllvm', '--help-list-hidden').out
    texts = [each.text for each in options.OF_LLVM if family in each.families]
    flags = [f'-mllvm={each}' for each in texts if each.partition('=')[0] in listed]
    line = [f'--target={TRIPLES[family]}', *ONE_OBJECT, 'unit0.cc']
    assert made(with_options(*texts), *line) == made(None, *flags, *line) != made(None, *line)


def test_a_pinned_option_reaches_its_function_alone_and_overrules_the_programs(made):
    line, text = (
        [f'--target={TRIPLES["riscv"]}', *ONE_OBJECT, 'unit0.cc'],
        '-greedy-reverse-local-assignment=true',
    )
    plain, everywhere = (code(made(each, *line)) for each in (None, with_options(text)))
    own, *others = (n for n in plain if n.startswith('.text._Z9') and plain[n] != everywhere[n])
    taking, declining = (
        adding('reverse_assignment', n, own.removeprefix('.text.')) for n in (1, 0)
    )
    assert others and code(made(taking, *line)) == plain | {own: everywhere[own]}
    declined = with_options(text).pinned(declining.pins)
    assert code(made(declined, *line)) == everywhere | {own: plain[own]}


def test_a_huge_function_keeps_llvms_block_layout(made, clang, tmp_path):
    if toolchain.find(clang).major < 20:
        pytest.skip('this clang has no layout for size')
    step = 'if (g(N)) { if (x & N) goto a; x += g(x); } else if (g(-x) > N) goto b;'
    for count, is_bounded in ((20, False), (400, True)):
        body = ''.join(step.replace('N', str(n + 1)) for n in range(count))
        source = f'int g(int); int f(int x) {{ a: x = g(x); b: {body} return x; }}'
        (tmp_path / 'a.cc').write_text(source)
        ours = made(with_options('-apply-ext-tsp-for-size=true'), '-c', 'a.cc')
        assert (ours == made(None, '-c', 'a.cc')) == is_bounded


@pytest.mark.parametrize('threshold', [-15, 25])
def test_the_inline_threshold_is_llvms(made, tmp_path, threshold):
    steps = [''.join(f'x = x * x ^ {n};' for n in range(count)) for count in range(9)]
    callees = ''.join(f'int f{n}(int x) {{ {each} return x; }}' for n, each in enumerate(steps))
    calls = ''.join(f'x = f{n}(x);' for n in range(9))
    (tmp_path / 'a.cc').write_text(f'{callees} int all(int x) {{ {calls} return x; }}')
    line = [*ONE_OBJECT, 'a.cc']
    ours = made(with_options(f'inline_threshold={threshold}'), *line)
    assert ours == made(None, f'-mllvm=-inline-threshold={threshold}', *line) != made(None, *line)


@pytest.mark.usefixtures('with_orders')
@pytest.mark.parametrize('family', TRIPLES)
def test_orders_differ_and_each_reaches_only_its_function(made, family):
    line = [f'--target={TRIPLES[family]}', *ONE_OBJECT, 'unit0.cc']
    plain, own = code(made(None, *line)), f'.text.{CROWDED}'
    found = [code(made(adding('allocation_order', 1 + n), *line)) for n in range(sites.ORDERS)]
    assert len({each[own] for each in found} - {plain[own]}) > 2
    others = [name for name in plain if name.startswith('.text') and name != own]
    assert all(each[name] == plain[name] for each in found for name in others)


def test_the_plugin_needs_no_function_that_takes_a_hidden_class(clang):
    """A libLLVM that GCC built, such as conda-forge's, does not export those."""
    built = elf.read(Path(f'{plugin.built(clang)}{plugin.PLUGIN}').read_bytes())
    needed = [each.name for each in built.symbols(elf.SHT_DYNSYM) if not each.section]
    assert any('4llvm' in name for name in needed)
    assert [name for name in needed if 'RAGreedy' in name] == []


@pytest.mark.usefixtures('with_orders')
def test_an_order_works_under_thinlto_and_keeps_the_programs_meaning(made, tmp_path):
    line = ['-flto=thin', '-fuse-ld=lld', '-fno-inline', 'main.cc', 'unit0.cc']
    plain, printed = made(None, *line), driving.execute(tmp_path / 'out')
    site = Site.parse(f'{CROWDED} - link add allocation_order 1')
    assert made(policies.echo().pinned({site: Pin(2)}), *line) != plain
    assert driving.execute(tmp_path / 'out') == printed


@pytest.mark.parametrize('lto', ['-fno-lto', '-flto=thin', '-flto=full'])
def test_a_snapshot_predicts_the_real_build(made, clang, tmp_path, lto):
    line = [lto, '-fuse-ld=lld', '-mno-outline', '-ffunction-sections', '-w', '-g']
    line += programs.write_whole(tmp_path, 2)
    policy = policies.echo()
    before = sizes.Program.read(made(policy, *line, record=packed.Record.ALL_AND_SNAPSHOT))
    generator = CodeGenerator(plugin.snapshots(tmp_path / 'p'), policy)
    phase = 'compile' if lto == '-fno-lto' else 'link'
    plain = generator.run(clang, {place := f'{CROWDED} - {phase}'}, {}, None)
    assert list(plain.sizes) == [place] and plain.frames[place] > 0
    assert {site.place for site in plain.sites} == {place}
    subjects = {site.subject for site in plain.sites}
    assert {'branch_odds', 'loop_reduce'} <= subjects and 'gvn' not in subjects
    assert ('short_tails' in subjects) == (lto != '-flto=thin')

    pins = {site: Pin(1) for site in plain.sites if site.verb is Verb.ADD}
    trial = generator.run(clang, {place}, pins, list(pins))
    after = sizes.Program.read(made(policy.pinned(pins), *line))
    change = after.functions[CROWDED] - before.functions[CROWDED]
    # A trial also counts the function's unwind entry, which is padded to eight bytes.
    assert change and trial.sizes[place] - plain.sizes[place] == pytest.approx(change, abs=8)
    assert trial.features.keys() == pins.keys()


def test_doctor_names_the_moves_that_this_clang_lacks(clang):
    (line,) = (each for each in driving.call('doctor').out.splitlines() if ' moves: ' in each)
    major = toolchain.find(clang).major
    assert ('ext-tsp' in line, 'register allocation' in line) == (major < 20, major < 21)
    assert 'tail-merge-size' not in line


def test_with_every_move_off_an_lto_object_is_plain_clangs(build, tmp_path):
    (tmp_path / 'a.cc').write_text('void f(int *p) { asm volatile("nop"); *p = 1; }')
    objects = []
    for policy in (None, packed.pack(None), packed.pack(policies.echo())):
        build(policy, '-flto=thin', '-c', 'a.cc').succeeded()
        objects.append((tmp_path / 'out').read_bytes())
    assert objects[0] == objects[1] != objects[2]
