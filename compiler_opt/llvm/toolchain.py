"""Finds clang and lld."""

import contextlib
import dataclasses
import os
import re
import shutil
import sys
from pathlib import Path

from compiler_opt.errors import CompileError, InputError
from compiler_opt.system import process, storage

OLDEST_CLANG = 17  # The first with the channel. The oldest that is tested and supported is 19.
HOW_TO_GET = (
    'run scripts/setup.sh, or install clang and lld 19 or newer '
    '(apt install clang-22 lld-22, or conda install -c conda-forge clang lld)'
)
CLANG_VARIABLE = 'COMPILER_OPT_CLANG'
_VERSIONS = range(30, OLDEST_CLANG - 1, -1)


@dataclasses.dataclass(frozen=True)
class Toolchain:
    """A clang, and the linker that goes with it."""

    clang: str
    version: str  # The first line of `clang --version`.
    major: int

    def digest(self) -> str:
        """Identifies the compiler by its version, its file and the LLVM libraries that it loads."""
        listed = b''
        with contextlib.suppress(CompileError):  # There is no ldd.
            listed = process.run(['ldd', self.clang], 60).output
        libraries = re.findall(r'lib(?:LLVM|clang)\S* => (.*) \(0x', os.fsdecode(listed))
        return f'{self.version} {storage.digest(self.clang, *libraries)}'

    def linker(self) -> str:
        if found := self.companion('ld.lld'):
            return found
        raise InputError(f'no ld.lld was found beside {self.clang} or on PATH; {HOW_TO_GET}')

    def companion(self, name: str) -> str | None:
        """Another of LLVM's tools: the one beside this clang, or else one on PATH."""
        folders = (Path(self.clang).resolve().parent, Path(self.clang).parent)
        names = [*(str(folder / name) for folder in folders), f'{name}-{self.major}', name]
        return next(filter(None, map(shutil.which, names)), None)

    def objdump(self) -> str:
        if found := self.companion('llvm-objdump'):
            return found
        raise InputError(
            f'no llvm-objdump was found beside {self.clang} or on PATH, so the linked program '
            f'cannot be checked; apt install llvm-{self.major}, or conda install llvm-tools'
        )


def find(clang_path: str | None = None) -> Toolchain:
    """The named clang, else $COMPILER_OPT_CLANG, else the first one that is new enough."""
    if named := clang_path or os.environ.get(CLANG_VARIABLE):
        path = shutil.which(os.path.expanduser(named))
        if path is None:
            raise InputError(f'{named} is not an executable file; check the path, or {HOW_TO_GET}')
        return _identify(path)
    installed_by_setup = str(Path(sys.prefix).parent / '.toolchain' / 'bin' / 'clang')
    refusals = []
    for name in (installed_by_setup, 'clang', *(f'clang-{major}' for major in _VERSIONS)):
        if path := shutil.which(name):
            try:
                return _identify(path)
            except InputError as error:
                refusals.append(error)
    raise refusals[0] if refusals else InputError(f'no clang was found on PATH; {HOW_TO_GET}')


def _identify(path: str) -> Toolchain:
    try:
        output = process.run([path, '--version'], 60).output.decode(errors='replace')
    except CompileError as error:
        raise InputError(f'{path} does not run ({error}); {HOW_TO_GET}') from None
    found = re.search(r'^.*clang version (\d+).*', output, re.MULTILINE)
    if found is None:
        raise InputError(f'{path} is not clang; {HOW_TO_GET}')
    if int(found[1]) < OLDEST_CLANG:
        raise InputError(
            f'{path} is clang {found[1]}, which has no interactive channel; {HOW_TO_GET}'
        )
    return Toolchain(os.path.abspath(path), found[0].strip(), int(found[1]))
