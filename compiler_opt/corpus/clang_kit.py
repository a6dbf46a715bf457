"""Writes `CORPUS/clang`, with which a firmware project builds with clang and no edit to its files.

Its `cc` and `c++` are scripts that stand in for the build's compiler. They add what GCC implies,
drop what clang refuses, and put the optimisation level last, so that a Makefile cannot override it.
"""

import dataclasses
import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from compiler_opt.corpus.database import Compile
from compiler_opt.corpus.link_capture import Capture
from compiler_opt.corpus.targets import Link
from compiler_opt.llvm import driver
from compiler_opt.llvm.toolchain import Toolchain
from compiler_opt.system import process

FOLDER = 'clang'
_LIBRARY = re.compile(r'-l.+|--(start|end)-group')
_MACHINE = re.compile(r'--?target(=.*)?|--sysroot(=.*)?|-m(?!llvm).+')
# Clang warns of other things than GCC does, and its assembler writes no listings.
_NEVER_PASSED = ('-Werror*', '-Wa,-a*', '-specs', '--specs', '*.specs')
_ASSEMBLY = ('*.s', '*.S', '*.sx', '*.asm')

_WRAPPER = r"""#!/bin/sh
# Stands in for the build's compiler. `compiler-opt extract` wrote it, and the folder can be moved.
here=$(dirname "$0") links=yes own=no
for word; do
  case $word in
    -c | -S | -E | -M | -MM | --version | -dump* | -print-* | --print-*) links=no ;;
@OWN@  esac
done
if [ $own = yes ] && [ $links = no ]; then  # These sources stay with the build's own compiler.
  for word; do
    shift
    case $word in @*compile.rsp | @*link.rsp | -fpass-plugin=*) ;; *) set -- "$@" "$word" ;; esac
  done
  exec @COMPILER@ "$@"
fi
for word; do
  shift
  case $word in
@REPLACED@    *) set -- "$@" "$word" ;;
  esac
done
set -- "@$here/@FLAGS@" "$@" @LEVEL@
[ $links = no ] && exec @CLANG@ "$@"
@CHECKS@exec @CLANG@ "@$here/link-first.rsp" "$@" "@$here/link-last.rsp"
"""
_CHECK = """[ ! -f {path} ] || cmp -s {path} "$here/{name}.original" || {{
  echo "error:" {path} "has changed since its copy for lld was made; run extract again" >&2
  exit 1
}}
"""
_CMAKE = """\
# Configure a new build folder with -DCMAKE_TOOLCHAIN_FILE=THIS_FILE.
set(CMAKE_SYSTEM_NAME Generic)
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
{include}foreach(language C CXX)  # STM32CubeMX forces GCC's identity.
  unset(CMAKE_${{language}}_COMPILER_FORCED)
  unset(CMAKE_${{language}}_COMPILER_ID)
endforeach()
set(CMAKE_C_COMPILER "${{CMAKE_CURRENT_LIST_DIR}}/cc")
set(CMAKE_CXX_COMPILER "${{CMAKE_CURRENT_LIST_DIR}}/c++")
"""


def is_part(path: Path) -> bool:
    """Whether `Kit.write` makes a file of this name."""
    is_script = path.suffix == '.original' or Path(f'{path}.original').exists()
    return is_script or path.suffix == '.rsp' or path.name in ('cc', 'c++', 'toolchain.cmake')


@dataclasses.dataclass(frozen=True)
class Kit:
    """What `extract` has learnt of a firmware build."""

    tools: Toolchain
    link: Link
    capture: Capture
    compiles: Sequence[Compile]  # These are built with clang.
    kept: Sequence[Compile]  # These keep the build's own compiler.
    dropped_flags: Sequence[str]  # Clang refuses them.
    level: str | None
    cmake_toolchain: Path | None

    def write(self, folder: Path) -> None:
        folder.mkdir()
        first, last = self._link_flags()
        texts = {'link-first.rsp': process.quoted(first), 'link-last.rsp': process.quoted(last)}
        for script in (each for each in self.capture.scripts if each.edits):
            texts[script.path.name] = script.text
            shutil.copyfile(script.path, folder / f'{script.path.name}.original')
        for name, flags, is_cxx in (('cc', 'c.rsp', False), ('c++', 'c++.rsp', True)):
            own = [each for each in self.compiles if each.source.endswith('.c') != is_cxx]
            example = (own or self.compiles)[0]
            implied = [w for w in example.implied.first if not w.startswith('--driver-mode')]
            quiet = ['-Qunused-arguments', '-Wno-unknown-warning-option']
            mode = ['--driver-mode=g++'] * is_cxx
            texts[flags] = process.quoted(
                [*mode, *implied, *self._machine_flags(), *example.implied.last, *quiet]
            )
            texts[name] = self._wrapper(example.compiler, flags)
        include = f'include([==[{self.cmake_toolchain}]==])\n' if self.cmake_toolchain else ''
        texts['toolchain.cmake'] = _CMAKE.format(include=include)
        for name, text in texts.items():
            (folder / name).write_bytes(os.fsencode(text))
        for name in ('cc', 'c++'):
            (folder / name).chmod(0o755)

    def describe(self, folder: Path) -> list[str]:
        """Lines for the user."""
        lines = [
            f'For lld, {folder / each.path.name} is a copy of the script in which '
            f'{", and ".join(each.edits)}.'
            for each in self.capture.scripts
            if each.edits
        ]
        ways = (
            f'CC={folder}/cc and CXX={folder}/c++, or the toolchain file {folder}/toolchain.cmake'
        )
        return [*lines, f'To build this program with clang, use {ways}.']

    @property
    def _is_gcc(self) -> bool:
        return bool(self.capture.description.built_by)

    def _machine_flags(self) -> list[str]:
        """Those that every compile has. A Makefile may keep them in the `CC` that we replace."""
        first, *others = (driver.options(list(each.arguments)) for each in self.compiles)
        shared = (each for each in first if all(each in other for other in others))
        usable = (each for each in shared if each[0] not in self.dropped_flags)
        return [word for each in usable if _MACHINE.fullmatch(each[0]) for word in each]

    def _link_flags(self) -> tuple[list[str], list[str]]:
        """What GCC's driver adds before and after the build's inputs, `-specs` included."""
        first, last = ['-fuse-ld=lld', f'--ld-path={self.tools.linker()}'], list[str]()
        if not self._is_gcc:
            return first, last
        words, given = self.capture.words, set(self.link.words)
        inputs = [
            at for at, w in enumerate(words) if w in given and w.endswith(('.o', '.obj', '.a'))
        ]
        first += ['-nostdlib', *(f'-Wl,{w}' for w in words if w in ('-X', '--target2=rel'))]
        for at, word in enumerate(words):
            is_late = at > max(inputs, default=-1)
            if word not in given and word.endswith('.o'):
                (last if is_late else first).append(os.path.normpath(word))
            elif word.startswith('-L/') and word not in given:
                last.append(f'-L{os.path.normpath(word[2:])}')
            elif is_late and _LIBRARY.fullmatch(word):
                last.append(word if word.startswith('-l') else f'-Wl,{word}')
        return first, last

    def _replacements(self) -> Iterator[tuple[str, str]]:
        """Each pattern of a word that must change, and the shell text for what replaces it."""
        yield from ((shlex.quote(f), '') for f in self.dropped_flags if not f.startswith('-Wa,-a'))
        yield from ((pattern, '') for pattern in _NEVER_PASSED * self._is_gcc)
        copies = {each.name: each.path.name for each in self.capture.scripts if each.edits}
        for word in dict.fromkeys(self.link.words[1:]):
            if (new := self._for_lld(word, copies)) != shlex.quote(word):
                yield shlex.quote(word), new

    def _for_lld(self, word: str, copies: Mapping[str, str]) -> str:
        """A word of the link as shell text, with the scripts' copies and nano's libraries."""
        if word.startswith('-l') and word not in self.capture.words:
            word += '_nano' * (f'{word}_nano' in self.capture.words)
        if word.startswith('-Wl,'):
            word = ','.join(
                part for part in word.split(',') if part not in self.capture.dropped_flags
            )
        for name, copy in copies.items():
            if found := re.fullmatch(rf'(|-T|.*[,=]|.*,-T){re.escape(name)}(,.*|)', word):
                return f'{shlex.quote(found[1])}"$here"/{shlex.quote(copy + found[2])}'
        return '' if word == '-Wl' else shlex.quote(word)

    def _wrapper(self, compiler: str, flags: str) -> str:
        own = [*_ASSEMBLY * self._is_gcc, *(shlex.quote(each.source) for each in self.kept)]
        scripts = (each for each in self.capture.scripts if each.edits)
        parts = {
            'OWN': f'    {" | ".join(own)}) own=yes ;;\n' * bool(own),
            'COMPILER': shlex.quote(compiler),
            'REPLACED': ''.join(
                f'    {pattern}) ' + f'set -- "$@" {new} ' * bool(new) + ';;\n'
                for pattern, new in self._replacements()
            ),
            'FLAGS': flags,
            'LEVEL': self.level or '',
            'CLANG': shlex.quote(self.tools.clang),
            'CHECKS': ''.join(
                _CHECK.format(
                    path=shlex.quote(str(each.path)),
                    name=re.sub(r'(["$`\\])', r'\\\1', each.path.name),
                )
                for each in scripts
            ),
        }
        return re.sub(r'@([A-Z]+)@', lambda found: parts[found[1]], _WRAPPER)
