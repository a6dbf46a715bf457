"""A folder with which a build applies a policy and needs clang alone."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path

from compiler_opt import __version__
from compiler_opt.errors import InputError
from compiler_opt.execution.flags import PolicyFlags
from compiler_opt.llvm import plugin
from compiler_opt.llvm.toolchain import Toolchain
from compiler_opt.policy import packed
from compiler_opt.policy.network import Policy
from compiler_opt.system import process, storage

NOTE = 'bundle.json'
FORMAT_VERSION = 1
_HASHED = re.compile(r'policy-[0-9a-f]{16}\.(so|plugin|policy)')

# The plugin's name holds a hash, since ccache and the build system see names and not content. The
# seed does the same for the ThinLTO cache, which knows LLVM's options and not its plugins.
_RELOCATE = r"""#!/bin/sh
# Writes this folder's place into compile.rsp and link.rsp. Run it after the folder has moved.
set -e
cd "$(dirname "$0")"
here=$(pwd -P | sed 's/[\\"]/\\&/g')
write() {
  file=$1
  shift
  text=$(printf '"%s"\n' --start-no-unused-arguments "$@" --end-no-unused-arguments)
  [ -f "$file" ] && [ "$text" = "$(cat "$file")" ] || printf '%s\n' "$text" >"$file"
}
write compile.rsp "@COMPILE@" -Xclang "-fdepfile-entry=$here/compile.rsp"
write link.rsp -fuse-ld=lld -Xlinker "@LINK@" -Xlinker @SEED@
"""
_CMAKE = """\
# After project():  include(THIS_FOLDER/policy.cmake)
# Or, with no edit:  cmake -DCMAKE_PROJECT_INCLUDE=THIS_FOLDER/policy.cmake
#
# Every target that follows gets the policy. With COMPILER_OPT_BY_TARGET on, only those get it that
# link compiler_opt::policy.
include_guard(GLOBAL)
foreach(language C CXX)
  set(found "${CMAKE_${language}_COMPILER_ID} ${CMAKE_${language}_COMPILER_VERSION}")
  if(CMAKE_${language}_COMPILER_ID AND NOT found MATCHES "^Clang @MAJOR@[.]")
    message(FATAL_ERROR "${CMAKE_CURRENT_LIST_DIR} is for clang @MAJOR@, and this is ${found}; "
      "make it again with `compiler-opt bundle --clang_path CLANG`")
  endif()
endforeach()

set(compiler_opt_compile "$<$<COMPILE_LANGUAGE:C,CXX>:@COMPILE@>")
set(compiler_opt_link -fuse-ld=lld
  "SHELL:-Xlinker \\"@LINK@\\" -Xlinker @SEED@")
add_library(compiler_opt::policy INTERFACE IMPORTED GLOBAL)
target_compile_options(compiler_opt::policy INTERFACE "${compiler_opt_compile}")
target_link_options(compiler_opt::policy INTERFACE ${compiler_opt_link})
if(NOT COMPILER_OPT_BY_TARGET)
  add_compile_options("${compiler_opt_compile}")
  add_link_options(${compiler_opt_link})
endif()
"""


def _contents(policy: Policy, tools: Toolchain, origin: Mapping[str, object]) -> dict[str, bytes]:
    """In the order of writing: a file comes before those that name it."""
    built = plugin.built(tools.clang)
    parts = {each: Path(f'{built}{each}').read_bytes() for each in (plugin.LOADER, plugin.PLUGIN)}
    parts[plugin.POLICY] = packed.pack(policy)
    digest = storage.digest_of(b''.join(parts.values()))[:16]
    stem = f'policy-{digest}'

    def filled(text: str, folder: str) -> bytes:
        flags = PolicyFlags(plugin=f'{folder}/{stem}{plugin.LOADER}')
        (compile_,), (link,) = flags.for_compile(), flags.for_linker()
        text = text.replace('@COMPILE@', compile_).replace(
            '@SEED@', f'--mllvm=-rng-seed={int(digest, 16)}'
        )
        return text.replace('@LINK@', link).replace('@MAJOR@', str(tools.major)).encode()

    note = {
        'format_version': FORMAT_VERSION,
        'made_by': f'compiler-opt {__version__}',
        'compiler': tools.version,
        'llvm_major': tools.major,
        'host': os.uname().machine,
        **origin,
        'pins': len(policy.pins),
        'protect': sorted(policy.constraints.globs),
    }
    return {
        NOTE: (json.dumps(note, indent=1) + '\n').encode(),
        **{stem + suffix: content for suffix, content in parts.items()},
        'policy.cmake': filled(_CMAKE, '${CMAKE_CURRENT_LIST_DIR}'),
        'relocate.sh': filled(_RELOCATE, '$here'),
    }


def write(folder: Path, policy: Policy, tools: Toolchain, origin: Mapping[str, object]) -> None:
    """Replaces an earlier bundle, and leaves other files alone. Unchanged ones keep their time."""
    if '\n' in str(folder.resolve()):
        raise InputError('the path of a bundle cannot hold a line break; give another --output_dir')
    contents = _contents(policy, tools, origin)
    names = (*contents, 'compile.rsp', 'link.rsp')
    if (taken := [name for name in names if (folder / name).exists()]) and not _is_bundle(folder):
        raise InputError(f'{folder} has a {taken[0]} and is no bundle; give a new --output_dir')
    for name, content in contents.items():
        if not (folder / name).is_file() or (folder / name).read_bytes() != content:
            storage.write(folder / name, content)
    (folder / 'relocate.sh').chmod(0o755)
    if (outcome := process.run(['sh', str(folder.resolve() / 'relocate.sh')], 60)).status:
        raise InputError(f'cannot write to {folder} ({outcome.problem()}); check its permissions')
    for path in folder.iterdir():
        if _HASHED.fullmatch(path.name) and path.name not in contents:
            path.unlink()


def _is_bundle(folder: Path) -> bool:
    path = folder / NOTE
    return path.is_file() and b'"made_by": "compiler-opt' in storage.read_bytes(path, 1 << 26)
