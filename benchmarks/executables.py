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
void *_sbrk(int more) { static char heap[1 << 20], *end = heap; end += more; return end - more; }
void reset(void) {
  yaml_parser_t parser; yaml_emitter_t emitter; yaml_event_t event; size_t written;
  yaml_parser_initialize(&parser); yaml_emitter_initialize(&emitter);
  yaml_parser_set_input_string(&parser, input, strlen((char *)input));
  yaml_emitter_set_output_string(&emitter, output, sizeof output, &written);
  while (yaml_parser_parse(&parser, &event) && yaml_emitter_emit(&emitter, &event)) {}
  for (;;) {}
}
__attribute__((section(".vectors"), used)) void *const vectors[] = {(void *)0x20200000, reset};
""",
}
_BOARD = """
ENTRY(reset)
SECTIONS {
  .text 0 : { KEEP(*(.vectors)) *(.text*) *(.rodata*) }
  .data 0x20000000 : { *(.data*) }
  .bss : { *(.bss*) *(COMMON) }
  /DISCARD/ : { *(.ARM.exidx*) }
}
"""
_NEWLIB = '/usr/lib/arm-none-eabi/newlib/thumb/v7e-m/nofp/libc_nano.a'


def with_main(workspace: Workspace, project: projects.Project, source: str) -> projects.Project:
    path = workspace.root / 'mains' / source
    storage.write(path, _MAINS[source])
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


def firmware(workspace: Workspace) -> projects.Project:
    """libyaml's parser and emitter for Cortex-M4, with newlib and full LTO."""
    storage.write(script := workspace.root / 'mains' / 'board.ld', _BOARD)
    project = projects.BY_NAME['libyaml'].for_target('m4').linked('full')
    flags = f'-nostdlib -Wl,--gc-sections,--icf=all -T{script} {_NEWLIB}'
    return with_main(workspace, dataclasses.replace(project, link_flags=flags), 'libyaml.c')
