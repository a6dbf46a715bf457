"""The plugin inside real clang."""

import dataclasses
import itertools
import re
import shutil
import struct

import numpy as np
import pytest
import xxhash

from compiler_opt.algorithms import credit
from compiler_opt.errors import InputError
from compiler_opt.execution.compiler import Compiler
from compiler_opt.llvm import options, plugin, toolchain
from compiler_opt.llvm.sites import Phase, Site, Verb
from compiler_opt.policy import files, packed
from compiler_opt.policy.advisor import Heuristic, Stochastic
from compiler_opt.policy.encoder import Encoder
from compiler_opt.policy.pins import Pin
from compiler_opt.problems import PROBLEMS
from compiler_opt.problems.base import Input
from tests import driving, programs
from tests.plugin import policies
from tests.plugin.reading import SITE, made, recorded

SIZE = PROBLEMS['size']


def test_echoing_llvm_gives_plain_clangs_object(compiler):
    episode = compiler.run(Heuristic(SIZE))
    assert (
        episode.object_file
        == compiler.plain().object_file
        == compiler.run(policies.echo()).object_file
    )
    assert {site.split()[3] for site in episode.advisor.contexts} == {'inline', 'skip', 'add'}
    assert sum(episode.advisor.actions) > 0 and episode.advisor.differences() == 0


@pytest.mark.parametrize('lto', ['thin', 'full'])
def test_under_lto_it_echoes_steers_and_ignores_threads(build, tmp_path, lto):
    line = [f'-flto={lto}', '-fuse-ld=lld', 'main.cc', 'unit0.cc', 'unit1.cc']
    plain = made(build(None, *line), tmp_path)
    output = driving.execute(tmp_path / 'out').succeeded().out
    assert made(build(packed.pack(None), *line), tmp_path) == plain
    random = packed.pack(policies.linear(), record=packed.Record.ALL, seed=5)
    one, many = (made(build(random, *line, f'-Wl,--thinlto-jobs={n}'), tmp_path) for n in (1, 3))
    assert one == many != plain and driving.execute(tmp_path / 'out').succeeded().out == output
    sites = [site.split() for _, some, _ in plugin.records(tmp_path / 'p') for site in some]
    assert {('link', 'inline'), ('link', 'skip'), ('compile', 'inline')} <= {
        tuple(s[2:4]) for s in sites
    }


@pytest.mark.parametrize(
    ('activation', 'by_quantile', 'width'), [('relu', False, 96), ('tanh', True, 40 + 8 + 2 + 1)]
)
def test_its_network_is_numpys(compiler, activation, by_quantile, width):
    seen, shipped = compiler.run(Heuristic(SIZE)).advisor, files.load(policies.SHIPPED)
    inputs, random = SIZE.inputs(seen.layout.header), np.random.default_rng(0)
    encoder = Encoder.fit(inputs, seen.layout, seen.layout.parse(seen.records), by_quantile)
    shapes = [(len(inputs), width), (width,), (width, width), (width,), (width, 2), (2,)]
    weights = tuple(random.normal(0, 0.2, shape).astype('f') for shape in shapes)
    policy = dataclasses.replace(shipped, encoder=encoder, weights=weights, activation=activation)

    def odds(advisor):
        layout, decisions = advisor.layout, advisor.layout.parse(advisor.records)
        return policy.logits(encoder.encode(layout, decisions), layout.masks(decisions)) @ [-1, 1]

    weights[-1][1] -= np.median(odds(seen))  # So that both answers are given.
    advisor = compiler.run(policy).advisor
    clear = abs(odds(advisor)) > 1e-3
    asked = SIZE.is_asked(advisor.layout.parse(advisor.records), encoder.features)
    assert (asked * (odds(advisor) > 0) == advisor.actions)[clear].all() and clear.mean() > 0.99
    assert set(advisor.actions) == {0, 1}


def test_sampling_follows_the_odds_and_the_seed(compiler):
    def actions(seed):
        sampling = Stochastic(policies.linear(-1.5), np.random.default_rng(seed))
        advisor = compiler.run(sampling).advisor
        asked = SIZE.is_asked(
            advisor.layout.parse(advisor.records), sampling.policy.encoder.features
        )
        return np.array(advisor.actions)[asked].tolist()

    assert actions(0) == actions(0) != actions(1)
    assert np.mean(actions(0) + actions(1)) == pytest.approx(1 / (1 + np.exp(1.5)), abs=0.05)


def test_it_sees_linkage_and_keeps_the_callers_size_up_to_date(compiler):
    advisor = compiler.run(policies.inlining_all()).advisor
    rows = dict(zip(advisor.contexts, advisor.layout.parse(advisor.records), strict=True))
    calls = {
        site: row
        for site, row in rows.items()
        if site.startswith('_Z11entry_100_0ii - compile inline')
    }
    source = programs.source(100)
    for site, row in calls.items():
        if helper := re.search(r'helper_100_\d_\d', site):
            kind = re.search(rf'(\w*) int {helper[0]}', source)[1]
            assert [row['callee_is_local'], row['callee_is_link_once']] == [
                kind == 'static',
                kind == 'inline',
            ]
    first, second, *_ = calls.values()
    assert (
        second['caller_instructions']
        == first['caller_instructions'] + first['callee_instructions'] - 2
    )


TWO_CALLS = """
int puts(const char *);
static void say(const char *text) { puts(text); puts("and"); puts(text); puts("!"); }
int main(int count, char **words) { say(words[0]); say(words[count - 1]); }
"""


@pytest.mark.parametrize('first', [0, 1])
def test_a_kept_call_holds_its_callee(build, tmp_path, first):
    site = 'main - compile inline say '
    policy = policies.echo().pinned(policies.by_site({f'{site}1': Pin(first)}))
    rows = recorded(build, tmp_path, TWO_CALLS, '-c', policy=policy)
    assert [rows[f'{site}{n}']['callee_is_held'] for n in (1, 2)] == [0, 1 - first]
    assert [rows[f'{site}{n}']['is_last_call'] for n in (1, 2)] == [0, first]


@pytest.mark.parametrize('lto', ['thin', 'full', None])
def test_it_sees_the_kind_of_lto_before_the_link_and_in_it(build, tmp_path, lto):
    rows = recorded(build, tmp_path, TWO_CALLS, '-fuse-ld=lld', *[f'-flto={lto}'] * bool(lto))
    seen = {(row['at_link'], row['thin_lto'], row['full_lto']) for row in rows.values()}
    assert seen == {(at_link, lto == 'thin', lto == 'full') for at_link in (0, bool(lto))}


def test_under_lto_it_sees_which_callees_are_alike(build, tmp_path):
    """Two differ in a type's name alone, one in a constant, and one in what its callee does."""
    source = """
    struct a { int x, y; }; struct b { int x, y; }; int g(int), h(int);
    int to_g(int x) { return g(x); } int also_to_g(int x) { return g(x); }
    int to_h(int x) { return h(x); }
    int one(struct a *p) { return to_g(p->y + 1); }
    int two(struct b *p) { return also_to_g(p->y + 1); }
    int more(struct a *p) { return to_g(p->y + 2); }
    int other(struct a *p) { return to_h(p->y + 1); }
    int f(void *p) { return one(p) + two(p) + more(p) + other(p); }
    """
    rows = recorded(build, tmp_path, source, '-c', '-flto', policy=policies.echo().echo())
    names = ('one', 'two', 'more', 'other')
    assert [rows[f'f - compile inline {n} 1']['callee_twins'] for n in names] == [1, 1, 0, 0]
    assert rows['one - compile inline to_g 1']['caller_twins'] == 1


EXPORTS = """
int puts(const char *);
static int count;
int say(const char *text) { return puts(text) + puts("and") + puts(text) + puts("!"); }
int next(void) { return ++count; }
int same(int x) { return x + 1; }
__attribute__((noinline)) int apart(const char *text) { return say(text) + 1; }
int only(const char *text) { return apart(text); }
"""
IMPORTER = """
int say(const char *), next(void), same(int), apart(const char *), only(const char *);
int main(int n, char **words) { return say(*words) + next() + same(n) + apart("") + only(""); }
"""


@pytest.mark.parametrize('skipped', [0, 1])
def test_a_function_that_is_not_imported_may_still_be_inlined_at_home(build, tmp_path, skipped):
    (tmp_path / 'b.c').write_text(EXPORTS)
    policy = policies.echo().pinned(policies.by_site({'say - compile skip import 1': Pin(skipped)}))
    rows = recorded(build, tmp_path, IMPORTER, '-flto=thin', '-fuse-ld=lld', 'b.c', policy=policy)
    assert ('main - link inline say 1' in rows) != skipped
    assert {'main - link inline next 1', 'apart - link inline say 1'} <= rows.keys()
    assert not [site for site in rows if ' inline apart ' in site]


@pytest.mark.parametrize('flags', [[], ['-g'], ['-ffat-lto-objects']])
def test_a_link_without_the_plugin_is_not_hindered_by_the_marks(build, tmp_path, flags):
    """One module has nothing to import, so the program is to be the same."""
    (tmp_path / 'a.c').write_text(EXPORTS + IMPORTER)
    marks = {f'{name} - compile skip import 1': Pin(1) for name in ('say', 'next', 'only', 'main')}
    objects, linked = [], []
    for policy in (None, packed.pack(policies.echo().pinned(policies.by_site(marks)))):
        objects.append(made(build(policy, '-flto=thin', *flags, '-c', 'a.c'), tmp_path))
        (tmp_path / 'out').rename(tmp_path / 'a.o')
        linked.append(made(build(None, '-flto=thin', *flags, '-fuse-ld=lld', 'a.o'), tmp_path))
    assert objects[0] != objects[1] and linked[0] == linked[1]


@pytest.mark.parametrize('flag', ['-flto=thin', '-flto=full', '-fno-lto'])
def test_imports_are_asked_about_before_a_thin_link_alone(build, tmp_path, flag):
    rows = recorded(build, tmp_path, EXPORTS, '-c', flag)
    seen = {
        site.split()[0]: (row['names_own_symbol'], row['is_wrapper'])
        for site, row in rows.items()
        if ' skip import ' in site
    }
    expected = {'say': (1, 0), 'next': (1, 1), 'same': (0, 1), 'only': (1, 1)}
    assert seen == (expected if flag == '-flto=thin' else {})


def test_the_import_rule_keeps_home_what_names_its_modules_symbols(build, tmp_path):
    policy = dataclasses.replace(policies.echo(), limits_imports=True)
    rows = recorded(build, tmp_path, EXPORTS, '-c', '-flto=thin', policy=policy)
    assert [site for site, row in rows.items() if row['action'] != row['llvm_choice']] == [
        'say - compile skip import 1'
    ]


def test_it_sees_what_passes_look_for(build, tmp_path):
    source = """
    struct pair { int a, b; };
    int work(int);
    int f(struct pair *p, struct pair *q, int n) {
      int sum = p->b;
      while (work(n--)) sum += work(7) * work(7) + p->b;
      q->a = q->b = 0;
      return sum;
    }"""
    expected = {
        'loop_calls': 3,
        'repeated_callees': 2,
        'loads_repeated_across_calls': 1,
        'loop_counters': 2,
        'adjacent_constant_stores': 1,
        'branches': 1,
        'switches': 0,
    }
    for flags in ([], ['-g']):
        row = recorded(build, tmp_path, source, '-c', *flags)['f - compile skip gvn 1']
        assert {name: row[name] for name in expected} == expected


def test_a_record_without_skips_still_has_those_that_are_pinned(compiler):
    policy = policies.echo().pinned(policies.by_site({SITE: Pin(1)}))
    records = packed.Record.ALL, packed.Record.CALLS_AND_PINS
    whole, short = (compiler.run(packed.Packed(packed.pack(policy, each))) for each in records)
    calls = [site for site in whole.advisor.contexts if ' inline ' in site]
    assert calls and sorted(short.advisor.contexts) == sorted([*calls, SITE])
    assert short.object_file == whole.object_file


def test_a_pass_that_the_network_has_no_input_for_runs_unless_it_is_pinned(compiler):
    always, site = policies.linear(1), SITE.replace('early_cse', 'branch_folder')
    inputs = [
        Input({'is_pass': 1}) if 'pass_branch_folder' in each.terms else each
        for each in always.encoder.inputs
    ]
    always = dataclasses.replace(
        always, encoder=dataclasses.replace(always.encoder, inputs=tuple(inputs))
    )
    advisor = compiler.run(always).advisor
    asked = SIZE.is_asked(advisor.layout.parse(advisor.records), always.encoder.features)
    assert advisor.actions == asked.tolist() and not asked[advisor.contexts.index(site)]
    advisor = compiler.run(always.pinned(policies.by_site({site: Pin(1)}))).advisor
    assert advisor.actions[advisor.contexts.index(site)] == 1


def test_skipping_the_passes_that_were_idle_changes_nothing(compiler):
    plain = compiler.run(policies.echo())
    marks = dict(zip(plain.advisor.contexts, plain.advisor.idle, strict=True))
    idle = {site: Pin(1) for site, mark in marks.items() if mark}
    assert len(idle) > 20 and all(' skip ' in site for site in idle)
    assert not marks[SITE.replace('early_cse', 'sroa')]
    assert (
        compiler.run(policies.echo().pinned(policies.by_site(idle))).object_file
        == plain.object_file
    )


@pytest.mark.parametrize('skip_weight', [0, 1])
def test_probes_skip_no_idle_pass_and_none_at_weight_0(compiler, skip_weight, monkeypatch):
    pinned, run = [], Compiler.run
    monkeypatch.setattr(Compiler, 'run', lambda c, p, **more: pinned.append(p) or run(c, p, **more))
    chosen = credit.FunctionCredit(probe_compiles=8, skip_weight=skip_weight)
    chosen.explore(compiler, policies.echo(), np.random.default_rng(0))
    plain = compiler.run(policies.echo()).advisor
    skips = {str(site) for policy in pinned for site in policy.pins if not site.is_call}
    assert any(each.pins for each in pinned) and bool(skips) == skip_weight
    assert skips.isdisjoint(itertools.compress(plain.contexts, plain.idle))


def test_every_listed_pass_is_asked_about_on_some_target(build, tmp_path):
    asked = set()
    with (tmp_path / 'unit0.cc').open('a') as source:
        source.write(programs.SWITCH)
    targets = ('x86_64-linux-gnu', 'thumbv7em-none-eabi', 'aarch64-none-elf')
    for flag in (*(f'--target={each}' for each in targets), '-flto=thin'):
        build(packed.pack(None, record=packed.Record.ALL), flag, '-c', 'unit0.cc').succeeded()
        asked |= {site.split()[4] for _, some, _ in plugin.records(tmp_path / 'p') for site in some}
    listed = re.findall(r'^PASS\((\w+)', (plugin.SOURCE / 'passes.def').read_text(), re.MULTILINE)
    assert len(listed) > 20 and set(listed) - asked == set()


def test_growth_is_limited(build, tmp_path):
    """Inlining everything here would make 2 ** 30 copies."""
    levels = (f'inline void f{n}(int x) {{ f{n - 1}(x); f{n - 1}(x + 1); }}' for n in range(1, 31))
    (tmp_path / 'deep.cc').write_text(f'void f0(int); {" ".join(levels)} void g() {{ f30(1); }}')
    assert (
        len(made(build(packed.pack(policies.inlining_all()), '-c', 'deep.cc'), tmp_path)) < 500_000
    )


def test_what_is_not_for_size_or_not_free_is_left_to_llvm(build, tmp_path):
    always = packed.pack(policies.linear(1))
    for level in ('-O0', '-O2'):
        line = [level, '-c', 'unit0.cc']
        assert made(build(always, *line), tmp_path) == made(build(None, *line), tmp_path)
    (tmp_path / 'a.c').write_text(
        '__attribute__((noinline)) static int no(int x) { return x * 3; }\n'
        '__attribute__((weak)) int weak(int x) { return x; }\n'
        '__attribute__((always_inline)) static int yes(int x) { return x + 1; }\n'
        'int f(int x) { return x ? f(x - 1) * no(x) + weak(x) + yes(x) : 1; }\n'
    )
    build(packed.pack(policies.linear(1), record=packed.Record.ALL), '-c', 'a.c').succeeded()
    ((_, sites, _),) = plugin.records(tmp_path / 'p')
    assert sites and not [site for site in sites if ' inline ' in site]


def test_the_flag_may_be_given_twice(build, tmp_path):
    policy, line = packed.pack(policies.inlining_all()), ['-c', 'unit0.cc']
    twice = made(build(policy, f'-fpass-plugin={tmp_path}/p.so', *line), tmp_path)
    assert twice == made(build(policy, *line), tmp_path)


def resealed(change):
    """Damage that the checksum does not show."""
    head, _, rest = packed.pack(policies.echo()).partition(b'\n')
    body = change(rest[8:])
    return head + b'\n' + struct.pack('<Q', xxhash.xxh3_64_intdigest(body)) + body


@pytest.mark.parametrize(
    ('content', 'words'),
    [
        (lambda: b'', 'not a policy'),
        (lambda: (policies.SHIPPED / 'policy.npz').read_bytes(), 'not a policy'),
        (lambda: packed.pack(policies.echo())[:-9], 'damaged'),
        (lambda: resealed(lambda body: body[: len(body) // 2]), 'damaged'),
        (lambda: resealed(lambda body: body[:10] + b'\xff' * 40), 'damaged'),
        (lambda: resealed(lambda body: body.replace(b'is_tail', b'is_head')), 'feature is_head'),
    ],
)
def test_a_bad_policy_is_an_error_that_names_it(build, tmp_path, content, words):
    answer = build(content(), '-c', 'unit0.cc')
    assert answer.status == 1 and not (tmp_path / 'out').exists()
    assert re.match(f'error: {tmp_path}/p.policy .*{words}.*bundle', answer.err)


@driving.needs('clang-19', 'clang-22')
def test_another_llvm_is_an_error_that_says_what_to_do(build, clang):
    other = shutil.which('clang-22' if toolchain.find(clang).major == 19 else 'clang-19')
    answer = build(packed.pack(None), '-c', 'unit0.cc', compiler=other)
    assert answer.status == 1 and re.match(
        r'error: .* is for LLVM .*bundle --clang_path', answer.err
    )


def test_missing_headers_are_named(clang, tmp_path):
    bare = driving.faulty_clang(
        tmp_path, clang, '"resource-dir" in line', 'sys.exit(print("/a/b/c/d"))'
    )
    with pytest.raises(InputError, match=r'apt install llvm-\d+-dev'):
        plugin.headers(toolchain.find(str(bare)))


@pytest.mark.parametrize('lto', ['-fno-lto', '-flto'])
def test_extras_and_options_change_code_and_keep_its_meaning(build, tmp_path, lto):
    line = [lto, '-Os', '-fuse-ld=lld', 'main.cc', 'unit0.cc']
    plain = made(build(packed.pack(None, packed.Record.ALL), *line), tmp_path)
    output = driving.execute(tmp_path / 'out').succeeded().out
    met = [Site.parse(site) for _, some, _ in plugin.records(tmp_path / 'p') for site in some]
    extras = [site for site in met if site.verb is Verb.ADD]
    assert {'minsize', 'branch_odds', 'short_tails'} <= {site.subject for site in extras}
    phase = Phase.LINK if lto == '-flto' else Phase.COMPILE
    offered = [each for each in options.offered('x86_64', (phase,)) if each.text[0] == '-']
    echo, programs_made = policies.echo(), {plain}
    for policy in (
        echo.pinned({site: Pin(1) for site in extras if site.subject == 'minsize'}),
        echo.pinned({site: Pin(4) for site in extras if site.subject == 'branch_odds'}),
        echo.pinned({site: Pin(1) for site in extras}),
        dataclasses.replace(echo, options=tuple(offered)),
    ):
        program = made(build(packed.pack(policy), *line), tmp_path)
        assert program not in programs_made
        assert driving.execute(tmp_path / 'out').succeeded().out == output
        programs_made.add(program)
