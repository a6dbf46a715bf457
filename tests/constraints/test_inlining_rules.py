"""Code whose order matters, and symbols that the link replaces, keep LLVM's inlining."""

import pytest

from compiler_opt.llvm import sizes
from compiler_opt.policy import files
from compiler_opt.policy.constraints import Constraints
from tests import boards, driving, firmware

M4 = boards.M4.split()
FPU = '-mfloat-abi=hard -mfpu=fpv4-sp-d16'
UPDATE = """
extern volatile int port[8]; void note(void *);
static void update(int x) { while (port[1] & x) port[2] = x * port[3] + port[x]; }
static void other(int x) { while (port[4] & x) port[5] = x * port[6]; }
void ordinary(int x) { update(x); other(x); other(x + 1); }
"""


def callees(sites):
    return {site.split()[4] for site in sites if ' inline ' in site}


@pytest.mark.parametrize(
    'special',
    [
        'void f(void) { __asm volatile("cpsid i"); update(1); }',
        'static void mask(void) { __asm volatile("cpsid i"); } void f(void) { update(1); mask(); }',
        'static void via(int x) { update(x); } void f(int x) { __asm volatile("isb"); via(x); }',
        'void f(void) { __builtin_arm_isb(15); update(1); }',
        'int setjmp(void *); void f(void *at) { if (!setjmp(at)) update(1); }',
        'int fesetround(int); void f(void) { fesetround(0); update(1); }',
        'void *memset(void *to, int x, unsigned n) { update(x); return to; }',
    ],
)
def test_an_ordered_function_keeps_llvms_choice_for_its_callees(asked, special):
    assert callees(asked(f'{UPDATE} void f(void) {{ update(1); }}', *M4)) == {'update', 'other'}
    sites = asked(UPDATE + special, *M4)
    assert callees(sites) == {'other'} and any(
        s.startswith('update a.c compile skip') for s in sites
    )


@pytest.mark.parametrize(
    ('body', 'flags', 'is_asked'),
    [
        ('note(0);', '', True),
        ('note(__builtin_return_address(0));', '', False),
        ('__asm("label: mov %0, #1" : "=r"(x));', '', False),
        ('x = x * 1.5f;', '-mfloat-abi=soft', True),
        ('x = x * 1.5f;', FPU, False),
    ],
)
def test_a_callee_that_would_act_otherwise_when_inlined_is_not(asked, body, flags, is_asked):
    source = UPDATE.replace('other(int x) {', f'other(int x) {{ {body}')
    assert ('other' in callees(asked(source, *M4, *flags.split()))) == is_asked


def test_a_global_callee_is_left_to_llvm_unless_the_link_was_seen(asked):
    source = UPDATE.replace('static void other', 'void other')
    assert 'other' not in callees(asked(source))
    assert 'other' in callees(asked(source, constraints=Constraints(is_checked=True)))


WRAPPED = {
    'disk.c': """int printf(const char *, ...);
        void write_block(int n) { printf("writing "); printf("block %d", n); printf("\\n"); }
        void log_block(int n) { printf("logging "); printf("block %d", n); printf("\\n"); }
        void save(int n) { write_block(n - 1); log_block(n); }""",
    'main.c': """int puts(const char *); void save(int);
        void __wrap_write_block(int n) { puts("refused"); }
        int main(int count, char **words) { save(count); }""",
}


@pytest.mark.parametrize(
    ('flag', 'compile_flags'),
    [
        ('-Wl,--wrap=write_block', []),
        ('-Wl,--wrap,write_block', ['-flto']),
        ('-Wl,--defsym=write_block=__wrap_write_block', []),
    ],
)
def test_a_symbol_that_the_link_replaces_is_still_called(
    clang, tmp_path, eager, flag, compile_flags
):
    for name, text in WRAPPED.items():
        (tmp_path / name).write_text(text)
    corpus = driving.linked_corpus(tmp_path, clang, list(WRAPPED), *compile_flags, link=[flag])
    expected = driving.execute(tmp_path / 'app').out
    bindings = (f'Trainer.warmstart_policy_dir={eager}', 'Trainer.num_iterations=0')
    driving.call('tune', *driving.train_flags(tmp_path / 'run', corpus, quick=bindings)).succeeded()
    assert expected.startswith('refused')
    for policy in (eager, tmp_path / 'run'):
        flags = [f'--data_path={corpus}', f'--policy={policy}', f'--output_file={tmp_path}/made']
        driving.call('evaluate', *flags).succeeded()
        assert driving.execute(tmp_path / 'made').out == expected
    assert 'log_block' not in sizes.Program.read((tmp_path / 'made').read_bytes()).functions


STARTUP = {
    'start.c': """
        void system_init(void); int main(void);
        void reset(void) { system_init(); main(); for (;;) {} }
        __attribute__((section(".vectors"), used)) void *const vectors[] = {(void *)8, reset};""",
    'work.c': """
        extern volatile int port[8]; volatile int port[8];
        void early(int x) { while (port[1] & x) port[2] = x * port[3]; }
        void built(int x) { while (port[2] & x) port[3] = x * port[4]; }
        void late(int x) { while (port[4] & x) port[5] = x * port[6]; }
        void system_init(void) { early(port[0]); early(port[1]); }
        __attribute__((constructor)) void construct(void) { built(port[0]); built(port[1]); }
        int main(void) { late(port[0]); late(port[1]); return 0; }""",
}


@pytest.mark.parametrize('lto', ['', '-flto'])
def test_code_that_runs_before_main_keeps_llvms_inlining(board, eager, tmp_path, lto):
    board.write(
        STARTUP
        | {
            'board.ld': boards.MEMORY
            + boards.layout('.init_array : { KEEP(*(.init_array)) } > FLASH')
        }
    )
    board.compile(lto)
    board.link().succeeded()
    board.extract().succeeded()
    roomy = files.load(eager).constrained(Constraints(may_grow_stack=True))
    files.save(roomy, eager)
    board.evaluate(eager, f'--output_file={tmp_path}/made').succeeded()
    functions = sizes.Program.read((tmp_path / 'made').read_bytes()).functions
    assert {'early', 'built'} <= functions.keys() and 'late' not in functions


# It has no barrier and no `main`, so only the rule on the FPU's registers protects it.
FPU_SWITCH = """
volatile unsigned hertz = 8000000, dividers[3];
static void host(int call, const void *value) {
  register int r0 __asm__("r0") = call; register const void *r1 __asm__("r1") = value;
  __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}
__attribute__((noinline)) void end(const char *text) { host(4, text); host(0x18, (void *)0x20026); }
__attribute__((noinline)) void set(int unit, unsigned value) { dividers[unit] = value; }
void clocks(void) { float hz = hertz * 10.5f; set(0, hz / 115200); set(1, hz / 48000); set(2, hz); }
__attribute__((noinline)) void enable(void) {
  *(volatile unsigned *)0xE000ED88 |= 15 << 20; clocks(); set(0, 1);
}
void reset(void) { enable(); end("booted"); }
void fault(void) { end("fault"); }
__attribute__((section(".vectors"), used)) void *const vectors[] =
  {(void *)0x20002000, reset, fault, fault};
"""


@driving.needs('qemu-system-arm')
def test_no_fpu_register_is_saved_before_the_fpu_is_on(board, eager, tmp_path):
    script = (boards.MEMORY + boards.layout()).replace('0x8000000', '0')
    board.write({'start.c': FPU_SWITCH, 'work.c': '', 'board.ld': script})
    board.compile(FPU)
    board.link().succeeded()
    board.extract().succeeded()
    files.save(files.load(eager).constrained(Constraints(may_grow_stack=True)), eager)
    board.evaluate(eager, f'--output_file={tmp_path}/made').succeeded()
    assert driving.execute(*firmware.QEMU.split(), tmp_path / 'made', timeout=300).err == 'booted'
