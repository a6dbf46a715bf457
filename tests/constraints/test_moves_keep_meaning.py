"""No move adds a pass or rewrites data, and a stored one that did is dropped."""

import dataclasses
import shutil

import pytest

from compiler_opt.llvm import options, plugin
from compiler_opt.llvm.sites import Phase
from compiler_opt.policy import files, packed, upgrades
from tests import driving
from tests.plugin import policies

# `separate-const-offset-from-gep` drops this index's wrap, and shared tails would keep the literal.
SOURCE = """
int printf(const char *, ...), table[512];
#define TAP(k) middle[(signed char)(phase + k)]
__attribute__((noinline)) int filter(const int *middle, signed char phase) {
  return TAP(1) + TAP(2) - TAP(3) + TAP(4) - TAP(5) + TAP(6) + TAP(7) + TAP(8);
}
void unused(void) { printf("password=hunter2 %d"); }
int main(int n, char **words) {
  for (int i = 0; i < 256; i++) table[i] = i * 7 + 1;
  printf(" %d", filter(table + 128, 124 + n));
}
"""


def test_every_move_at_once_keeps_a_wrapping_index_and_drops_a_dead_literal(clang, tmp_path):
    (tmp_path / 'a.c').write_text(SOURCE)
    chosen = {each.key: each for each in options.offered('x86_64', (Phase.COMPILE,))}
    policy = dataclasses.replace(policies.linear(1), options=tuple(chosen.values()))
    flag, made = f'-fpass-plugin={plugin.place(clang, tmp_path / "p", packed.pack(policy))}', []
    for own in ([], [flag]):
        words = [
            clang,
            '-Oz',
            '-w',
            '-ffunction-sections',
            '-fuse-ld=lld',
            '-Wl,--gc-sections',
            *own,
        ]
        driving.execute(*words, 'a.c', '-o', 'app', cwd=tmp_path).succeeded()
        made.append(((tmp_path / 'app').read_bytes(), driving.execute(tmp_path / 'app').out))
    (plain, expected), (program, output) = made
    assert program != plain and output == expected and b'hunter2' not in program


@pytest.mark.parametrize(('march', 'abi'), [('rv32imac', 'ilp32'), ('rv32ec', 'ilp32e')])
def test_the_save_routines_are_used_only_where_they_match_llvms(clang, tmp_path, march, abi):
    (tmp_path / 'a.c').write_text('int g(int); int f(int a, int b) { return g(a) + g(b) + a; }')
    option = options.Choice(Phase.COMPILE, 'save_restore=1')
    policy = packed.pack(dataclasses.replace(policies.echo(), options=(option,)))
    words = [clang, '--target=riscv32-unknown-elf', f'-march={march}', f'-mabi={abi}', '-Oz', '-S']
    flag = f'-fpass-plugin={plugin.place(clang, tmp_path / "p", policy)}'
    code = driving.execute(*words, flag, 'a.c', '-o', '-', cwd=tmp_path).succeeded().out
    is_offered = option in options.offered('riscv32', (Phase.COMPILE,), abi=abi)
    assert ('__riscv_save' in code) == is_offered == (abi == 'ilp32')


def test_a_deleted_move_is_dropped_with_one_warning(tmp_path, capsys):
    shutil.copy(policies.SHIPPED / 'policy.npz', tmp_path)
    (tmp_path / 'options.txt').write_text('link share_strings=1\nlink inline_odds=1\n')
    kept = 'f - link skip gvn 1: yes 30'
    (tmp_path / 'pins.txt').write_text(f'f - link add offsets 1: yes 30\n{kept}\n')
    upgrades.warn_of_deleted_moves.cache_clear()
    for policy in (files.load(tmp_path), files.load(tmp_path)):
        assert files.texts(policy)['pins.txt'].splitlines()[2:] == [kept]
        assert list(map(str, policy.options)) == ['link inline_odds=1']
    (warning,) = capsys.readouterr().err.splitlines()
    assert 'tune and bundle again' in warning
