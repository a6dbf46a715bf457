"""Objects of other targets and relocation formats, read as llvm-readelf reads them."""

import re
import shutil
from pathlib import Path

import pytest

from compiler_opt.llvm import elf, sizes
from tests import driving, programs


def compiled(clang, folder, *flags):
    programs.write_project(folder, 1)
    driving.execute(clang, '-Oz', '-c', 'unit0.cc', *flags, cwd=folder).succeeded()
    return (folder / 'unit0.o').read_bytes()


@pytest.mark.parametrize('crel', [False, True], ids=['plain', 'crel'])
@pytest.mark.parametrize('target', ['x86_64', 'i686', 'aarch64', 'riscv32', 'mips64el', 'mips64'])
def test_relocations(clang, tmp_path, target, crel):
    if not (readelf := shutil.which('llvm-readelf', path=Path(clang).resolve().parent)):
        pytest.skip('needs llvm-readelf')
    flags = [f'--target={target}-linux-gnu', '-ffunction-sections']
    if crel and 'mips' in target:
        pytest.skip('LLVM has no CREL for MIPS')
    plain = compiled(clang, tmp_path, *flags)
    data = (
        compiled(clang, tmp_path, *flags, '-Wa,--crel,--allow-experimental-crel') if crel else plain
    )
    file, listing = elf.Elf(data), driving.execute(readelf, '-r', tmp_path / 'unit0.o').out
    tables = [section for section in file.sections if section.type in elf.RELOCATIONS]
    rows = re.findall(r'^([0-9a-f]+) +([0-9a-f]+) R_', listing, re.MULTILINE)
    expected = [(int(at, 16), int(info, 16) >> (32 if len(info) == 16 else 8)) for at, info in rows]
    if target == 'mips64el':  # It prints the field as it is stored: the symbol is the low half.
        expected = [(int(at, 16), int(info, 16) & 0xFFFFFFFF) for at, info in rows]
    assert [row[:2] for table in tables for row in file.relocations(table)] == expected != []
    assert {table.type == elf.SHT_CREL for table in tables} == {crel}
    costs, reference = sizes.object_costs(data), sizes.object_costs(plain)
    assert (costs.units, costs.shared) == (reference.units, reference.shared)
    assert all(costs.shared.values())


@pytest.mark.parametrize('target', ['x86_64-linux-gnu', 'thumbv7em-none-eabi'])
def test_bit_0_of_an_address_is_the_thumb_bit_on_arm_only(clang, tmp_path, target):
    (tmp_path / 'a.c').write_text('void a(void) {} void b(void) {} void c(void) {}')
    flags = [f'--target={target}', '-Oz', '-fomit-frame-pointer', '-fcf-protection=none']
    driving.execute(clang, *flags, '-c', 'a.c', cwd=tmp_path).succeeded()
    costs = sizes.object_costs((tmp_path / 'a.o').read_bytes())
    assert not costs.aliases and costs.units['a'] == costs.units['b'] > 0


def test_ram_is_the_variables_and_not_the_padding_of_a_page(clang, tmp_path):
    (tmp_path / 'a.c').write_text('char data[40] = {1}, bss[60], *const relro[] = {data, bss};')
    flags = ['--target=x86_64-linux-gnu', '-fPIC', '-shared', '-nostdlib', '-fuse-ld=lld']
    driving.execute(clang, *flags, 'a.c', '-o', 'a.so', cwd=tmp_path).succeeded()
    data = (tmp_path / 'a.so').read_bytes()
    sections = {section.name: section.size for section in elf.Elf(data).sections}
    assert sections['.relro_padding'] > 0
    assert sizes.Program.read(data).ram == 40 + 60 + 16 + sections['.dynamic']
