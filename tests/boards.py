"""A small Cortex-M4 program in a folder, built and captured with any script and link command."""

import json
import shlex

from compiler_opt.llvm import toolchain
from tests import driving

M4 = '--target=thumbv7em-none-eabi -mcpu=cortex-m4'
MEMORY = """MEMORY { FLASH (rx) : ORIGIN = 0x8000000, LENGTH = 64K /* LENGTH = 1 */
  RAM (rwx) : ORIGIN = 0x20000000, LENGTH = 8K }
"""
START = """
int work(int, int *); int cells[16], seed = 3;
void reset(void) { for (;;) cells[0] = work(seed++, cells + 2); }
__attribute__((section(".vectors"), used)) void *const vectors[] = {(void *)0x20002000, reset};
"""
WORK = """
static volatile int port;
static int step(int a, int *p) { if (a & 4) port = *p + 9; *p += a * 11; return port ^ a; }
int work(int a, int *p) { return step(a, p) + step(a + 1, p + 1) + step(*p, p + 2); }
"""


def layout(more='', vectors='*(.vectors)'):
    return f"""SECTIONS {{ .text : {{ KEEP({vectors}) *(.text*) *(.rodata*) }} > FLASH
      .data : {{ *(.data*) }} > RAM AT > FLASH  .bss : {{ *(.bss*) }} > RAM  {more}
      /DISCARD/ : {{ *(.ARM.exidx*) }} }}"""


def tool(name):
    return toolchain.find().companion(name)


def image(program):
    """The bytes that are written to flash."""
    binary = program.with_suffix('.bin')
    driving.execute(tool('llvm-objcopy'), '-O', 'binary', program, binary).succeeded()
    return binary.read_bytes()


class Board:
    def __init__(self, folder, clang):
        self.folder, self.corpus = folder / 'build', folder / 'corpus'
        self.compiler = f'{clang} {M4} -Oz -ffunction-sections'
        self.driver = f'{clang} {M4} -Oz -fuse-ld=lld -nostdlib -Wl,--gc-sections,-e,reset'
        self.folder.mkdir()
        self.write({'start.c': START, 'work.c': WORK, 'board.ld': MEMORY + layout()})

    def write(self, files):
        for name, text in files.items():
            (self.folder / name).parent.mkdir(exist_ok=True)
            (self.folder / name).write_text(text)

    def run(self, command):
        return driving.execute(*shlex.split(command), cwd=self.folder)

    def compile(self, flags=''):
        names = sorted(each.name for each in self.folder.glob('*.c'))
        commands = {name: f'{self.compiler} {flags} -c {name}' for name in names}
        for command in commands.values():
            self.run(command).succeeded()
        entries = [{'file': name, 'command': command} for name, command in commands.items()]
        self.write({'compile_commands.json': json.dumps(entries)})

    def link(self, inputs='start.o work.o'):
        self.command = f'{self.driver} -T board.ld {inputs} -o app.elf'
        return self.run(self.command)

    def extract(self, *flags):
        folders = f'--input={self.folder}', f'--output_dir={self.corpus}'
        return driving.call(
            'extract', *folders, f'--link={self.command}', '--num_workers=1', *flags
        )

    def evaluate(self, policy='pretrained-size', *flags):
        given = f'--data_path={self.corpus}', f'--policy={policy}', '--num_workers=1'
        return driving.call('evaluate', *given, *flags)
