"""The pass plugin's Python side: builds it for a clang, puts it in place, and reads its record."""

import functools
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from compiler_opt.errors import CompileError, InputError
from compiler_opt.llvm import toolchain
from compiler_opt.system import locks, process, storage

SOURCE = Path(__file__).parent.with_name('plugin')
OLDEST_CLANG = 19
OLDEST_WITH_ORDERS = 21  # Of register allocation: see plugin/allocation_order.h.
LOADER, PLUGIN, POLICY = '.so', '.plugin', '.policy'  # The suffixes of one stem.
_BUILD_SECONDS = 900
_FLAGS = (
    '--driver-mode=g++ -std=c++17 -O2 -DNDEBUG -fPIC -fno-rtti -fno-exceptions -fvisibility=hidden '
    '-ffp-contract=off -DLLVM_DISABLE_ABI_BREAKING_CHECKS_ENFORCING -shared -s'
).split()


def headers(tools: toolchain.Toolchain) -> Path:
    """The folder that holds this clang's own `llvm/`."""
    major = tools.major
    if major < OLDEST_CLANG:
        raise InputError(f'the plugin needs clang {OLDEST_CLANG} or newer; {toolchain.HOW_TO_GET}')
    said = process.run([tools.clang, '-print-resource-dir'], 60).output  # PREFIX/lib/clang/MAJOR
    for prefix in Path(os.fsdecode(said).strip()).parents[2:3]:
        if (prefix / 'include/llvm/Passes/PassBuilder.h').is_file():
            return prefix / 'include'
    raise InputError(
        f"the plugin needs LLVM {major}'s headers, which {tools.clang} lacks; run "
        f'scripts/setup.sh, apt install llvm-{major}-dev, or conda install llvmdev={major}'
    )


def build(tools: toolchain.Toolchain, stem: Path, more_flags: Sequence[str] = ()) -> None:
    command = [tools.clang, *_FLAGS, *more_flags, '-isystem', str(headers(tools))]
    command.append(f'--ld-path={tools.linker()}')
    for source, suffix in (('loader.cpp', LOADER), ('unity.cpp', PLUGIN)):
        words = [*command, source, '-ldl', '-o', f'{stem}{suffix}']
        if (outcome := process.run(words, _BUILD_SECONDS, cwd=str(SOURCE))).status:
            raise InputError(
                f'{tools.clang} cannot build the plugin ({outcome.problem()}); '
                "install the C++ library's headers, as with apt install g++"
            )


@functools.cache
def built(clang: str) -> Path:
    """The stem of the plugin for this clang. It is built once for each content."""
    tools = toolchain.find(clang)
    sources = sorted(each for each in SOURCE.iterdir() if each.suffix in ('.cpp', '.h', '.def'))
    config = headers(tools) / 'llvm/Config/llvm-config.h'
    key = storage.digest_of(
        repr((tools.version, _FLAGS, storage.digest(config, *sources))).encode()
    )
    folder = storage.cache() / 'plugins' / key
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with locks.name(folder.with_suffix('.build')):
            if not folder.exists():
                with storage.staged(folder) as partial:
                    partial.mkdir()
                    build(tools, partial / 'plugin')
    return folder / 'plugin'


def place(clang: str, stem: Path, policy: bytes) -> str:
    """Makes a stem of links to the built plugin, with this policy. Returns what is to be loaded."""
    for suffix in (LOADER, PLUGIN):
        Path(f'{stem}{suffix}').symlink_to(f'{built(clang)}{suffix}')
    Path(f'{stem}{POLICY}').write_bytes(policy)
    return f'{stem}{LOADER}'


def records(stem: Path) -> Iterator[tuple[list[str], list[str], bytes]]:
    """For each module that was compiled: the features' names, the sites, and their rows."""
    found = sorted((p.read_bytes(), p) for p in stem.parent.glob(f'{stem.name}.*.sites'))
    for text, path in found:
        first, *sites = text.decode(errors='replace').split('\n')[:-1] or ['']
        names, rows = first.split(), path.with_suffix('.rows').read_bytes()
        if not names or len(rows) != 4 * (len(names) + 2) * len(sites):
            raise CompileError("the plugin's record is cut short; free some disk space")
        yield names, sites, rows


def snapshots(stem: Path) -> list[bytes]:
    """Each module's optimised bitcode, if the policy asked for it."""
    return sorted(path.read_bytes() for path in stem.parent.glob(f'{stem.name}.*.bc'))


class Note(NamedTuple):
    """What the plugin saw, such as that a function is protected. plugin/record.h has the kinds."""

    kind: str
    function: str
    other: str = ''  # The rest of the line, such as the function into which it was inlined.


def notes(stem: Path) -> list[Note]:
    texts = (path.read_text(errors='replace') for path in stem.parent.glob(f'{stem.name}.*.notes'))
    words = {tuple(line.split(' ', 2)) for text in texts for line in text.split('\n')}
    return [Note(*map(sys.intern, each)) for each in sorted(words) if each[1:]]
