"""Builds Lua with Make and fasttext with CMake, and gives each a workload."""

import random
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from compiler_opt import projects
from compiler_opt.execution import local
from compiler_opt.llvm import toolchain
from compiler_opt.system import storage

_CMAKE_LISTS = """
cmake_minimum_required(VERSION 3.21)
project(fasttext CXX)
set(CMAKE_CXX_STANDARD 17)
file(GLOB sources ${SOURCE}/src/*.cc)
add_executable(fasttext ${sources})
"""


def launcher(*policies: object) -> list[str]:
    script = str(Path(sys.executable).with_name('compiler-opt'))
    return [script, 'launch', *(f'--policy={policy}' for policy in policies)]


def _quietly(*command: object) -> None:
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)


def build_lua(folder: Path, prefix: Sequence[str], flags: str) -> Path:
    storage.remove(folder)
    shutil.copytree(projects.BY_NAME['lua'].fetch(), folder)
    compiler = shlex.join([*prefix, toolchain.find().clang])
    _quietly(
        *('make', '-C', folder, f'-j{local.usable_cores()}', 'lua', f'CC={compiler}', 'AR=ar rcs'),
        *(f'CFLAGS={flags} -w -DLUA_USE_LINUX', f'MYLDFLAGS={flags} -fuse-ld=lld', 'MYLIBS=-ldl'),
    )
    return folder / 'lua'


def lua_workload(lua: Path) -> list[object]:
    return [lua, Path(__file__).with_name('workload.lua')]


def configure_fasttext(folder: Path, prefix: Sequence[str], flags: str) -> None:
    storage.remove(folder)
    storage.write(folder / 'CMakeLists.txt', _CMAKE_LISTS)
    (folder / 'clang++').symlink_to(toolchain.find().clang)
    _quietly(
        *('cmake', '-S', folder, '-B', folder, f'-DSOURCE={projects.BY_NAME["fasttext"].fetch()}'),
        f'-DCMAKE_CXX_COMPILER={folder / "clang++"}',
        f'-DCMAKE_CXX_FLAGS={flags} -w -pthread',
        '-DCMAKE_EXE_LINKER_FLAGS=-fuse-ld=lld',
        *(f'-DCMAKE_CXX_{step}_LAUNCHER={";".join(prefix)}' for step in ('COMPILER', 'LINKER')),
    )


def build_fasttext(folder: Path) -> Path:
    _quietly('cmake', '--build', folder, '--clean-first', '-j', local.usable_cores())
    return folder / 'fasttext'


def fasttext_workload(fasttext: Path) -> list[object]:
    """Trains a classifier on generated text. It writes `model.vec` beside the program."""
    chance, text = random.Random(0), fasttext.with_name('text.txt')
    lines = [
        f'__label__{line % 10} '
        + ' '.join(f'w{chance.randrange(900) + line % 10 * 90}' for _ in range(20))
        for line in range(20_000)
    ]
    text.write_text('\n'.join(lines) + '\n')
    options = ['-thread', 1, '-epoch', 10, '-dim', 32, '-verbose', 0]
    return [fasttext, 'supervised', '-input', text, '-output', text.with_name('model'), *options]


def output(workload: Sequence[object]) -> bytes:
    printed = subprocess.check_output(list(map(str, workload)))
    vectors = Path(str(workload[0])).with_name('model.vec')
    return printed + (vectors.read_bytes() if vectors.exists() else b'')
