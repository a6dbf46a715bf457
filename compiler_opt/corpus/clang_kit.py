"""Writes `CORPUS/clang`, with which a firmware project takes a bundle with no edit to its files.

Its `cc` and `c++` are scripts that stand in for the build's compiler. Those of this module serve a
project that lld links: they put the optimisation level last, so that a Makefile cannot override it.
`own_kit.py` has the scripts for a project with another linker.
"""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from compiler_opt.corpus.database import Compile
from compiler_opt.llvm import driver
from compiler_opt.llvm.toolchain import Toolchain
from compiler_opt.system import process

FOLDER = 'clang'
QUIET = ('-Qunused-arguments', '-Wno-unknown-warning-option')
_MACHINE = re.compile(r'--?target(=.*)?|--sysroot(=.*)?|-m(?!llvm|eabi).+')

_SCRIPT = r"""#!/bin/sh
# Stands in for the build's compiler. `compiler-opt extract` wrote it, and the folder can be moved.
here=$(dirname "$0") compiles=no own=no
for word; do
  case $word in
    -c | -S | -E | -M | -MM) compiles=yes ;;
@OWN@  esac
done
if [ $own = yes ] && [ $compiles = yes ]; then  # These sources stay as the build makes them.
  for word; do
    shift
    case $word in @*compile.rsp | @*link.rsp | -fpass-plugin=*) ;; *) set -- "$@" "$word" ;; esac
  done
  exec @COMPILER@ @MACHINE@ "$@"
fi
for word; do
  shift
  case $word in @DROPPED@) ;; *) set -- "$@" "$word" ;; esac
done
exec @CLANG@ "@$here/@FLAGS@" "$@" @LEVEL@
"""
_CMAKE = """\
# Configure a new build folder with -DCMAKE_TOOLCHAIN_FILE=THIS_FILE.
set(CMAKE_SYSTEM_NAME Generic)
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
{include}set(COMPILER_OPT_OWN_LINK {own})
set(CMAKE_C_COMPILER "${{CMAKE_CURRENT_LIST_DIR}}/cc")
set(CMAKE_CXX_COMPILER "${{CMAKE_CURRENT_LIST_DIR}}/c++")
"""


def is_part(path: Path) -> bool:
    """Whether any release's `extract` writes a file of this name."""
    is_script = path.suffix == '.original' or Path(f'{path}.original').exists()
    return is_script or path.suffix == '.rsp' or path.name in ('cc', 'c++', 'toolchain.cmake')


def machine_flags(compiles: Sequence[Compile], dropped: Sequence[str]) -> list[str]:
    """The machine flags that all compiles share.

    A Makefile may keep them in the `CC` that the kit replaces.
    """
    first, *others = (driver.options(each.own_flags) for each in compiles)
    shared = (each for each in first if all(each in other for other in others))
    usable = (each for each in shared if each[0] not in dropped and _MACHINE.fullmatch(each[0]))
    return [word for each in usable for word in each]


def filled(script: str, parts: Mapping[str, str]) -> str:
    """Replaces each @NAME@."""
    return re.sub(r'@([A-Z]+)@', lambda found: parts[found[1]], script)


def write_files(
    folder: Path, texts: Mapping[str, str], cmake_toolchain: Path | None, keeps_own_link: bool
) -> None:
    folder.mkdir()
    include = f'include([==[{cmake_toolchain}]==])\n' if cmake_toolchain else ''
    cmake = _CMAKE.format(include=include, own='ON' if keeps_own_link else 'OFF')
    for name, text in {**texts, 'toolchain.cmake': cmake}.items():
        (folder / name).write_bytes(os.fsencode(text))
    for name in ('cc', 'c++'):
        (folder / name).chmod(0o755)


def write(
    folder: Path,
    tools: Toolchain,
    compiles: Sequence[Compile],
    kept: Sequence[Compile],
    dropped_flags: Sequence[str],
    level: str | None,
    cmake_toolchain: Path | None,
) -> None:
    """`compiles` are the captured sources, and `kept` those that no policy may reach."""
    texts, machine = {}, machine_flags(compiles, dropped_flags)
    linker = '-fuse-ld=lld', f'--ld-path={tools.linker()}'
    for script, language in (('cc', 'c'), ('c++', 'c++')):
        example = next((each for each in compiles if each.language == language), compiles[0])
        first = [w for w in example.implied.first if not w.startswith('--driver-mode')]
        first += ['--driver-mode=g++'] * (language == 'c++')
        texts[f'{language}.rsp'] = process.quoted(
            [*first, *machine, *example.implied.last, *QUIET, *linker]
        )
        own = ' | '.join(shlex.quote(each.source) for each in kept)
        parts = {
            'OWN': f'    {own}) own=yes ;;\n' * bool(own),
            'COMPILER': shlex.quote(example.compiler),
            'MACHINE': shlex.join(machine),
            'DROPPED': ' | '.join(map(shlex.quote, ['', *dropped_flags])),
            'FLAGS': f'{language}.rsp',
            'LEVEL': level or '',
            'CLANG': shlex.quote(tools.clang),
        }
        texts[script] = filled(_SCRIPT, parts)
    write_files(folder, texts, cmake_toolchain, keeps_own_link=False)
