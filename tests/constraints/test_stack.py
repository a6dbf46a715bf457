"""Frames against the compiler's own figures, and the rules for which paths may grow."""

import re

import pytest

from compiler_opt.llvm import sizes, toolchain
from compiler_opt.llvm.image import Image
from compiler_opt.reward import stack
from tests import driving, programs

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
    graph = stack.CallGraph.of(Image(tools.objdump(), (tmp_path / 'a').read_bytes()))
    theirs = re.findall(r':(\w+)\t(\d+)', (tmp_path / 'a.su').read_text())
    assert {n: graph.nodes[n].frame - return_address for n, _ in theirs} == {
        n: int(b) for n, b in theirs
    }
    assert graph.pointed_to == {'task'} and graph.entries == {'task', '_start'}
    assert graph.nodes['sink'].unknown_call and 'large' in graph.nodes['last'].calls
    path = graph.deepest_path()
    assert [name for name, *_ in path.steps()][:3] == ['_start', 'last', 'large']
    assert 70000 < path.bytes < 70100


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
        tools.objdump(), sizes.stand_in(tools.linker(), [(tmp_path / 'a.o').read_bytes()])
    )
    nodes = stack.CallGraph.of(image, is_library=True).nodes.values()
    assert len(nodes) == 300 and all(each.unknown_call and not each.calls for each in nodes)


def graph(text, pointed_to=''):
    """'main 8 f g' has a frame of 8 bytes, and calls f and g. '>f' is a tail call, '?' indirect."""
    nodes = {}
    for name, frame, *callees in map(str.split, text.split(';')):
        calls = {c.lstrip('>'): int(frame) * (c[0] != '>') for c in callees if c != '?'}
        nodes[name] = stack.Node(int(frame), calls, int(frame) if '?' in callees else None, name)
    taken = frozenset(pointed_to.split())
    return stack.CallGraph(nodes, taken, taken | {'main'})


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
    ],
)
def test_which_growth_is_refused_and_who_is_suspected(plain, other, bare_metal, hosted):
    for allowance, wanted in ((stack.BARE_METAL, bare_metal), (stack.HOSTED, hosted)):
        assert not list(graph(plain).growths(graph(plain), allowance))
        found = {
            name for each in graph(other).growths(graph(plain), allowance) for name in each.suspects
        }
        assert found >= set(wanted.split()) and bool(found) == bool(wanted) and 'g' not in found


def test_a_function_whose_address_is_taken_has_a_stack_of_its_own():
    plain, other = (graph(f'main 8 g; g 999; task {size}', 'task') for size in (16, 24))
    (growth,) = other.growths(plain, stack.BARE_METAL)
    assert growth.message == 'the deepest path from task grows from 16 to 24 bytes of stack'
