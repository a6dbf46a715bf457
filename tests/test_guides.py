"""The two paths of docs/building.md, as they stand there."""

import os
import re
import sys
from pathlib import Path

import pytest

from compiler_opt.llvm import elf, toolchain
from tests import driving, programs

CMAKE, FIRMWARE = re.findall(
    r'```sh\n(.*?)```', (driving.REPOSITORY / 'docs' / 'building.md').read_text(), re.DOTALL
)[:2]
C_SOURCE = '\n'.join(programs.source(0).splitlines()[1:]).replace('inline ', 'static ')
FILES = {
    'CMakeLists.txt': 'cmake_minimum_required(VERSION 3.16)\nproject(p CXX)\n'
    'add_executable(app main.cc unit0.cc)\ntarget_compile_options(app PRIVATE -fwrapv)\n',
    'main.cc': 'int entry_0_0(int, int), crowded_0(int *, int), p[32]; volatile int seen;\n'
    'void sink(int x) { seen = x; }\n'
    'int main(int n, char **) { sink(entry_0_0(n - 1, 11) + crowded_0(p, n)); }\n',
    'Makefile': 'app.elf: start.o main.o\n\t$(CC) $(LDFLAGS) $^ -o $@\n',
    'board.ld': 'ENTRY(reset) SECTIONS { .text 0 : { *(.text*) } .ARM.exidx : { *(.ARM.exidx*) }\n'
    '.bss 0x20000000 : { *(.bss*) } }',
    'start.c': 'int entry_0_0(int, int), crowded_0(int *, int), p[32]; volatile int seen;\n'
    'void sink(int x) { seen = p[x & 31] = x; }\n'
    'void reset(void) { for (;;) sink(entry_0_0(seen, seen) + crowded_0(p, seen)); }\n'
    'void __aeabi_unwind_cpp_pr0(void) {}\n',
    'main.c': 'void sink(int);\n' + re.sub(r'x \+= mix<\d>\(x, y\);', '', C_SOURCE),
}


@driving.needs('cmake', 'make', 'bear', 'clang++-22')
@pytest.mark.parametrize(
    ('text', 'made'), [(CMAKE, 'build/app'), (FIRMWARE, 'app.elf')], ids=['cmake', 'firmware']
)
def test_it_ends_with_the_smaller_file_that_evaluate_measures(tmp_path, text, made):
    programs.write_project(tmp_path, 1)
    (tmp_path / 'compile_commands.json').unlink()
    for name, content in FILES.items():
        if not (name == 'main.cc' and made == 'app.elf'):
            (tmp_path / name).write_text(content)
    path = {'PATH': f'{Path(sys.executable).parent}:{os.environ["PATH"]}'}
    text = text.replace('-22', f'-{toolchain.find().major}')
    driving.execute('bash', '-e', '-c', text, cwd=tmp_path, env=path).succeeded()
    flags = ['--data_path', tmp_path / 'corpus', '--policy', tmp_path / 'run', '--json']
    answer = driving.call('evaluate', *flags)
    built = elf.Elf((tmp_path / made).read_bytes()).stored_bytes
    assert answer.json['baseline_linked_bytes'] > answer.json['policy_linked_bytes'] == built
    assert answer.err == ''
