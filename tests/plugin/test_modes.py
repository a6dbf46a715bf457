"""The code generator's modes, inside real clang."""

import pytest

from compiler_opt.llvm import sizes
from compiler_opt.policy import files, packed
from compiler_opt.policy.pins import Pin
from tests import programs
from tests.plugin import policies
from tests.plugin.reading import made, recorded

X86 = '--target=x86_64-linux-gnu'
EVERY = {'frame_pointer_omission', 'minsize', 'jump_tables'}
CONSTANTS = 'void note(int, int); int pick(int x) { note(1, 2); note(3, 4); note(5, 6); return x; }'


def asked(rows):
    return {site.split()[4] for site, row in rows.items() if row['is_mode']}


def compiled(build, folder, source, policy, *flags):
    (folder / 'a.c').write_text(source)
    return made(build(policy and packed.pack(policy), X86, '-c', *flags, 'a.c'), folder)


@pytest.mark.parametrize(
    ('mode', 'source', 'flag'),
    [
        ('frame_pointer_omission', programs.SWITCH, '-fno-omit-frame-pointer'),
        ('minsize', CONSTANTS, '-Os'),
        ('jump_tables', programs.SWITCH, '-fno-jump-tables'),
    ],
)
def test_a_skip_gives_the_code_of_clangs_own_flag(build, tmp_path, mode, source, flag):
    policy = policies.echo().pinned(policies.by_site({f'pick - compile skip {mode} 1': Pin(1)}))
    ours = compiled(build, tmp_path, source, policy)
    assert compiled(build, tmp_path, source, None, flag) == ours
    assert compiled(build, tmp_path, source, None) != ours


@pytest.mark.parametrize(
    ('flags', 'expected'),
    [
        ([X86], EVERY),
        ([X86, '-g'], EVERY),
        ([X86, '-Os'], EVERY - {'minsize'}),
        ([X86, '-fno-asynchronous-unwind-tables'], EVERY - {'minsize'}),
        ([X86, '-fno-jump-tables'], EVERY - {'jump_tables'}),
        ([X86, '-fno-omit-frame-pointer'], {'jump_tables'}),
        ([X86, '-O2'], set()),
        ([X86, '-flto'], set()),
        (['--target=riscv32-unknown-elf'], {'jump_tables'}),
        (['--target=thumbv7em-none-eabi'], set()),
    ],
)
def test_it_asks_only_where_a_mode_is_in_play(build, tmp_path, flags, expected):
    assert asked(recorded(build, tmp_path, programs.SWITCH, '-c', *flags)) == expected


@pytest.mark.parametrize(
    'source',
    [
        'int f(int x) { __asm__ volatile("" : "+r"(x) : : "rbp"); return x; }',
        '__attribute__((preserve_none)) int f(int x) { return x; }',
    ],
)
def test_no_frame_pointer_where_its_register_may_be_claimed(build, tmp_path, source):
    rows = recorded(build, tmp_path, f'{source} int g(int x) {{ return x; }}', '-c', X86)
    assert [site[0] for site in rows if 'frame_pointer_omission' in site] == ['g']


@pytest.mark.parametrize('lto', ['thin', 'full'])
def test_under_lto_the_link_decides(build, tmp_path, lto):
    flags = (X86, f'-flto={lto}', '-fuse-ld=lld', '-shared', '-fPIC', '-nostdlib')
    linked = []
    for action in (0, 1):
        policy = policies.echo().pinned(
            policies.by_site({'pick - link skip minsize 1': Pin(action)})
        )
        recorded(build, tmp_path, CONSTANTS, *flags, policy=policy)
        linked.append(sizes.Program.read((tmp_path / 'out').read_bytes()))
    assert linked[1].stored < linked[0].stored
    assert linked[1].functions['pick'] > linked[0].functions['pick']  # The unwind table pays.


def test_it_sees_what_the_modes_would_change(build, tmp_path):
    source = programs.SWITCH
    source += 'int f(int *p, int x) { *p = 0; note(x / 7, 1000); note(0, -3); return x % 10; }'
    rows = recorded(build, tmp_path, source, '-c', X86)
    names = 'small_constants constant_divisions uniform_stores switch_span switch_ranges'.split()
    seen = [
        [rows[f'{function} - compile skip frame_pointer_omission 1'][name] for name in names]
        for function in ('pick', 'f')
    ]
    assert seen[0][1:] == [0, 0, 10, 5] and seen[1] == [1, 2, 1, 0, 0]


def test_no_network_keeps_a_frame_pointer(compiler):
    advisor = compiler.run(policies.linear(1)).advisor
    answers = {a for s, a in zip(advisor.contexts, advisor.actions, strict=True) if 'frame_p' in s}
    inputs = compiler.problem.inputs(advisor.layout.header)
    assert answers == {0} and not any('pass_frame_pointer_omission' in i.terms for i in inputs)


def test_the_shipped_policy_weighs_constants_against_what_minsize_saves(build, tmp_path):
    shipped = files.load(policies.SHIPPED)
    quotients = ''.join(f'p[{index}] /= {1001 + 2 * index};' for index in range(8))
    source = f'{CONSTANTS} void divide(long *p) {{ {quotients} note(1, 0); }}'
    sites = [f'{function} - compile skip minsize 1' for function in ('pick', 'divide')]
    never, always = (
        shipped.pinned(policies.by_site(dict.fromkeys(sites, Pin(action)))) for action in (0, 1)
    )
    never, always, ours = (
        sizes.object_costs(compiled(build, tmp_path, source, each)).units
        for each in (never, always, shipped)
    )
    assert ours['pick'] < never['pick'] and ours['divide'] < always['divide']
