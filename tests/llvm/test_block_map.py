"""The map of basic blocks, as real clang writes it."""

import pytest

from compiler_opt.errors import InputError
from compiler_opt.llvm import block_map, elf
from tests import driving

SOURCE = """
int more(void);
void work(int);
int leaf(int a) { return a + 1; }
__attribute__((section(".text.apart"))) void loop(void) { while (more()) work(1); work(0); }
__attribute__((noinline)) static void nested(void) {
  do { do work(2); while (more()); } while (more());
}
void calls(void) { nested(); work(3); }
void other_name(void) __attribute__((alias("calls")));
void jumps(void *(*next)(void *, void *)) { goto *next(&&a, &&b); a: work(4); b: work(5); }
"""


@pytest.fixture
def compiled(clang, tmp_path):
    def make(*flags, mapped=True):
        (tmp_path / 'a.c').write_text(SOURCE)
        own = [word for flag in block_map.FLAGS * mapped for word in ('-Xclang', flag)]
        driving.execute(clang, '-O2', '-c', 'a.c', *flags, *own, cwd=tmp_path).succeeded()
        return (tmp_path / 'a.o').read_bytes()

    return make


@pytest.mark.parametrize(
    'flags',
    [
        '',
        '-ffunction-sections',
        '-mllvm -pgo-analysis-map=func-entry-count,br-prob',
        '-fbasic-block-sections=all',
        '--target=i386-linux-gnu',
        '--target=aarch64-linux-gnu',
        '--target=thumbv7em-none-eabi',
        '--target=riscv32-unknown-elf',
        '--target=powerpc-linux-gnu',
    ],
)
def test_each_function_gets_its_own_blocks(compiled, flags):
    blocks = block_map.read(compiled(*flags.split()))
    hottest = {name: max(block.frequency for block in each) for name, each in blocks.items()}
    assert hottest['leaf'] == hottest['calls'] == hottest['other_name'] == 1
    assert 10 < hottest['loop'] < 40 < hottest['nested']
    assert [f for f, each in blocks.items() if any(b.jumps_indirectly for b in each)] == ['jumps']
    assert all(each[0].frequency == 1 and each[0].size for each in blocks.values())


def test_the_blocks_fill_their_function_and_the_map_changes_no_code(compiled):
    plain, mapped = (compiled('-falign-loops=1', mapped=each) for each in (False, True))
    assert driving.loaded(plain) == driving.loaded(mapped) and block_map.read(plain) == {}
    sizes = {each.name: each.size for each in elf.Elf(plain).symbols() if each.is_function}
    assert {f: sum(b.size for b in each) for f, each in block_map.read(mapped).items()} == sizes


def test_a_later_version_is_refused_by_name(compiled):
    data = bytearray(compiled())
    section = next(s for s in elf.Elf(bytes(data)).sections if s.name == '.llvm_bb_addr_map')
    data[section.offset] = 9
    with pytest.raises(InputError, match='block map has version 9'):
        block_map.read(bytes(data))
