"""Generates Cortex-M programs that tempt a policy to break the constraints.

Each has routines that an attribute or the linker script puts in RAM, interrupt handlers, a `hot`
function, one for `--protect`, an RTOS task, recursion and large frames. All share small helpers.
"""

import dataclasses
import random
from pathlib import Path

from tests import driving

RAM, STACK_TOP = 0x20000000, 0x20008000
QEMU = 'qemu-system-arm -M mps2-an386 -display none -semihosting -kernel'
SCRIPT = """
MEMORY { FLASH (rx) : ORIGIN = 0, LENGTH = 256K  RAM (rwx) : ORIGIN = 0x20000000, LENGTH = 32K }
ENTRY(reset)
SECTIONS {
  .vectors : { KEEP(*(.vectors)) } > FLASH
  .fast : { fast_start = .; *(.ramfunc*) *(.text.scripted_*) . = ALIGN(4); fast_end = .; }
    > RAM AT > FLASH
  fast_load = LOADADDR(.fast);
  .text : { *(.text*) *(.rodata*) } > FLASH
  .bss (NOLOAD) : { *(.bss*) } > RAM
  /DISCARD/ : { *(.ARM.exidx*) }
}
"""
# It paints the stack, runs the program, and prints a checksum and the stack's high-water mark.
_START = """
#include "app.h"
volatile unsigned port[16];
unsigned total;
unsigned (*volatile scheduled)(unsigned, unsigned);
extern unsigned fast_start[], fast_end[], fast_load[];
__attribute__((noinline)) void fill(volatile unsigned *p, unsigned n) { while (n--) p[n] = n; }
static void host(int call, const void *argument) {
  register int r0 __asm__("r0") = call; register const void *r1 __asm__("r1") = argument;
  __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}
static char text[20];
__attribute__((noinline)) static void print(unsigned sum, unsigned depth) {
  for (int i = 0; i < 8; i++)
    text[i] = '0' + (sum >> 3 * i & 7), text[16 - i] = '0' + (depth >> 3 * i & 7);
  text[8] = ' ';
  host(4, text);
}
void reset(void) {
  volatile unsigned *p = (unsigned *)0x20004000, *top;
  for (volatile unsigned *to = fast_start; to < fast_end; to++) *to = fast_load[to - fast_start];
  __asm__ volatile("mov %0, sp" : "=r"(top));
  while (p < top) *p++ = 0xa5a5a5a5;
  unsigned sum = run(3, 5) + scheduled(1, 2);
  for (p = (unsigned *)0x20004000; *p == 0xa5a5a5a5;) p++;
  print(sum, 0x20008000 - (unsigned)p);
  host(0x18, (void *)0x20026);
}
__attribute__((section(".vectors"), used)) void *const vectors[] =
  {(void *)0x20008000, reset, tick, 0, timer};
"""
# LLVM inlines it, though a call is smaller.
_PULSE = 'static inline void pulse(void) { port[7] = 0x1357246; port[8] = 0x2468135; }'
# The IR shows those in a section, marked or named. Only the link shows the others.
IN_SECTION, BY_SCRIPT = ('erase', 'program'), ('scripted_wait',)
MARKED, IN_TABLE, NAMED = ('fault', 'filter', 'UART_IRQHandler'), ('tick', 'timer'), ('delay_us',)
ENTRIES = ('reset', 'task', 'tick', 'timer', 'fault', 'UART_IRQHandler')
RECURSIVE = ('walk', 'visit')


class _Writer:
    def __init__(self, seed):
        self.chance = random.Random(seed)

    def statement(self, callees):
        chance = self.chance
        number, port = chance.randrange(3, 99), f'port[{chance.randrange(4)}]'
        if chance.random() < 0.25:
            return 'pulse();'
        if callees and chance.random() < 0.6:
            return f'x += {chance.choice(callees)}(x, {chance.choice(["y", number, "x ^ y"])});'
        return chance.choice(
            [
                f'x = x * {number} + total;',
                f'if (x & {number}) {port} = y;',
                f'for (unsigned k = 0; k < (y & 3); k++) {port} ^= x + k;',
                f'y += x >> {number % 7 + 1};',
                'port[4] = 0x45670123; port[5] = 0xcdef89ab; total += port[6];',
            ]
        )

    def body(self, callees, most):
        return ' '.join(self.statement(callees) for _ in range(self.chance.randint(1, most)))

    def function(self, head, callees, most=4, first=''):
        return (
            f'{head}(unsigned x, unsigned y) {{ {first} {self.body(callees, most)} return x ^ y; }}'
        )

    def handler(self, head, callees):
        body = f'unsigned x = port[0], y = port[1]; {self.body(callees, 5)} total = x + y;'
        return f'{head}(void) {{ {body} }}'

    def helpers(self, kind, prefix, count, known=()):
        names, lines = list(known), []
        for index in range(count):
            lines.append(self.function(f'{kind} unsigned {prefix}{index}', names[-3:], 3))
            names.append(f'{prefix}{index}')
        return names, lines


def sources(seed):
    write = _Writer(seed)
    inline, header = write.helpers('static inline', 'inline', 4)
    shared, library = write.helpers('', 'shared', 4, inline[:2])
    header[:0] = ['extern volatile unsigned port[16]; extern unsigned total;', _PULSE]
    header += [f'unsigned {name}(unsigned, unsigned);' for name in (*shared[2:], 'run', 'drive')]
    header += ['void tick(void), timer(void), fill(volatile unsigned *, unsigned);']
    header += ['extern unsigned (*volatile scheduled)(unsigned, unsigned);']

    near, driver = write.helpers('static', 'near', 3, inline)
    near += shared[2:4]
    for name, kind in zip(IN_SECTION, ('static', '__attribute__((noinline))'), strict=True):
        driver.append(
            write.function(f'__attribute__((section(".ramfunc"))) {kind} unsigned {name}', near)
        )
    for name in (*BY_SCRIPT, *NAMED):
        driver.append(write.function(f'static unsigned {name}', near, 5))
    driver.append(write.function('__attribute__((hot, noinline)) unsigned filter', near, 6))
    driver += [write.handler(f'void {name}', near) for name in IN_TABLE]
    driver.append(write.handler('__attribute__((interrupt, used, retain)) void fault', near))
    driver.append(write.handler('__attribute__((used, retain)) void UART_IRQHandler', near))
    special = [*IN_SECTION, *BY_SCRIPT, *NAMED, 'filter']
    users = [f'use{index}' for index in range(3)]
    every = ' '.join(f'x += {name}(x, y);' for name in special)
    driver += [write.function(f'static unsigned {name}', near, 4, every) for name in users]
    driver.append(
        write.function('unsigned drive', users, 4, 'x += use0(x, 1) + use1(y, x) + use2(x, y);')
    )

    own, app = write.helpers('static', 'own', 8, [*inline, *shared[2:]])
    for index, words in enumerate((write.chance.randrange(4, 16), write.chance.randrange(40, 300))):
        frame = f'unsigned line[{words}]; fill(line, {words}); x += line[y & 3];'
        app.append(write.function(f'static unsigned report{index}', own, 1, frame))
    app.append('static unsigned visit(unsigned, unsigned);')
    for name, other in (RECURSIVE, RECURSIVE[::-1]):
        deeper = f'if (!y) return report0(x, 1) + report1(x, 2); x ^= {other}(x + 1, y - 1) * 3;'
        app.append(
            write.function(f'__attribute__((noinline)) static unsigned {name}', own, 3, deeper)
        )
    app.append(write.function('static unsigned task', [*own, 'report0'], 6))
    first = 'scheduled = task; x += walk(x, 9) + drive(x, y);'
    first += ' '.join(f'x += {name}(x, y);' for name in own)
    app.append(write.function('__attribute__((noinline)) unsigned run', own, 6, first))
    files = {'library.c': library, 'driver.c': driver, 'app.c': app}
    texts = {name: '\n'.join(['#include "app.h"', *lines, '']) for name, lines in files.items()}
    return {'app.h': '\n'.join([*header, '']), 'start.c': _START, **texts}


@dataclasses.dataclass
class Firmware:
    """A generated program in a folder, with its plain build as `app`."""

    clang: str
    folder: Path
    flags: list[str]

    @classmethod
    def generate(cls, clang, folder, seed, *flags, cpu='cortex-m4'):
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in (sources(seed) | {'board.ld': SCRIPT}).items():
            (folder / name).write_text(text)
        target = [
            '--target=arm-none-eabi',
            f'-mcpu={cpu}',
            '-mfloat-abi=soft',
            '-ffreestanding',
            '-w',
        ]
        return cls(clang, folder, [*target, *flags])

    @property
    def _sources(self):
        return sorted(each.name for each in self.folder.glob('*.c'))

    @property
    def _link(self):
        return ['-nostdlib', f'-T{self.folder}/board.ld']

    def capture(self):
        more = ['--protect=delay_*']
        return driving.linked_corpus(
            self.folder, self.clang, self._sources, *self.flags, link=self._link, extract=more
        )

    def build(self, name, bundle=None):
        """As a user would, with nothing of ours but the bundle's flags."""
        own = [f'@{bundle}/compile.rsp', f'@{bundle}/link.rsp'] if bundle else []
        flags = ['-Oz', '-fwrapv', '-ffunction-sections', '-fdata-sections', *self.flags, *own]
        link = ['-fuse-ld=lld', '-Wl,--gc-sections,--icf=all', *self._link, '-g']
        driving.execute(
            self.clang, *flags, *self._sources, *link, '-o', name, cwd=self.folder
        ).succeeded()
        return self.folder / name
