"""The files of a bundle that hand its flags to each build system. None holds a path."""

# `relocate.sh` writes these. They hold the folder's absolute path, so git must not take them.
LOCAL_FILES = ('compile.rsp', 'link.rsp', 'cargo-config.toml', 'bazelrc')
GITIGNORE = (*(f'/{name}' for name in LOCAL_FILES), '!/policy-*.so')

# The plugin's name holds a hash, since ccache and the build system see names and not content. The
# seed does the same for the ThinLTO cache, which knows LLVM's options and not its plugins. Bazel
# refuses a dependency outside its workspace, and sees the hash in the flag.
RELOCATE = r"""#!/bin/sh
# Writes the files that hold this folder's place. Run it in each checkout, and after a move.
set -e
cd "$(dirname "$0")"
here=$(printf '%s\n' "${1:-$(pwd -P)}" | sed 's/[\\"]/\\&/g')
write() {
  [ -f "$1" ] && [ "$2" = "$(cat "$1")" ] || printf '%s\n' "$2" >"$1"
}
flags() {
  printf '"%s"\n' --start-no-unused-arguments "$@" --end-no-unused-arguments
}
write compile.rsp "$(flags "@COMPILE@" -Xclang "-fdepfile-entry=$here/compile.rsp")"
write link.rsp "$(flags -fuse-ld=lld -Xlinker "@LINK@" -Xlinker @SEED@)"
write bazelrc "$(printf 'build "%s"\n' "--copt=@COMPILE@" "--sandbox_add_mount_pair=$here" \
  --linkopt=-fuse-ld=lld --linkopt=-Xlinker "--linkopt=@LINK@" --linkopt=-Wl,@SEED@)"
write cargo-config.toml "$(
  printf '%s\n' '[profile.release]' 'opt-level = "z"' 'lto = "fat"' 'codegen-units = 1' \
    '[build]' 'rustflags = ['
  printf '  "-C%s",\n' linker-plugin-lto "linker=${COMPILER_OPT_CLANG:-@CLANG@}" \
    link-arg=-fuse-ld=lld link-arg=-Wl,--icf=safe link-arg=-Xlinker "link-arg=@LINK@"
  echo ']'
)"
"""

CMAKE = """\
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

# CMake cannot pass these characters on, so such a folder is reached through a symbolic link.
set(compiler_opt_folder "${CMAKE_CURRENT_LIST_DIR}")
if(compiler_opt_folder MATCHES "[$>\\";]")
  if(CMAKE_BINARY_DIR MATCHES "[$>\\";]")
    message(FATAL_ERROR "The paths of the policy and of the build both hold one of $ > \\" ; "
      "which CMake cannot pass to clang; move either of them")
  endif()
  set(compiler_opt_folder "${CMAKE_BINARY_DIR}/compiler-opt-policy")
  file(CREATE_LINK "${CMAKE_CURRENT_LIST_DIR}" "${compiler_opt_folder}" SYMBOLIC)
endif()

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
