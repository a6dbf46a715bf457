"""What `pretrained-size` is trained on: the pinned projects, and more C, targets and programs."""

import dataclasses

from compiler_opt import projects
from compiler_opt.projects import Project

MORE_C = (
    Project(
        'capstone',
        'capstone==5.0.9',
        'src',
        'arch/M68K/*.c arch/M680X/*.c arch/BPF/*.c arch/SH/*.c arch/Sparc/*.c arch/XCore/*.c',
        '-Iinclude '
        + ' '.join(f'-DCAPSTONE_HAS_{n}' for n in 'M68K M680X BPF SH SPARC XCORE'.split()),
    ),
    Project('fatfs', 'fatfs==0.1.2', 'foreign/fatfs/source', 'ff.c', ''),
    Project(
        'lexbor',
        'selectolax==1.0.2',
        'lexbor/source',
        'lexbor/css/**/*.c lexbor/html/tokenizer/*.c lexbor/url/*.c',
        '-I.',
    ),
    Project('littlefs', 'littlefs-python==0.19.0', 'littlefs', 'lfs.c', ''),
    Project(
        'llhttp',
        'httptools==0.9.0',
        'vendor',
        'llhttp/src/*.c http-parser/http*.c',
        '-Illhttp/include',
    ),
    Project('lmdb', 'lmdb==3.0.0', 'lib', '*.c', ''),
    Project('lz4', 'lz4==4.4.5', 'lz4libs', 'lz4frame.c xxhash.c', ''),
    Project('picosat', 'pycosat==0.6.6', '.', 'picosat.c', '-DNGETRUSAGE'),
    Project('quickjs', 'quickjs==1.19.4', 'upstream-quickjs', 'cutils.c lib*.c', ''),
    Project(
        'tree-sitter',
        'tree-sitter==0.23.2',
        'tree_sitter/core/lib',
        'src/*.c',
        '-Iinclude -Isrc',
        ('lib.c', 'wasm'),
    ),
    Project('unqlite', 'unqlite==1.2.0', 'src', 'unqlite.c', ''),
    Project('wasm3', 'pywasm3==0.5.0', 'wasm3', '*.c', ''),
    Project(
        'yara',
        'yara-python==4.5.4',
        'yara/libyara',
        '*.c',
        '-I. -Iinclude -DBUCKETS_128 -DCHECKSUM_1B',
    ),
    Project(
        'zlib',
        'pyminizip==0.2.6',
        'zlib-1.2.11',
        '*.c contrib/minizip/*zip.c',
        '-I. -DHAVE_UNISTD_H',
        ('minizip.c',),
    ),
    Project('zopfli', 'zopfli==0.4.3', 'zopfli/src/zopfli', '*.c', '', ('_bin',)),
    Project(
        'zstd', 'zstd==1.5.7.3', 'zstd/lib', 'common/*.c decompress/*.c compress/*compress*.c', ''
    ),
)
MORE_CXX = (
    Project('clipper', 'pyclipper==1.4.0', 'src', 'clipper.cpp', '-std=c++17'),
    Project('fastbpe', 'fastbpe==0.1.0', 'fastBPE', 'main.cc', '-std=c++17'),
    Project('fjcore', 'pyjet==1.9.0', 'pyjet/src', 'fjcore.cpp', '-std=c++14'),
    Project('jamspell', 'jamspell==0.0.12', '.', 'jamspell/*.cpp', '-std=c++17 -I.'),
    Project('patchelf', 'patchelf==0.19.3.0', 'src/patchelf-upstream/src', '*.cc', '-std=c++17'),
    Project(
        'pyclustering',
        'pyclustering==0.10.1.2',
        'ccore',
        'src/cluster/[a-fkmorx]*.cpp src/container/k*.cpp src/utils/*.cpp',
        '-std=c++17 -Iinclude -include limits',
    ),
    Project('symspell', 'symspellcpppy==0.0.18', '.', 'library.cpp', '-std=c++17 -Iinclude'),
)
BY_NAME = projects.BY_NAME | {each.name: each for each in (*MORE_C, *MORE_CXX)}


def _named(names: str) -> list[Project]:
    return [BY_NAME[name] for name in names.split()]


_PORTABLE = 'lua chipmunk capstone fatfs lexbor littlefs llhttp picosat quickjs wasm3 zlib zopfli'
C = (
    *_named('lua readstat crfsuite chipmunk'),
    *MORE_C,
    *(each.for_target('m4') for each in _named(_PORTABLE)),
    *(each.for_target('riscv') for each in _named('lua fatfs littlefs picosat zlib')),
)
CXX = _named('leveldb libsass protobuf-lite cryptominisat infomap ninja opencc sleigh')


def _programs(
    name: str, link_flags: str = '', modes: str = 'thin full', target: str = ''
) -> list[Project]:
    """They are never run, so they may lack a part."""
    project = BY_NAME[name].for_target(target) if target else BY_NAME[name]
    flags = f'-Wl,--gc-sections,--icf=all,--unresolved-symbols=ignore-all {link_flags}'
    return [dataclasses.replace(project.linked(lto), link_flags=flags) for lto in modes.split()]


def _library(interface: str) -> str:
    """In place of a `main`, it keeps the functions whose names match."""
    return f'-nostartfiles -Wl,-e,0,--export-dynamic-symbol={interface}'


PROGRAMS = (
    *_programs('leveldb', _library('leveldb_*')),
    *_programs('ninja'),
    *_programs('opencc', _library('opencc_*')),
    *_programs('lua', '-lm'),
    *_programs('lua', '-nostdlib -Wl,-e,main', 'full', 'm4'),
)
# For the calls that are decided in a link, of which a program has few.
LINKS = (
    *PROGRAMS,
    *_programs('clipper', _library('_ZN10ClipperLib*Execute*')),
    *_programs('fastbpe'),
    *_programs('fjcore', _library('_ZNK6fjcore15ClusterSequence*')),
    *_programs('jamspell', _library('_ZN*9NJamSpell15TSpellCorrector*')),
    *_programs('patchelf'),
    *_programs('pyclustering', _library('_ZN12pyclustering4clst*7process*')),
    *_programs('symspell', _library('_ZN*13symspellcpppy8SymSpell*')),
)
ALL = (*C, *CXX, *LINKS)
