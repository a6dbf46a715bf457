"""What the plugin enforces from the IR alone, for any policy and any pin."""

import pytest

from compiler_opt.llvm import toolchain
from compiler_opt.policy.constraints import Constraints
from tests import driving

M4 = ['--target=thumbv7em-none-eabi', '-mcpu=cortex-m4']
HELPERS = """
extern volatile int port[8];
static inline void kick(int x) { port[0] = x; }
static void erase(int x) { while (port[1] & x) port[2] = x * port[3]; port[4] = 0x12345; kick(x); }
void other(int x) { erase(x); erase(x + 1); kick(2); }
static int own(int x) { while (port[5] & x) port[6] = x; return x * port[7]; }
int ordinary(int x) { return own(x) + own(x + 2); }
"""
BODY = '(void) { for (int i = port[0]; i; i = port[1]) { erase(i); kick(i); port[2] += i * i; } }'


def names(sites):
    return {word for site in sites for word in site.split()}


@pytest.mark.parametrize(
    'definition',
    [
        f'__attribute__((section(".ramfunc"))) void special{BODY}',
        f'#pragma clang section text=".itcm"\nvoid special{BODY}',
        f'__attribute__((interrupt)) void special{BODY}',
        f'__attribute__((hot)) void special{BODY}',
        f'void special{BODY} void DMA1_IRQHandler(void) {{ special(); }}',
        f'void special{BODY} void start(void);'
        '__attribute__((section(".isr_vector"))) void *table[] = {(void *)8, start, special};',
    ],
)
def test_nothing_is_asked_of_a_protected_function_or_its_helpers(asked, definition):
    assert names(asked(f'{HELPERS} void special{BODY}', *M4)) >= {'special', 'erase', 'kick'}
    found = names(asked(f'{HELPERS}\n{definition}', *M4))
    assert found.isdisjoint({'special', 'erase', 'kick'}) and found >= {'ordinary', 'own'}


def test_the_reset_routine_is_no_handler(asked):
    table = '__attribute__((section(".vectors"))) void *const table[] = {(void *)8, start};'
    assert 'start' in names(asked(f'{HELPERS} void start{BODY} {table}', *M4))


@pytest.mark.parametrize(
    'glob', ['_ZN3hal7specialEv', 'hal::special', 'hal::spec*', '*::special()']
)
def test_a_glob_fits_the_symbol_or_the_cxx_name(asked, glob):
    source, given = (
        f'{HELPERS} namespace hal {{ void special{BODY} }}',
        Constraints(frozenset([glob])),
    )
    assert '_ZN3hal7specialEv' in names(asked(source, name='a.cc'))
    assert '_ZN3hal7specialEv' not in names(asked(source, name='a.cc', constraints=given))


def test_a_function_into_which_llvm_inlines_protected_code_is_protected(asked):
    source = f'{HELPERS} static void special{BODY} void holder(int x) {{ special(); own(x); }}'
    assert 'holder' not in names(asked(source, constraints=Constraints(frozenset(['special']))))


@pytest.mark.parametrize('kind', ['-fprofile-generate', '-fprofile-instr-generate'])
def test_a_profile_shows_which_functions_are_hot(asked, clang, tmp_path, kind):
    source = f"""{HELPERS} volatile int port[8];
    __attribute__((noinline)) void special(int n) {{
      for (; n; n--) port[n & 3] += n & 8 ? port[4] * n : 1; }}
    int main() {{ special(1000000); }}"""
    assert 'special' in names(asked(source))
    driving.execute(clang, '-Oz', kind, 'a.c', '-o', 'app', cwd=tmp_path).succeeded()
    driving.execute('./app', cwd=tmp_path, env={'LLVM_PROFILE_FILE': 'raw'}).succeeded()
    merger = toolchain.find(clang).companion('llvm-profdata')
    driving.execute(merger, 'merge', 'raw', '-o', 'a.profdata', cwd=tmp_path).succeeded()
    found = names(asked(source, '-fprofile-use=a.profdata'))
    assert 'special' not in found and 'ordinary' in found


@pytest.mark.parametrize(
    ('words', 'target', 'is_recursive', 'is_asked'),
    [
        (8, M4, True, True),
        (32, M4, False, False),
        (32, [], False, True),
        (32, [], True, False),
        (99, [], False, False),
    ],
)
def test_a_large_frame_is_left_to_llvm(asked, words, target, is_recursive, is_asked):
    source = f"""void fill(int *); int walk(int), visit(int);
    static void report(void) {{ int line[{words}]; fill(line); fill(line + 1); }}
    __attribute__((noinline)) int walk(int n) {{
      if (!n) report(); return n ? visit(n - 1) ^ n : 0; }}
    __attribute__((noinline)) int visit(int n) {{
      report(); return {'walk(n) ^ 5' if is_recursive else 1}; }}"""
    assert ('report' in names(s for s in asked(source, *target) if 'inline' in s)) == is_asked
    lifted = asked(source, *target, constraints=Constraints(may_grow_stack=True))
    assert 'walk - compile inline report 1' in lifted


@pytest.mark.parametrize(('loops', 'is_asked'), [(10, True), (100, False)])
def test_indvars_always_runs_in_a_function_of_many_loops(asked, loops, is_asked):
    body = ''.join(f'for (int i = 0; i < x; i++) sink(i + {n});' for n in range(loops))
    assert ('indvars' in names(asked(f'void sink(int); void f(int x) {{ {body} }}'))) == is_asked
