"""The files of a bundle that hand its flags to each build system. None holds a path."""

# `relocate.sh` writes these. They hold the folder's absolute path, so git must not take them.
LOCAL_FILES = ('compile.rsp', 'link.rsp', 'cargo-config.toml', 'bazelrc')
WRAPPER = 'rustc-wrapper'
# After the name of lld's archive: the program as Cargo alone builds it, at each level for size.
CARGO_SUFFIXES = ('.cargo-z', '.cargo-s')
GITIGNORE = (*(f'/{name}' for name in LOCAL_FILES), '/policy-*.advised', '!/policy-*.so')

# The plugin's name holds a hash, since ccache and the build system see names and not content. The
# seed does the same for the ThinLTO cache, which knows LLVM's options and not its plugins. Bazel
# refuses a dependency outside its workspace, and sees the hash in the flag. Cargo does not rebuild
# a library for a new wrapper, so the profile differs from any usual one by `split-debuginfo`.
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
    'split-debuginfo = "off"' '[build]' "rustc-workspace-wrapper = \"$here/rustc-wrapper\""
)"
"""

# A workspace wrapper runs inside the user's own `rustc-wrapper`, such as sccache, and no flags
# replace it. Dependencies need no wrapper, since Cargo's LTO already compiles them to bitcode.
RUSTC_WRAPPER = r"""#!/bin/sh
# Cargo runs this in place of rustc. It has lld run the program's LTO, with the policy.
here=$(cd "$(dirname "$0")" && pwd -P)
if [ -n "$COMPILER_OPT_DRIVER" ]; then  # rustc runs it again, in place of the linker's driver.
  exec "$COMPILER_OPT_DRIVER" "-B$COMPILER_OPT_LLD_DIR" "$@" -fuse-ld=lld
fi
rustc=$1 kinds= lto=no linker= target= name= folder= extra= last= links=no
shift
for word; do
  case "$last $word" in
    '--crate-type '* | *' --crate-type='*) kinds="$kinds ${word#*=}" ;;
    '--crate-name '*) name=$word ;;
    '--target '* | *' --target='*) target=${word#*=} ;;
    '--out-dir '*) folder=$word ;;
    '-C extra-filename='*) extra=${word#*=} ;;
    '-C linker='* | *' -Clinker='*) linker=${word#*=} ;;
    '-C lto=off' | '-C lto=no' | *' -Clto=off' | *' -Clto=no') lto=no ;;
    '-C lto' | '-C lto='* | *' -Clto' | *' -Clto='*) lto=yes ;;
    *' --emit='*link*) links=yes ;;
  esac
  last=$word
done
case $links$name$kinds in no* | yesbuild_script_* | *proc-macro) exec "$rustc" "$@" ;; esac
case $kinds in *bin* | *dylib* | *staticlib*) ;; *) exec "$rustc" "$@" ;; esac

system=$("$rustc" --print cfg ${target:+"--target=$target"} | sed -n 's/^target_os="\(.*\)"/\1/p')
major=$("$rustc" -vV | sed -n 's/^LLVM version: \([0-9]*\).*/\1/p')
lld=$("${COMPILER_OPT_CLANG:-@CLANG@}" -print-prog-name=ld.lld) && lld=$(command -v "$lld")
case $system:${linker##*/} in
  none: | *:*lld | *:*lld-[0-9]*) way=lld ;;
  none:* | linux:*ld | linux:flip-link) why="$linker cannot load a plugin; link with rust-lld" ;;
  linux:*) way=driver ;;
  *) way= ;;
esac
case $system in linux | none) ;; *) way= why="$target is not Linux or bare metal" ;; esac
case $target in wasm*) way= why='WebAssembly is not linked by ld.lld' ;; esac
[ $lto = yes ] || way= why="Cargo runs no LTO for it; give --release, and for a library of several \
crate types \`cargo rustc --lib --crate-type cdylib\`"
case $kinds in *staticlib*) way= why='a static library is not linked' ;; esac
[ "${major:-0}" -le @MAJOR@ ] || way= why="rustc has LLVM $major, which lld @MAJOR@ cannot read"
[ -n "$lld" ] || way= why="${COMPILER_OPT_CLANG:-@CLANG@} and its lld are not installed"
if [ -z "$way" ]; then
  echo "warning: no policy applies to $name, since $why" >&2
  exec "$rustc" "$@"
fi

own() {  # The same program by Cargo's own LTO. Savings count from the smaller level.
  work=$(mktemp -d) || return
  for word; do
    shift
    [ "$last" = --out-dir ] && set -- "$@" "$work" || set -- "$@" "$word"
    last=$word
  done
  for level in z s; do
    (unset LLD_REPRODUCE; "$rustc" "$@" -Copt-level=$level) 2>/dev/null &&
      for made in "$work"/*; do
        [ -f "$made" ] && [ -x "$made" ] && cp "$made" "$LLD_REPRODUCE.cargo-$level"
      done
  done
  rm -rf "$work"
}
if [ $way = lld ]; then
  "$rustc" "$@" -Clinker-plugin-lto -Clinker-flavor=ld.lld "-Clinker=$lld" "-Clink-arg=@LINK@"
else
  COMPILER_OPT_DRIVER=${linker:-cc} COMPILER_OPT_LLD_DIR=$(dirname "$lld") \
    "$rustc" "$@" -Clinker-plugin-lto -Clinker-flavor=gcc "-Clinker=$here/rustc-wrapper" \
    -Clink-arg=-Wl,--icf=safe -Clink-arg=-Xlinker "-Clink-arg=@LINK@"
fi || exit
[ -z "$LLD_REPRODUCE" ] || own "$@"
# Cargo then links again when the policy changes, since this file names it.
depends=$folder/$name$extra.d
if [ -f "$depends" ]; then
  first="$(head -n 1 "$depends") $(printf '%s\n' "$here/rustc-wrapper" | sed 's/ /\\ /g')"
  printf '%s\n' "$first" "$(tail -n +2 "$depends")" >"$depends"
fi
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
  if(CMAKE_${language}_COMPILER_ID AND NOT COMPILER_OPT_OWN_LINK
      AND NOT found MATCHES "^Clang @MAJOR@[.]")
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
if(COMPILER_OPT_OWN_LINK)  # The scripts of CORPUS/clang find the bundle by this flag.
  set(compiler_opt_link "@COMPILE@")
endif()
add_library(compiler_opt::policy INTERFACE IMPORTED GLOBAL)
target_compile_options(compiler_opt::policy INTERFACE "${compiler_opt_compile}")
target_link_options(compiler_opt::policy INTERFACE ${compiler_opt_link})
if(NOT COMPILER_OPT_BY_TARGET)
  add_compile_options("${compiler_opt_compile}")
  add_link_options(${compiler_opt_link})
endif()

# A library's users have no bundle, so its exported package must not name this target.
function(compiler_opt_hide_from_exports folder)
  set(scope BUILD_LOCAL_INTERFACE)
  if(CMAKE_VERSION VERSION_LESS 3.26)
    set(scope BUILD_INTERFACE)
  endif()
  get_directory_property(targets DIRECTORY "${folder}" BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    get_target_property(libraries ${target} INTERFACE_LINK_LIBRARIES)
    if(libraries MATCHES "compiler_opt::policy")
      string(REGEX REPLACE "[$]<LINK_ONLY:compiler_opt::policy>|compiler_opt::policy"
        "$<${scope}:\\\\0>" libraries "${libraries}")
      set_property(TARGET ${target} PROPERTY INTERFACE_LINK_LIBRARIES "${libraries}")
    endif()
  endforeach()
  get_directory_property(folders DIRECTORY "${folder}" SUBDIRECTORIES)
  foreach(each IN LISTS folders)
    compiler_opt_hide_from_exports("${each}")
  endforeach()
endfunction()
if(CMAKE_VERSION VERSION_GREATER_EQUAL 3.19)
  cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}"
    CALL compiler_opt_hide_from_exports "${CMAKE_SOURCE_DIR}")
endif()
"""
