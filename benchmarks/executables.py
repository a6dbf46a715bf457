"""Makes programs of the pinned libraries that have no `main`. All have --gc-sections --icf=all."""

import dataclasses
import subprocess

from benchmarks.workspace import Workspace
from compiler_opt.llvm import toolchain
from compiler_opt.sample_projects import projects
from compiler_opt.system import storage

_MAINS = {
    'leveldb.cc': """
#include <cstdio>
#include "leveldb/db.h"
int main(int count, char **words) {
  leveldb::DB *db; leveldb::Options options; options.create_if_missing = true;
  if (count < 2 || !leveldb::DB::Open(options, words[1], &db).ok()) return 1;
  for (int i = 2; i + 1 < count; i += 2) db->Put({}, words[i], words[i + 1]);
  leveldb::Iterator *each = db->NewIterator({});
  for (each->SeekToFirst(); each->Valid(); each->Next()) puts(each->key().ToString().c_str());
  delete each; delete db;
}""",
    'marisa.cc': """
#include <cstdio>
#include "marisa/trie.h"
int main(int count, char **words) {
  marisa::Keyset keys; marisa::Trie trie; marisa::Agent agent;
  for (int i = 1; i < count; i++) keys.push_back(words[i]);
  trie.build(keys); agent.set_query("a");
  while (trie.predictive_search(agent)) printf("%zu\\n", agent.key().id());
}""",
    'copy_yaml.c': """
#include "yaml.h"
int main(int count, char **words) {
  for (int i = 1; i < count; i++) {
    yaml_parser_t parser; yaml_emitter_t emitter; yaml_event_t event;
    FILE *file = fopen(words[i], "rb");
    yaml_parser_initialize(&parser); yaml_parser_set_input_file(&parser, file);
    yaml_emitter_initialize(&emitter); yaml_emitter_set_output_file(&emitter, stdout);
    for (int more = 1; more;) {
      if (!yaml_parser_parse(&parser, &event)) return 1;
      more = event.type != YAML_STREAM_END_EVENT;
      if (!yaml_emitter_emit(&emitter, &event)) return 1;
    }
    yaml_parser_delete(&parser); yaml_emitter_delete(&emitter); fclose(file);
  }
}""",
    # Firmware that reads YAML from one buffer, and writes it in canonical form to another.
    'libyaml.c': """
#include "yaml.h"
unsigned char input[4096], output[4096];
void reset(void) {
  yaml_parser_t parser; yaml_emitter_t emitter; yaml_event_t event; size_t written;
  yaml_parser_initialize(&parser); yaml_emitter_initialize(&emitter);
  yaml_parser_set_input_string(&parser, input, strlen((char *)input));
  yaml_emitter_set_output_string(&emitter, output, sizeof output, &written);
  while (yaml_parser_parse(&parser, &event) && yaml_emitter_emit(&emitter, &event)) {}
  for (;;) {}
}
""",
    'hoedown.c': """
#include <string.h>
#include "html.h"
unsigned char input[4096], output[4096];
void reset(void) {
  hoedown_renderer *html = hoedown_html_renderer_new(0, 0);
  hoedown_buffer *plain = hoedown_buffer_new(64), *smart = hoedown_buffer_new(64);
  hoedown_document_render(hoedown_document_new(html, input[0] * 257, 16), plain, input, 4096);
  hoedown_html_smartypants(smart, plain->data, plain->size);
  memcpy(output, smart->data, smart->size);
  for (;;) {}
}
""",
    'lzma.c': """
#include <stdlib.h>
#include "LzmaDec.h"
#include "LzmaEnc.h"
unsigned char input[4096], packed[4096], head[5];
static void *take(ISzAllocPtr self, size_t size) { return malloc(size); }
static void give(ISzAllocPtr self, void *block) { free(block); }
void reset(void) {
  static const ISzAlloc heap = {take, give};
  CLzmaEncProps how; ELzmaStatus status; SizeT size = 4096, full = 4096, five = 5;
  LzmaEncProps_Init(&how); how.level = input[0];
  LzmaEncode(packed, &size, input, full, &how, head, &five, 0, 0, &heap, &heap);
  LzmaDecode(input, &full, packed, &size, head, 5, LZMA_FINISH_ANY, &status, &heap);
  for (;;) {}
}
""",
    'libdeflate.c': """
#include "libdeflate.h"
unsigned char input[4096], packed[4096];
void reset(void) {
  struct libdeflate_compressor *packer = libdeflate_alloc_compressor(input[0]);
  size_t size = libdeflate_gzip_compress(packer, input, 4096, packed, 4096);
  libdeflate_gzip_decompress(libdeflate_alloc_decompressor(), packed, size, input, 4096, 0);
  for (;;) {}
}
""",
    'ppmd.c': """
#include <stdlib.h>
#include "Ppmd7.h"
#include "Ppmd8.h"
volatile unsigned char port;
static Byte get(const IByteIn *self) { return port; }
static void put(const IByteOut *self, Byte value) { port = value; }
void reset(void) {
  static const IAlloc heap = {malloc, free};
  static IByteIn in = {get}; static IByteOut out = {put};
  static CPpmd7 old; static CPpmd8 new;
  CPpmd7z_RangeEnc encoder = {.Stream = &out}; CPpmd7z_RangeDec decoder = {.Stream = &in};
  Ppmd7_Construct(&old); Ppmd7_Alloc(&old, 1 << 16, &heap); Ppmd7_Init(&old, port);
  Ppmd8_Construct(&new); Ppmd8_Alloc(&new, 1 << 16, &heap); Ppmd8_Init(&new, port, port);
  Ppmd7z_RangeEnc_Init(&encoder); Ppmd7z_RangeDec_Init(&decoder);
  new.Stream.Out = &out; Ppmd8_RangeEnc_Init(&new);
  while (port) Ppmd8_EncodeSymbol(&new, Ppmd7_DecodeSymbol(&old, &decoder));
  Ppmd8_RangeEnc_FlushData(&new); new.Stream.In = &in; Ppmd8_RangeDec_Init(&new);
  while (port) Ppmd7_EncodeSymbol(&old, &encoder, Ppmd8_DecodeSymbol(&new));
  Ppmd7z_RangeEnc_FlushData(&encoder);
  for (;;) {}
}
""",
    'vorbis.c': """
unsigned char input[4096]; short *output;
int stb_vorbis_decode_memory(const unsigned char *, int, int *, int *, short **);
void reset(void) {
  int channels, rate;
  stb_vorbis_decode_memory(input, sizeof input, &channels, &rate, &output);
  for (;;) {}
}
""",
    'tinyobj.cc': """
#include <cstdio>
#include "tiny_obj_loader.h"
int main(int count, char **words) {
  tinyobj::ObjReader reader;
  if (count < 2 || !reader.ParseFromFile(words[1])) return 1;
  for (const auto &each : reader.GetShapes())
    printf("%s %zu\\n", each.name.c_str(), each.mesh.indices.size());
}""",
}
_START = """
void *_sbrk(int more) { static char heap[1 << 20], *end = heap; end += more; return end - more; }
__attribute__((section(".vectors"), used)) void *const vectors[] = {(void *)0x20200000, reset};
"""
_BOARD = """
ENTRY(reset)
SECTIONS {
  .text 0 : { KEEP(*(.vectors)) *(.text*) *(.rodata*) *(.srodata*) }
  .data 0x20000000 : AT(SIZEOF(.text)) { *(.data*) *(.sdata*) }
  .bss : { *(.sbss*) *(.bss*) *(COMMON) __heap_start = .; __heap_end = . + 1M; }
  /DISCARD/ : { *(.ARM.exidx*) *(.eh_frame) }
}
"""
# For each target: GCC's command, and the flags that find the C library's headers and the library.
GCC = {
    'm4': 'arm-none-eabi-gcc -mthumb -mcpu=cortex-m4',
    'm0': 'arm-none-eabi-gcc -mthumb -mcpu=cortex-m0plus',
    'riscv': 'riscv64-unknown-elf-gcc -march=rv32imac -mabi=ilp32',
}
_PICOLIBC = '/usr/lib/picolibc/riscv64-unknown-elf'
_LIBRARIES = {
    'm4': '/usr/lib/arm-none-eabi/newlib/thumb/v7e-m/nofp/libc_nano.a',
    'm0': '/usr/lib/arm-none-eabi/newlib/thumb/v6-m/nofp/libc_nano.a',
    'riscv': f'{_PICOLIBC}/lib/rv32imac/ilp32/libc.a',
}
# Error messages to stderr need these.
_SYSTEM_CALLS = '_write _read _close _lseek _fstat _isatty _exit _kill _getpid'.split()


def with_main(workspace: Workspace, project: projects.Project, source: str) -> projects.Project:
    path = workspace.root / 'mains' / source
    storage.write(path, _MAINS[source] + _START * ('void reset' in _MAINS[source]))
    made = path.with_name(f'{project.name}.o')
    command = [toolchain.find().clang, '-Oz', '-w', *project.flags.split(), '-c', path, '-o', made]
    subprocess.run(list(map(str, command)), check=True, cwd=project.fetch())
    return dataclasses.replace(project, link_flags=f'{made} {project.link_flags}')


def executable(workspace: Workspace, name: str, lto: str = 'none') -> projects.Project:
    project = projects.BY_NAME[name].linked(lto)
    if name == 'leveldb':  # A real link needs its locks, and only one `main`.
        sources = f'{project.patterns} port/*.cc'
        project = dataclasses.replace(project, patterns=sources, left_out=('leveldbutil',))
    return with_main(workspace, project, f'{name}.cc') if f'{name}.cc' in _MAINS else project


def libraries(target: str) -> str:
    libgcc = subprocess.check_output([*GCC[target].split(), '-print-libgcc-file-name'], text=True)
    return f'-Wl,--start-group {_LIBRARIES[target]} {libgcc.strip()} -Wl,--end-group'


def firmware(workspace: Workspace, name: str = 'libyaml', target: str = 'm4') -> projects.Project:
    """A library with a small `reset` routine, the C library and full LTO."""
    storage.write(script := workspace.root / 'mains' / 'board.ld', _BOARD)
    project = projects.BY_NAME[name].for_target(target).linked('full')
    if target == 'riscv':
        flags = project.flags.replace(projects.NEWLIB, f'{_PICOLIBC}/include')
        project = dataclasses.replace(project, flags=flags)
    stubs = ' '.join(f'-Wl,--defsym={each}=reset' for each in _SYSTEM_CALLS * (name == 'hoedown'))
    flags = f'-nostdlib -Wl,--gc-sections,--icf=all -T{script} {libraries(target)} {stubs}'
    return with_main(workspace, dataclasses.replace(project, link_flags=flags), f'{name}.c')
