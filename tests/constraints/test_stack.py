"""Frames against the compiler's own figures, and the rules for which paths may grow."""

import re

import pytest

from compiler_opt.constraints import stack
from compiler_opt.constraints.call_graph import CallGraph, Node
from compiler_opt.llvm import sizes, toolchain
from compiler_opt.llvm.image import Image
from tests import boards, driving, programs

SOURCE = """
void emit(char *, int); void (*volatile hook)(int); int crowded_0(int *, int);
__attribute__((noinline)) static void task(int x) { char line[24]; emit(line, x); }
__attribute__((noinline)) void large(int x) { char line[70000]; emit(line, x); }
__attribute__((noinline)) void last(int x) { emit(0, x); large(x); }
__attribute__((noinline)) void sink(int x) { hook = task; hook(x); emit(0, 1); }
__attribute__((weak)) void emit(char *p, int x) { *p = x; }
void _start(void) { last(crowded_0((int *)hook, 3)); for (;;); }
"""


@pytest.mark.parametrize(
    ('flags', 'return_address'),
    [
        ('--target=thumbv7em-none-eabi', 0),
        ('--target=thumbv6m-none-eabi', 0),
        ('--target=armv7a-none-eabi', 0),
        ('--target=aarch64-none-elf', 0),
        ('--target=riscv32-unknown-elf', 0),
        ('--target=riscv32-unknown-elf -mno-relax', 0),
        ('--target=x86_64-linux-gnu -Os', 8),
        ('--target=x86_64-linux-gnu -Os -fstack-clash-protection', 8),
    ],
)
def test_frames_are_those_of_the_compiler(clang, tmp_path, flags, return_address):
    crowded = programs.source(0).splitlines()[-1]
    (tmp_path / 'a.c').write_text(SOURCE + crowded)
    words = ['-Oz', *flags.split(), '-mno-outline', '-w', '-fstack-usage', '-mno-red-zone']
    driving.execute(clang, *words, '-c', 'a.c', cwd=tmp_path).succeeded()
    tools = toolchain.find(clang)
    driving.execute(tools.linker(), '--emit-relocs', 'a.o', '-o', 'a', cwd=tmp_path).succeeded()
    graph = CallGraph.of(Image([tools.objdump()], (tmp_path / 'a').read_bytes()))
    theirs = re.findall(r':(\w+)\t(\d+)', (tmp_path / 'a.su').read_text())
    assert {n: graph.nodes[n].frame - return_address for n, _ in theirs} == {
        n: int(b) for n, b in theirs
    }
    assert graph.pointed_to == {'task'} and graph.entries == {'task', '_start'}
    assert graph.nodes['sink'].unknown and 'large' in graph.nodes['last'].calls
    path = graph.deepest_path()
    assert [name for name, *_ in path.steps()][:3] == ['_start', 'last', 'large']
    assert 70000 < path.bytes < 70100


def test_an_outlined_prologue_is_under_the_functions_calls(clang, tmp_path):
    (tmp_path / 'a.s').write_text(
        '.macro function name; .globl \\name; .type \\name, @function; \\name: ; .endm\n'
        'function _start; jal t0, OUTLINED_FUNCTION_0; call leaf; addi sp, sp, 32; ret\n'
        'function leaf; addi sp, sp, -16; addi sp, sp, 16; ret\n'
        'function OUTLINED_FUNCTION_0; addi sp, sp, -32; sw ra, 28(sp); jr t0\n'
    )
    words = [clang, '--target=riscv32-unknown-elf', '-nostdlib', '-fuse-ld=lld', '-Wl,-q', 'a.s']
    driving.execute(*words, '-o', 'a', cwd=tmp_path).succeeded()
    image = Image([toolchain.find(clang).objdump()], (tmp_path / 'a').read_bytes())
    assert CallGraph.of(image).deepest_path().bytes == 32 + 16


@pytest.mark.parametrize(
    'target', ['thumbv7em-none-eabi', 'riscv32-unknown-elf', 'x86_64-linux-gnu']
)
def test_a_call_that_the_stand_in_leaves_unresolved_is_to_an_unknown_callee(
    clang, tmp_path, target
):
    body = ''.join(f'int f{n}(int x) {{ return missing(x + {n}) * x; }}' for n in range(300))
    (tmp_path / 'a.c').write_text(f'int missing(int); {body}')
    driving.execute(clang, f'--target={target}', '-Os', '-c', 'a.c', cwd=tmp_path).succeeded()
    tools = toolchain.find(clang)
    image = Image(
        [tools.objdump()], sizes.stand_in(tools.linker(), [(tmp_path / 'a.o').read_bytes()])
    )
    nodes = CallGraph.of(image, is_library=True).nodes.values()
    assert len(nodes) == 300 and all(each.unknown and not each.calls for each in nodes)


def graph(text, pointed_to=''):
    """'main 8 f g' has a frame of 8 bytes, and calls f and g. '>f' is a tail call, '?' indirect."""
    nodes = {}
    for name, frame, *callees in map(str.split, text.split(';')):
        depths = [(each.lstrip('>'), int(frame) * (each[0] != '>')) for each in callees]
        calls = {callee: depth for callee, depth in depths if callee != '?'}
        unknown = tuple(sorted(depth for callee, depth in depths if callee == '?'))
        nodes[name] = Node(int(frame), calls, unknown, name, dict.fromkeys(calls, 1))
    taken = frozenset(pointed_to.split())
    return CallGraph(nodes, taken, taken | {'main'})


@pytest.mark.parametrize(
    ('plain', 'other', 'bare_metal', 'hosted'),
    [
        ('main 8 f g; f 16; g 64', 'main 8 f g; f 64; g 64', '', ''),
        ('main 8 f g; f 16; g 64', 'main 16 g; g 64', 'main', ''),
        ('main 8 f; f 16', 'main 8 f; f 4200', 'f', 'f'),
        ('main 8 >f; f 16', 'main 8 f; f 16', 'main', ''),
        ('main 8 f g; f 8 ?; g 64', 'main 8 f g; f 16 ?; g 64', 'f', ''),
        ('main 8 f g; f 8 f; g 999', 'main 8 f g; f 16 f; g 999', 'f', ''),
        ('main 8 f g; f 8 f; g 999', 'main 8 f g; f 80 f; g 999', 'f', 'f'),
        ('main 8 f g; f 8; g 999', 'main 8 f g; f 8 f; g 999', 'f', 'f'),
        ('main 8 f; f 8 >h; h 8 >f', 'main 8 f; f 8 h; h 8 >f', 'f h', 'f h'),
        ('main 8 e g; e 8 f; f 8 f; g 999', 'main 8 e g; e 16 f; f 8 f; g 999', 'e', ''),
        # Each indirect call and each recursion counts by itself, though g's is deeper.
        ('main 8 f g; f 8 ?; g 999 ?', 'main 8 f g; f 16 ?; g 999 ?', 'f', ''),
        ('main 8 f g; f 8 ?; g 9999 ?', 'main 8 f g; f 5000 ?; g 9999 ?', 'f', 'f'),
        ('main 8 e g; e 8 f; f 8 f; g 99 g', 'main 8 e g; e 16 f; f 8 f; g 99 g', 'e', ''),
        ('main 8 f g; f 8 ? >?; g 999', 'main 8 f g; f 8 ? ?; g 999', 'f', ''),
        ('main 8 f g; f 8; g 999 ?', 'main 8 f g; f 8 ?; g 999 ?', 'f', ''),
        # It moves with its function, when that is inlined or is no longer inlined.
        ('main 8 e g; e 8 f; f 8 ?; g 99', 'main 8 e g; e 16 ?; g 99', '', ''),
        ('main 8 e g; e 8 f; f 8 ?; g 99', 'main 8 e g; e 24 ?; g 99', 'e', ''),
        ('main 8 e g; e 64 ? >f; f 8 ?; g 99', 'main 8 e g; e 64 ? ?; g 99', 'e', ''),
        ('main 8 e g; e 16 ?; g 99', 'main 8 e g; e 8 f; f 8 ?; g 99', '', ''),
        ('main 8 e g; e 16 ?; g 99', 'main 8 e g; e 16 f; f 8 ?; g 99', 'f', ''),
        # So does one that a recursion makes.
        ('main 8 f; f 8 f e g; e 8 ?; g 99 ?', 'main 8 f; f 8 f e g; e 16 ?; g 99 ?', 'e', ''),
    ],
)
def test_which_growth_is_refused_and_who_is_suspected(plain, other, bare_metal, hosted):
    for allowance, wanted in ((stack.BARE_METAL, bare_metal), (stack.HOSTED, hosted)):
        assert not list(stack.growths(graph(plain), graph(plain), allowance))
        found = {
            name
            for each in stack.growths(graph(plain), graph(other), allowance)
            for name in each.suspects
        }
        assert found >= set(wanted.split()) and bool(found) == bool(wanted) and 'g' not in found


def test_a_function_whose_address_is_taken_has_a_stack_of_its_own():
    plain, other = (graph(f'main 8 g; g 999; task {size}', 'task') for size in (16, 24))
    (growth,) = stack.growths(plain, other, stack.BARE_METAL)
    assert growth.message == 'the deepest path from task grows from 16 to 24 bytes of stack'


FILTER = """
volatile int port;
__attribute__((noinline)) int filter(int at) {
  _Alignas(ALIGN) volatile char taps[5000]; taps[at] = 1; return taps[port];
}
void reset(void) { for (;;) port = filter(port); }
"""


@pytest.mark.parametrize(
    ('flags', 'discarded'),
    [
        ('--target=aarch64-none-elf -DALIGN=64', ''),
        ('--target=riscv32-unknown-elf -march=rv32imac_zba -DALIGN=4', ''),
        ('--target=thumbv6m-none-eabi -mexecute-only -DALIGN=4', ''),
        (f'{boards.M4} -DALIGN=4', '*(.ARM.attributes)'),
    ],
)
def test_a_frame_is_counted_however_it_is_made(board, clang, flags, discarded):
    script = (
        f'SECTIONS {{ .text 4096 : {{ *(.text*) }} /DISCARD/ : {{ *(.ARM.exidx*) {discarded} }} }}'
    )
    board.write({'start.c': FILTER, 'work.c': '', 'board.ld': script})
    board.compiler = f'{clang} {flags} -Oz -ffunction-sections'
    board.driver = f'{board.compiler} -fuse-ld=lld -nostdlib -Wl,-e,reset'
    board.compile()
    board.link().succeeded()
    board.extract().succeeded()
    # The channel has no figures of LLVM's, so it shows what the disassembler alone can read.
    figures = board.evaluate('pretrained' if discarded else 'pretrained-size', '--json').json
    assert 5000 <= figures['baseline_stack_bytes'] < 5200


def linked_graph(clang, folder, source, *flags):
    (folder / 'a.c').write_text(source)
    words = [clang, '-Oz', '-w', '-fuse-ld=lld', '-nostdlib', '-Wl,-q,-e,reset', *flags]
    driving.execute(*words, 'a.c', '-o', 'a', cwd=folder).succeeded()
    return CallGraph.of(Image([toolchain.find(clang).objdump()], (folder / 'a').read_bytes()))


@pytest.mark.parametrize(
    'body',
    ['volatile char line[port]; line[N] = 1;', '__asm volatile(".inst.w 0xffffffff"); port = N;'],
)
def test_a_function_that_cannot_be_read_may_not_change(clang, tmp_path, body):
    source = f'volatile int port; void reset(void) {{ {body} }}'
    one, same, other = (
        linked_graph(clang, tmp_path, source, *boards.M4.split(), f'-DN={n}') for n in (1, 1, 2)
    )
    assert one.nodes['reset'].unknown and not list(stack.growths(one, same, stack.BARE_METAL))
    (growth,) = stack.growths(one, other, stack.BARE_METAL)
    assert growth == ('reset changes, and its stack cannot be read', {'reset'})


def test_riscvs_save_routines_are_part_of_their_callers_frame(clang, tmp_path):
    source = """
    __asm(".text; .globl __riscv_save_0, __riscv_restore_0; .type __riscv_save_0, @function;"
          ".type __riscv_restore_0, @function; __riscv_save_0: addi sp, sp, -16; sw ra, 12(sp);"
          "jr t0; __riscv_restore_0: lw ra, 12(sp); addi sp, sp, 16; ret");
    __attribute__((weak)) int g(void) { return 1; } int reset(void) { return g() + 1; }"""
    target = '--target=riscv32-unknown-elf'
    plain, other = (
        linked_graph(clang, tmp_path, source, target, f) for f in ('-w', '-msave-restore')
    )
    assert other.entries == {'reset'} and other.deepest_path().bytes == 16
    assert not list(stack.growths(plain, other, stack.BARE_METAL))


def test_a_direct_call_through_a_register_is_on_the_path(board):
    source = """volatile int port;
    __attribute__((noinline)) void deep(void) { volatile char line[400]; line[port] = 1; }
    void reset(void) {
      while (port) { deep(); port = 1; deep(); port = 2; deep(); port = 3; deep(); } }"""
    board.write({'start.c': source, 'work.c': ''})
    board.compile()
    board.link().succeeded()
    assert 'blx' in driving.execute(boards.tool('llvm-objdump'), '-d', board.folder / 'app.elf').out
    board.extract().succeeded()
    figures = board.evaluate('pretrained-size', '--json').json
    assert figures['baseline_stack_path'] == ['reset', 'deep'] and not figures['unknown_depths']
