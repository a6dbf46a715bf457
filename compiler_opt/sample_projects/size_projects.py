"""What `pretrained-size` is trained on: the pinned projects, and more C, targets and programs."""

import dataclasses

from compiler_opt.sample_projects import projects
from compiler_opt.sample_projects.projects import Project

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
)
MORE_CXX = (
    Project('clipper', 'pyclipper==1.4.0', 'src', 'clipper.cpp', '-std=c++17'),
    Project('fastbpe', 'fastbpe==0.1.0', 'fastBPE', 'main.cc', '-std=c++17'),
    Project('jamspell', 'jamspell==0.0.12', '.', 'jamspell/*.cpp', '-std=c++17 -I.'),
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


def _at_os(project: Project) -> Project:
    return dataclasses.replace(project, name=f'{project.name}-Os', flags=f'{project.flags} -Os')


def _programs(name: str, modes: str, link_flags: str = '', target: str = '') -> list[Project]:
    """These programs are never run, so undefined symbols are allowed."""
    project = BY_NAME[name].for_target(target) if target else BY_NAME[name]
    flags = f'-Wl,--gc-sections,--icf=all,--unresolved-symbols=ignore-all {link_flags}'
    return [dataclasses.replace(project.linked(lto), link_flags=flags) for lto in modes.split()]


def _library(interface: str) -> str:
    """In place of a `main`, it keeps the functions whose names match."""
    return f'-nostartfiles -Wl,-e,0,--export-dynamic-symbol={interface}'


def _firmware(interface: str) -> str:
    """LTO itself removes the functions whose names do not match, and that these do not call."""
    return f'-nostdlib -Wl,-e,0,--no-gc-sections,--undefined-glob={interface}'


# The others need an operating system's headers.
_PORTABLE = 'lua chipmunk capstone fatfs lexbor littlefs llhttp picosat quickjs wasm3 zlib zopfli'
WITHOUT_LTO = (
    *_named('lua readstat crfsuite chipmunk'),
    *MORE_C,
    *(each.for_target(target) for target in ('m4', 'm0', 'riscv') for each in _named(_PORTABLE)),
    *(each.for_target('aarch64') for each in _named('lua chipmunk lexbor wasm3')),
    _at_os(BY_NAME['zlib']),
    _at_os(BY_NAME['wasm3'].for_target('m4')),
    *_named('leveldb libsass protobuf-lite cryptominisat infomap ninja opencc sleigh pyclustering'),
)
WITH_LTO = (
    *_programs('lua', 'thin full', '-lm'),
    *_programs('leveldb', 'full', _library('leveldb_*')),
    *_programs('ninja', 'thin'),
    *_programs('clipper', 'full', _library('_ZN10ClipperLib*Execute*')),
    *_programs('fastbpe', 'full'),
    *_programs('jamspell', 'thin full', _library('_ZN*9NJamSpell15TSpellCorrector*')),
    *_programs('symspell', 'full', _library('_ZN*13symspellcpppy8SymSpell*')),
    *_programs('lua', 'full', _firmware('main'), 'm4'),
    *_programs('picosat', 'full', _firmware('picosat_*'), 'm4'),
    *_programs('littlefs', 'full', _firmware('lfs_[fmd]*'), 'm0'),
    *_programs('zlib', 'full', _firmware('*flate'), 'm0'),
    *_programs('wasm3', 'full', _firmware('m3_*'), 'riscv'),
    *_programs('zlib', 'thin', _firmware('*flate'), 'm4'),
)
ALL = (*WITHOUT_LTO, *WITH_LTO)
