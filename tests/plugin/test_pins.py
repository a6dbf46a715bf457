"""Pins: when the plugin applies them, and their file."""

import pytest

from compiler_opt.errors import InputError
from compiler_opt.llvm import plugin
from compiler_opt.llvm.sites import Site
from compiler_opt.policy import packed, pins
from compiler_opt.policy.pins import Pin
from tests.plugin import policies
from tests.plugin.reading import SITE, recorded

EVERY_CALL = '* * compile inline say *'
TWO_CALLERS = """
int puts(const char *);
static void say(const char *text) { puts(text); puts("and"); puts(text); puts("!"); }
void first(const char *text) { say(text); }
void second(const char *text) { say(text + 1); }
"""


@pytest.fixture
def inlined(build, tmp_path):
    """The functions that inline `say`, with a pin for its every call as it is in `TWO_CALLERS`."""
    row = recorded(build, tmp_path, TWO_CALLERS, '-c')['first - compile inline say 1']
    assert (row['llvm_choice'], row['callee_first_calls']) == (0, 2)
    shared = {EVERY_CALL: Pin(1, row['callee_first_size'], 2)}

    def callers(source, more=(), flags=()):
        for old in tmp_path.glob('p.*.sites'):
            old.unlink()
        policy = policies.echo().pinned(policies.by_site(shared | dict(more)))
        rows = recorded(build, tmp_path, source, '-c', *flags, policy=policy)
        return sorted(s.split()[0] for s, row in rows.items() if ' say 1' in s and row['action'])

    return callers


def test_a_pin_for_every_call_outlasts_edits_to_the_callers(inlined):
    assert inlined(TWO_CALLERS) == inlined(TWO_CALLERS, flags=['-g']) == ['first', 'second']
    assert inlined(TWO_CALLERS.replace('second', 'renamed')) == ['first', 'renamed']
    grown = TWO_CALLERS.replace('say(text + 1);', 'say(text + 1);' + 'puts(text);' * 50)
    assert inlined(grown) == ['first', 'second']


def test_it_lapses_as_a_whole_once_the_callee_has_grown_or_has_more_calls(inlined):
    assert inlined(TWO_CALLERS + 'void third(void) { say("x"); }') == []
    assert inlined(TWO_CALLERS.replace('puts("!");', 'puts("!");' * 50)) == []


def test_a_calls_own_pin_comes_first_and_falls_back_to_the_network(inlined):
    site = 'first - compile inline say 1'
    assert inlined(TWO_CALLERS, {site: Pin(0)}) == ['second']
    assert inlined(TWO_CALLERS, {site: Pin(1, 1000)}) == ['second']


def test_a_pin_wins_while_it_fits(compiler):
    def action(*pin):
        others = {f'{letter} - compile skip gvn 1': Pin(1) for letter in 'AZ_az'}
        advisor = compiler.run(
            policies.echo().pinned(policies.by_site(others | {SITE: Pin(*pin)}))
        ).advisor
        assert sum(advisor.pinned) == advisor.differences()
        row = advisor.layout.parse(advisor.records)[advisor.contexts.index(SITE)]
        return advisor.differences(), int(row['caller_first_size'][0])

    fired, size = action(1)
    least, most = -(-2 * size // 3), 3 * size // 2
    edges = (least - 1, least, most, most + 1)
    assert fired and [action(1, each)[0] for each in edges] == [0, 1, 1, 0]
    # `tune` must know the plugin's rule, to save pins that apply.
    assert [Pin(1, each).fits(size) for each in edges] == [False, True, True, False]


def test_pins_as_people_save_them(tmp_path):
    wanted = {SITE: Pin(1, 30), 'f a.c link inline g 2': Pin(0)}
    wanted |= {'* * link inline g *': Pin(1, 12, 3), '* * compile inline h *': Pin(0)}
    wanted = policies.by_site(wanted)
    text = pins.text(wanted, pins.Edits()).replace(' 0\n', '\n\n').replace(' skip', '\t skip')
    (tmp_path / pins.FILE).write_bytes(text.replace('\n', ' \r\n').encode('utf-8-sig'))
    assert pins.read(tmp_path) == (wanted, pins.Edits())


@pytest.mark.parametrize(
    'line',
    [
        '<<<<<<< HEAD',
        '* * compile skip gvn *: yes',
        '* * compile inline g 1: yes',
        'f - compile inline g *: yes',
        'f - compile inline g 1: yes 12 3',
    ],
)
def test_a_line_that_the_plugin_could_not_apply_is_refused(tmp_path, line):
    (tmp_path / pins.FILE).write_text(f'{line}\n')
    with pytest.raises(InputError, match='line 1 of'):
        pins.read(tmp_path)


def test_a_pin_keeps_a_call_with_a_large_frame_that_llvm_would_inline(build, tmp_path):
    source = """void fill(int *);
    static void report(void) { int line[99]; fill(line); fill(line + 1); }
    void walk(void) { report(); }"""
    site = 'walk - compile inline report 1'
    assert site not in recorded(build, tmp_path, source, '-c', policy=policies.echo())
    for old in tmp_path.glob('p.*.sites'):
        old.unlink()
    pinned = policies.echo().pinned(policies.by_site({site: Pin(0, 2)}))
    row = recorded(build, tmp_path, source, '-c', policy=pinned)[site]
    assert (row['llvm_choice'], row['action']) == (1, 0)


def test_an_action_is_a_number_and_must_be_one_that_the_decision_has(compiler, tmp_path):
    (tmp_path / pins.FILE).write_text(f'{SITE}: 1')
    assert list(pins.read(tmp_path)[0].values()) == [Pin(1)]
    (tmp_path / pins.FILE).write_text(f'{SITE}: 2')
    with pytest.raises(InputError, match='line 1'):
        pins.read(tmp_path)
    advisor = compiler.run(policies.echo().pinned(policies.by_site({SITE: Pin(2)}))).advisor
    assert not any(advisor.pinned)


def test_static_namesakes_keep_their_names_in_a_full_link(build, tmp_path):
    twin = 'static __attribute__((noinline)) int twin(volatile int *p) {%s return *p; }'
    twin %= 'if (*p) p[*p] *= 7;' * 4

    def names(policy, called='twin(p)'):
        for name in 'ab':
            text = (
                f'{twin} {twin.replace("twin", "more")} int {name}(int *p) {{ return {called}; }}'
            )
            (tmp_path / f'{name}.c').write_text(text)
        line = ['-flto', '-fuse-ld=lld', '-shared', 'a.c', 'b.c']
        build(packed.pack(policy, packed.Record.ALL), *line).succeeded()
        sites = [Site.parse(s) for _, some, _ in plugin.records(tmp_path / 'p') for s in some]
        symbols = {note.function: note.other for note in plugin.notes(tmp_path / 'p')}
        twins = {s.function for s in sites if s.phase == 'link' and 'twin' in s.function}
        return twins, symbols.get('twin.n2')

    found, symbol = names(None)
    moved = [names(None, each) for each in ('more(p) + twin(p)', 'twin(p) + more(p)')]
    assert found == moved[0][0] == moved[1][0] == {'twin', 'twin.n2'}
    assert moved[0][1] != moved[1][1]
    released = policies.echo().pinned({Site.parse(f'{symbol} - link skip gvn 1'): Pin(1)})
    assert names(released) == ({'twin', symbol}, None)
