"""The compiler scripts of `CORPUS/clang` for firmware that keeps its own link.

A script runs the build's own compiler for everything, the link included, except for the sources
that the bundle gives to clang. It knows a source by its checksum, so an edited source goes back to
the build's own compiler until it has been checked again.
"""

import dataclasses
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence, Set
from pathlib import Path

from compiler_opt.corpus import clang_kit, merging, own_link
from compiler_opt.corpus.database import Compile
from compiler_opt.corpus.link_archive import Description
from compiler_opt.llvm import cc1, driver
from compiler_opt.llvm.toolchain import Toolchain
from compiler_opt.system import process

SOURCES = 'clang-sources.txt'  # In a bundle: the modules that clang builds, one on each line.
INPUT_SUFFIXES = ('.o', '.obj', '.a')  # The script reads the symbols of these words of a link.
# Clang warns of other things than GCC does, its assembler writes no listings, and its LTO is ours.
_NEVER_PASSED = '-Werror* -Wa,-a* -specs* --specs* *.specs -flto* -ffat-lto-objects'.split()

_SCRIPT = r"""#!/bin/sh
# Stands in for the build's compiler. `compiler-opt extract` wrote it, and the folder can be moved.
here=$(dirname "$0") bundle= step=link sources=0 source= output= last= level= machine=no
for word; do
  shift
  case $word in
    @*compile.rsp | @*link.rsp | -fpass-plugin=*)
      path=${word#@}
      folder=$(dirname "${path#-fpass-plugin=}")
      [ -f "$folder/bundle.json" ] && bundle=$folder && continue ;;
    -c) [ $step = link ] && step=compile ;;
    -S | -E | -M | -MM) step=other ;;
    -m*) machine=yes ;;
    -o?*) output=${word#-o} ;;
    -*) ;;
    @SUFFIXES@) source=$word sources=$((sources + 1)) ;;
  esac
  [ "$last" = -o ] && output=$word
  last=$word
  set -- "$@" "$word"
done
own() {  # The build may have kept its processor and its level in the CC that this script replaces.
  [ $machine = yes ] || set -- @MACHINE@ "$@"
  @COMPILER@ $level "$@"
}
for plugin in "$bundle"/policy-*.so; do :; done

by_clang() {
  for word; do
    shift
    case $word in @DROPPED@) ;; *) set -- "$@" "$word" ;; esac
  done
  @CLANG@ "@$here/$flags-first.rsp" $level "$@" "@$here/$flags-last.rsp" "-fpass-plugin=$plugin"
}

compile_only() {  # Leaves out all the sources but the first argument.
  wanted=$1
  shift
  for word; do
    shift
    case $word in -*) ;; @SUFFIXES@) [ "$word" = "$wanted" ] || continue ;; esac
    set -- "$@" "$word"
  done
  "$0" ${bundle:+"-fpass-plugin=$plugin"} "$@"
}

if [ $step = compile ] && [ $sources -gt 1 ]; then
  for each; do
    case $each in -*) ;; @SUFFIXES@) (compile_only "$each" "$@") || exit ;; esac
  done
  exit
elif [ $step = compile ] && [ -f "$source" ]; then
  name=${source##*/} module= merged=no
  output=${output:-${name%.*}.o}
  object=${output##*/}
  case "$(cksum <"$source") $name ${object%.*}" in
@KNOWN@  esac
  rm -f "$output.bc"
  if [ -n "$module" ] && grep -sqxF -e "$module" "$bundle/@SOURCES@"; then
    [ $merged = no ] && { by_clang "$@" && @ADAPT@ "$output"; exit; }
    # The object stays the build's own, for any other program. The link takes the bitcode.
    by_clang "$@" -o "$output.bc" && own "$@" && touch "$output.bc"
    exit
  fi
elif [ $step = link ] && [ "${output##*/}" = @PROGRAM@ ] &&
  [ -f "$bundle/@SOURCES@" ] && [ -f "$here/visible.rsp" ]; then
  work=$(mktemp -d) || exit
  trap 'rm -rf "$work"' EXIT
  count=0
  for word; do
    shift
    if [ -f "$word.bc" ] && [ ! "$word" -nt "$word.bc" ]; then
      cp "$word.bc" "$work/$((100000 + count)).bc" || exit
      count=$((count + 1))
      [ $count = 1 ] && set -- "$@" "$work/@MERGED@"
      continue
    fi
    case $word in -*) ;; @INPUTS@) @NM@ -gP "$word" 2>/dev/null >>"$work/symbols" ;; esac
    set -- "$@" "$word"
  done
  if [ $count != 0 ]; then
    touch "$work/symbols"
    sed -n 's/^\([^ ]*\) [A-Za-z?].*/--undefined=\1/p' "$work/symbols" >"$work/visible"
    @LLD@ "@$here/visible.rsp" "@$work/visible" "--load-pass-plugin=$plugin" "$work"/*.bc \
      "--lto-obj-path=$work/@MERGED@" -o "$work/unused" 2>"$work/said" &&
      @ADAPT@ "$work/@MERGED@" || { cat "$work/said" >&2; exit 1; }
  fi
fi
own "$@"
"""
_EDITED = (
    'echo "note: $source has changed since compiler-opt checked it, so clang does not build it" >&2'
)


@dataclasses.dataclass(frozen=True)
class Kit:
    """What `extract` has learnt of a firmware build."""

    tools: Toolchain
    link: Description
    compiles: Mapping[str, Compile]  # By module.
    merged: Set[str]  # The modules that lld merges.
    visible: Set[str]  # The symbols that the link's script, flags and system libraries name.
    dropped_flags: Sequence[str]  # Clang refuses them.
    level: str | None
    cmake_toolchain: Path | None

    def write(self, folder: Path) -> None:
        own = self.link.own
        assert own is not None
        texts, numbers, known = dict[str, str](), dict[tuple[tuple[str, ...], ...], int](), []
        edited = []
        for name, each in self.compiles.items():
            names = shlex.quote(' {} {}'.format(*each.identity))
            settings = f'level={cc1.optimisation_level(each.own_flags)}'
            if name not in own.kept:
                first = (*each.implied.first, *self._machine_flags(), *clang_kit.QUIET)
                last = (
                    *each.implied.last,
                    *filter(None, [self.level]),
                    *['-flto'] * (name in self.merged),
                )
                number = numbers.setdefault((first, last), len(numbers))
                texts[f'{number}-first.rsp'] = process.quoted(first)
                texts[f'{number}-last.rsp'] = process.quoted(last)
                settings += f' module={shlex.quote(name)} flags={number}'
                edited.append(f'    *{names}) {_EDITED} ;;\n')
            settings += ' merged=yes' * (name in self.merged)
            known.append(f"    '{_checksum(each.path)}'{names}) {settings} ;;\n")
        known += edited
        if self.merged:
            visible = (f'--undefined={name}' for name in sorted(self.visible))
            texts['visible.rsp'] = process.quoted([*merging.FLAGS, *own.lto_flags, *visible])
        c_compiler, cxx_compiler = self._compilers()
        texts['cc'], texts['c++'] = (
            self._script(each, known) for each in (c_compiler, cxx_compiler)
        )
        clang_kit.write_files(folder, texts, self.cmake_toolchain, keeps_own_link=True)

    def _machine_flags(self) -> list[str]:
        return clang_kit.machine_flags(list(self.compiles.values()), self.dropped_flags)

    def _compilers(self) -> Iterator[str]:
        """For C and for C++. A project may have sources in only one of them."""
        compiles = list(self.compiles.values())
        for language, others in (('c', ('g++', 'gcc')), ('c++', ('gcc', 'g++'))):
            example = next((each for each in compiles if each.language == language), compiles[0])
            folder, name = os.path.split(example.compiler)
            name = name if example.language == language else name.replace(*others)
            yield os.path.join(example.directory, folder, name) if folder else name

    def _script(self, compiler: str, known: Sequence[str]) -> str:
        own = self.link.own
        assert own is not None
        strip = self.tools.companion('llvm-objcopy') or 'llvm-objcopy', '-R', own_link.STACK_NOTE
        parts = {
            'SUFFIXES': ' | '.join(f'*{each}' for each in sorted(driver.SOURCE_SUFFIXES)),
            'INPUTS': ' | '.join(f'*{each}' for each in INPUT_SUFFIXES),
            'COMPILER': shlex.quote(compiler),
            'MACHINE': shlex.join(self._machine_flags()),
            'SOURCES': SOURCES,
            'MERGED': merging.OBJECT,
            'DROPPED': ' | '.join([*_NEVER_PASSED, *map(shlex.quote, self.dropped_flags)]),
            'CLANG': shlex.quote(self.tools.clang),
            'KNOWN': ''.join(known),
            'PROGRAM': shlex.quote(self.link.program),
            'NM': shlex.join(own.companion('nm')),
            'ADAPT': shlex.join(strip) if own.drops_stack_note else ':',
            'LLD': shlex.quote(self.tools.linker()),
        }
        return clang_kit.filled(_SCRIPT, parts)


def _checksum(path: str) -> str:
    """The checksum and the size, as `cksum` prints them."""
    return ' '.join(os.fsdecode(process.run(['cksum', path], 60).output).split()[:2])
