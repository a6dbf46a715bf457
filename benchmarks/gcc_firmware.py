"""Two real projects that GCC builds, taken through the commands of docs/building.md with no edit.

They come from Debian's source packages, so apt needs its `deb-src` lines.
"""

import functools
import os
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

from benchmarks.workspace import COMMAND, Figures, Workspace, ask, cpu_seconds
from compiler_opt.llvm import toolchain
from compiler_opt.system import storage


class Project(NamedTuple):
    package: str
    folder: str  # In which make runs.
    program: str
    settings: dict[str, str]  # The Makefile's own variables. Some keep the time out of the image.
    flags: tuple[str, ...] = ()  # For `extract`.
    emulator: str = ''  # It takes the image's file last.
    also: tuple[str, ...] = ()  # The targets that the image loads as it boots.


_UBERTOOTH = Project(
    'ubertooth',
    'firmware/bluetooth_rxtx',
    'bluetooth_rxtx.elf',
    {'COMPILE_OPTS': '-fcommon', 'TIMESTAMP': r'-DTIMESTAMP=\"0\"', 'DIRTY': ''}
    | {'GIT_REVISION': r'-DGIT_REVISION=\"0\"'},
)
PROJECTS = {
    'Ubertooth': _UBERTOOTH,
    'Ubertooth, --lto': _UBERTOOTH._replace(flags=('--lto',)),
    'Trusted Firmware-A': Project(
        'arm-trusted-firmware',
        '.',
        'build/qemu/release/bl1/bl1.elf',
        {'PLAT': 'qemu', 'ARCH': 'aarch32', 'ARM_ARCH_MAJOR': '7', 'AARCH32_SP': 'optee'}
        | {'CROSS_COMPILE': 'arm-none-eabi-', 'LDFLAGS': '--no-warn-rwx-segments'}
        | {'LOG_LEVEL': '40', 'BUILD_MESSAGE_TIMESTAMP': r'"0"', 'BUILD_STRING': '0'},
        emulator='qemu-system-arm -machine virt,secure=on -cpu cortex-a15 -m 1024 -nographic '
        '-nic none -semihosting -bios',
        also=('bl2',),
    ),
}
_BOOT_SECONDS = 5  # A boot loader never exits.


def _unpacked(workspace: Workspace, package: str, folder: Path) -> None:
    (downloads := workspace.root / 'debian').mkdir(parents=True, exist_ok=True)
    if not any(downloads.glob(f'{package}_*.orig.tar.*')):
        subprocess.run(['apt-get', 'source', '--download-only', package], cwd=downloads, check=True)
    storage.remove(folder)
    folder.mkdir(parents=True)
    archive = min(downloads.glob(f'{package}_*.orig.tar.*'))
    subprocess.run(['tar', 'xf', archive, '--strip-components=1'], cwd=folder, check=True)


def _image(program: Path) -> Path:
    objcopy, image = toolchain.find().companion('llvm-objcopy'), program.with_suffix('.image')
    subprocess.run([str(objcopy), '-O', 'binary', program, image], check=True)
    return image


def _printed(project: Project, program: Path, folder: Path) -> str:
    command = ['timeout', str(_BOOT_SECONDS), *project.emulator.split(), str(_image(program))]
    done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True)
    return done.stdout.decode()


def _measure(workspace: Workspace, name: str, project: Project) -> Figures:
    top = workspace.root / 'firmware' / re.sub(r'\W+', '-', name)
    _unpacked(workspace, project.package, top)
    folder, settings = top / project.folder, [f'{k}={v}' for k, v in project.settings.items()]
    program, tuned, make = folder / project.program, folder / 'tuned.elf', ['make', *settings]
    target = str(program) if '/' in project.program else project.program

    def run(*words: object, given: bytes | None = None) -> bytes:
        command = list(map(str, words))
        return subprocess.run(
            command, cwd=folder, input=given, check=True, stdout=subprocess.PIPE
        ).stdout

    run('bear', '--', *make, '-B', '-k', target)
    listing, used = run(*make, '-nB', target), cpu_seconds()
    flags = '--input=.', '--output_dir=corpus', '--opt_level=Oz', '--link=-', *project.flags
    print(said := os.fsdecode(run(*COMMAND, 'extract', *flags, given=listing)))
    print(os.fsdecode(run(*COMMAND, 'tune', '--root_dir=run', '--data_path=corpus')))
    given = f'--data_path={folder}/corpus', f'--policy={folder}/run', f'--output_file={tuned}'
    figures, used = ask('evaluate', *given), cpu_seconds() - used
    found = {
        'gcc_bytes': figures['built_bytes'],
        'saving': figures['linked_saving_percent'],
        'cpu_seconds': used,
        'kept_and_all_sources': list(map(int, re.findall(r'(\d+) of (\d+) sources', said)[0])),
    }
    if project.emulator:
        run(*make, *project.also)
        expected, printed = (_printed(project, p, program.parents[1]) for p in (program, tuned))
        found |= {'printed_lines': expected.count('\n'), 'prints_the_same': printed == expected}
    run(*COMMAND, 'bundle', '--policy=run', '--output_dir=policy')
    compiler = f'{folder}/corpus/clang/cc @{folder}/policy/compile.rsp @{folder}/policy/link.rsp'
    linker = [f'LD={compiler} -T'] * (project.package == 'ubertooth')  # As its Makefile has it.
    run(*make, '-B', f'CC={compiler}', *linker, target)
    is_same = _image(program).read_bytes() == _image(tuned).read_bytes()
    return found | {'rebuild_is_the_same': is_same}


def run(workspace: Workspace) -> Figures:
    return {
        name: workspace.once(
            f'gcc_firmware {name}', functools.partial(_measure, workspace, name, each)
        )
        for name, each in PROJECTS.items()
    }
