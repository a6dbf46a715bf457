"""The commands of docs/building.md, as they stand there."""

import os
import re
import sys
from pathlib import Path

from compiler_opt.llvm import elf, toolchain
from tests import boards, driving, firmware, programs, vendor_project
from tests.plugin import policies

CMAKE, TO_IMAGE, WITH_MAKE, WITH_CMAKE, IN_CI = re.findall(
    r'```sh\n(.*?)```', (driving.REPOSITORY / 'docs' / 'building.md').read_text(), re.DOTALL
)[:5]
needs_gcc = driving.needs('arm-none-eabi-gcc', 'make', 'bear', 'cmake', 'qemu-system-arm')


def follow(text, folder):
    path = {'PATH': f'{Path(sys.executable).parent}:{os.environ["PATH"]}'}
    text = text.replace('-22', f'-{toolchain.find().major}')
    return driving.execute('bash', '-e', '-c', text, cwd=folder, env=path).succeeded()


def evaluate(folder):
    flags = ['--data_path', folder / 'corpus', '--policy', folder / 'run', '--json']
    answer = driving.call('evaluate', *flags)
    assert answer.err == '' or 'another level' in answer.err
    return answer.json


def printed(program):
    return driving.execute(*firmware.QEMU.split(), program, timeout=300).succeeded().err


@driving.needs('cmake', 'make', 'clang++-22')
def test_a_cmake_project_ends_with_the_smaller_file_that_evaluate_measures(tmp_path):
    programs.write_project(tmp_path, 1)
    programs.write_main(tmp_path)
    (tmp_path / 'CMakeLists.txt').write_text(
        'cmake_minimum_required(VERSION 3.16)\nproject(p CXX)\n'
        'add_executable(app main.cc unit0.cc)\ntarget_compile_options(app PRIVATE -fwrapv)\n'
    )
    short = ' '.join(
        f'--gin_bindings={b}' for b in ('Trainer.num_iterations=1', *driving.SHORT_TUNE)
    )
    follow(CMAKE.replace('opt train', f'opt train {short}'), tmp_path)
    figures, built = evaluate(tmp_path), elf.Elf((tmp_path / 'build/app').read_bytes()).stored_bytes
    assert figures['baseline_linked_bytes'] > figures['policy_linked_bytes'] == built
    stale = policies.saved(policies.echo(), tmp_path / 'stale')
    driving.call('bundle', '--policy', stale, '--output_dir', tmp_path / 'policy').succeeded()
    answer = follow(IN_CI.replace('opt tune', f'opt tune {short}'), tmp_path)
    assert answer.err.count('is below --min_saving') == 1


def too_large(folder):
    """Makes GCC's image 3% too large for its flash. Returns that flash, and the output."""
    vendor_project.write(folder, 1 << 16)
    driving.execute('make', cwd=folder).succeeded()
    flash, output = len(boards.image(folder / 'app.elf')) * 100 // 103, printed(folder / 'app.elf')
    vendor_project.write(folder, flash)
    assert output and 'overflowed' in driving.execute('make', '-B', cwd=folder).err
    return flash, output


@needs_gcc
def test_gccs_image_that_overflows_comes_to_fit_and_runs(tmp_path):
    flash, expected = too_large(tmp_path)
    answer = follow(TO_IMAGE, tmp_path)
    assert 'Verdict: fits' in answer.out and 'nested.c' in answer.out
    tuned = boards.image(tmp_path / 'tuned.elf')
    assert len(tuned) <= flash and printed(tmp_path / 'tuned.elf') == expected
    follow(WITH_MAKE, tmp_path)
    assert boards.image(tmp_path / 'app.elf') == tuned


@needs_gcc
def test_the_same_from_cmake(tmp_path):
    flash, expected = too_large(tmp_path)
    follow(WITH_CMAKE, tmp_path)
    made = tmp_path / 'small' / 'lamp.elf'
    assert flash >= len(boards.image(made)) == evaluate(tmp_path)['policy_linked_bytes']
    assert printed(made) == expected


@driving.needs('make', 'bear')
def test_a_makefile_for_clang_that_sets_its_own_compiler_and_level(tmp_path, clang):
    folder = boards.Board(tmp_path, clang).folder
    (folder / 'Makefile').write_text(
        f'CC = {clang} {boards.M4}\nCFLAGS += -flto -ffunction-sections -Os\n'
        'app.elf: start.o work.o\n'
        '\t$(CC) $(CFLAGS) -fuse-ld=lld -nostdlib -e reset -T board.ld $^ -o $@\n'
    )
    follow(TO_IMAGE + WITH_MAKE, folder)
    assert boards.image(folder / 'app.elf') == boards.image(folder / 'tuned.elf')
