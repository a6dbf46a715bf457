"""Generated programs keep their checksums under a default `tune`, and under random moves.

A search for smaller code finds wrong code that random moves miss, since wrong code is often
shorter. Random moves reach the passes and options that a search never keeps.
"""

import collections
import concurrent.futures
import dataclasses
import functools
import itertools
import json
import random
import shlex
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path

from benchmarks import executables, forced_moves, samples
from benchmarks.workspace import COMMAND, Figures, Workspace
from compiler_opt.execution import local
from compiler_opt.llvm import options, plugin, toolchain
from compiler_opt.llvm.sites import GLOBAL, Phase, Site, Verb
from compiler_opt.policy import packed
from compiler_opt.policy.pins import Pin
from compiler_opt.run_dir import run_files
from compiler_opt.system import storage

_TUNED, _BY_LOT = 24, 120  # Programs. Each takes the next of the twelve kinds.
_FEWEST_BYTES = 20_000  # Of source. A smaller program often has no code left after the optimiser.
_TRIPLES = {'x86-64': 'x86_64', 'm4': 'thumbv7em', 'riscv': 'riscv32', 'aarch64': 'aarch64'}
_KINDS = list(itertools.product(('-fno-lto', '-flto=full', '-flto=thin'), _TRIPLES))
_RUNNERS = {
    'x86-64': '',
    'm4': 'qemu-system-arm -M mps2-an386 -display none -semihosting -kernel',
    'riscv': 'qemu-riscv32',
    'aarch64': 'qemu-aarch64',
}
# Csmith prints one checksum. `host` makes a semihosting call on Arm, and a system call elsewhere.
# AArch64 is linked with no C library.
_START = r"""
static char text[12];
#ifdef __arm__
static void host(int call, const void *value) {
  register int r0 __asm__("r0") = call; register const void *r1 __asm__("r1") = value;
  __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}
#define WRITE host(4, text)
#define EXIT host(0x18, (void *)0x20026)
#elif defined __aarch64__
static void host(long call, long first) {
  register long x0 __asm__("x0") = first, x2 __asm__("x2") = 11, x8 __asm__("x8") = call;
  register const void *x1 __asm__("x1") = text;
  __asm__ volatile("svc 0" : "+r"(x0) : "r"(x1), "r"(x2), "r"(x8) : "memory");
}
#define WRITE host(64, 1)
#define EXIT host(93, 0)
void *memcpy(char *to, char *from, unsigned long n) { while (n--) to[n] = from[n]; return to; }
void *memset(char *to, int value, unsigned long n) { while (n--) to[n] = value; return to; }
int strcmp(const char *one, const char *other) { return 1; }
#else
static void host(int call, int first) {
  register int a0 __asm__("a0") = first, a2 __asm__("a2") = 11, a7 __asm__("a7") = call;
  register const void *a1 __asm__("a1") = text;
  __asm__ volatile("ecall" : "+r"(a0) : "r"(a1), "r"(a2), "r"(a7) : "memory");
}
#define WRITE host(64, 1)
#define EXIT host(93, 0)
#endif
int printf(const char *format, unsigned sum) {
  for (int i = 0; i < 11; i++) text[i] = '0' + (sum >> 3 * i & 7);
  WRITE;
  return 0;
}
int main(int, char **);
void reset(void) { main(1, 0); EXIT; }
__attribute__((section(".vectors"), used)) void *const vectors[] = {(void *)0x20200000, reset};
"""
# The code comes last, so that no padding hides what a policy saves.
_BOARD = """SECTIONS {
  .data %#x : { KEEP(*(.vectors)) *(.data*) *(.sdata*) *(.sbss*) *(.bss*) }
  .text ALIGN(4096) : { *(.rodata*) *(.srodata*) *(.text*) }
  /DISCARD/ : { *(.ARM.exidx*) *(.eh_frame) }
}"""


@dataclasses.dataclass(frozen=True)
class _Program:
    """One program of Csmith's, in a folder of its own."""

    folder: Path
    target: str
    lto: str

    def run(self, *words: object, timeout: float | None = None) -> bytes:
        command = list(map(str, words))
        return subprocess.check_output(
            command, cwd=self.folder, stderr=subprocess.STDOUT, timeout=timeout
        )

    @functools.cached_property
    def compiler(self) -> list[str]:
        words = [toolchain.find().clang, '-w', '-I/usr/include/csmith', '-ffunction-sections']
        if self.target != 'x86-64':
            words += samples.TARGETS[self.target].split()
        return words + ['-mfloat-abi=soft'] * (self.target == 'm4')

    @functools.cached_property
    def linking(self) -> list[str]:
        words = ['-fuse-ld=lld', '-Wl,--gc-sections']
        if self.target == 'x86-64':
            return words
        (self.folder / 'start.c').write_text(_START)
        (self.folder / 'board.ld').write_text(_BOARD % (0x10000 * (self.target != 'm4')))
        self.run(*self.compiler, '-O1', '-ffreestanding', '-c', 'start.c')
        words += ['-nostdlib', '-Tboard.ld', '-Wl,-e,reset', 'start.o']
        return words + (
            executables.libraries(self.target).split() if self.target in executables.GCC else []
        )

    def output(self, *flags: str, timeout: float = 20) -> bytes | None:
        """What it prints when it is built with these flags. None if that fails."""
        try:
            self.run(*self.compiler, *flags, 'a.c', *self.linking, '-o', 'built')
            return self.run(*_RUNNERS[self.target].split(), './built', timeout=timeout) or None
        except subprocess.SubprocessError:
            return None

    def generate(self, seed: int) -> bytes:
        """Takes the first seed from this one on whose program ends. Returns its checksum at -O0.

        Some programs loop for ever with no effect, which C leaves undefined.
        """
        self.folder.mkdir(parents=True, exist_ok=True)
        while True:
            self.run('csmith', '--seed', seed := seed + 1, '--max-funcs', 5, '-o', 'a.c')
            is_large = (self.folder / 'a.c').stat().st_size > _FEWEST_BYTES
            if is_large and (expected := self.output('-O0', timeout=2)):
                return expected


def _tuned(program: _Program, seed: int) -> Figures:
    """The program is built with the run's bundle."""
    expected, flags = program.generate(seed), ['-Oz', program.lto]
    program.run(*(compile_ := [*program.compiler, *flags, '-c', 'a.c']))
    program.run(*(link := [*program.compiler, *flags, 'a.o', *program.linking, '-o', 'plain']))
    entry = {'directory': str(program.folder), 'file': 'a.c', 'arguments': compile_}
    (program.folder / 'compile_commands.json').write_text(json.dumps([entry]))
    program.run(*COMMAND, 'extract', '--input=.', '--output_dir=corpus', '--link', shlex.join(link))
    program.run(*COMMAND, 'tune', '--root_dir=run', '--data_path=corpus', '--num_workers=1')
    program.run(*COMMAND, 'bundle', '--policy=run', '--output_dir=policy')
    output = program.output(*flags, '@policy/compile.rsp', '@policy/link.rsp')
    saving = run_files.read_history(program.folder / 'run').best_reward
    return {'is_right': output == expected, 'saving': saving}


def _by_lot(program: _Program, seed: int) -> Figures:
    """Each decision and each option is taken at even odds. Pins choose among more actions."""
    expected, lot, clang = program.generate(seed), random.Random(seed), program.compiler[0]
    phases = (Phase.COMPILE, Phase.LINK)[: 1 + (program.lto != '-fno-lto')]
    offered = options.offered(_TRIPLES[program.target], phases, program.lto == '-flto=thin')
    chosen = {each.key: each for each in offered if lot.random() < 0.5}
    names = ['main', *(f'func_{number}' for number in range(200))]
    places = ((GLOBAL, Phase.LINK), (GLOBAL, Phase.COMPILE), ('a.c', Phase.COMPILE))
    sites = (
        Site(name, *place, Verb.ADD, subject, '1')
        for name, place, subject in itertools.product(
            names, places, ('branch_odds', 'allocation_order')
        )
    )
    pins = {site: Pin(lot.randrange(site.actions)) for site in sites}
    even = forced_moves.linear_policy(clang, {})
    policy = dataclasses.replace(even, options=tuple(chosen.values()), pins=pins)
    loaded = plugin.place(clang, program.folder / 'policy', packed.pack(policy, seed=seed))
    own = [f'-fpass-plugin={loaded}', f'-Wl,--load-pass-plugin={loaded}']
    return {
        'is_right': program.output(lot.choice(['-Oz', '-Oz', '-Os']), program.lto, *own) == expected
    }


def _all(
    workspace: Workspace, check: Callable[[_Program, int], Figures], seeds: Sequence[int]
) -> Figures:
    def one(number: int) -> Figures:
        (lto, target), name = _KINDS[number % len(_KINDS)], f'csmith-{seeds[number]}'
        storage.remove(folder := workspace.root / name)
        found = workspace.once(name, lambda: check(_Program(folder, target, lto), seeds[number]))
        if found['is_right']:
            storage.remove(folder)
        return found | {'kind': f'{target} {lto}'}

    with concurrent.futures.ThreadPoolExecutor(local.usable_cores()) as pool:
        results = list(pool.map(one, range(len(seeds))))
    savings = sorted(each['saving'] for each in results if 'saving' in each)
    return {
        'programs': collections.Counter(each['kind'] for each in results),
        'wrong': [seed for seed, each in zip(seeds, results, strict=True) if not each['is_right']],
        **({'median_saving': savings[len(savings) // 2]} if savings else {}),
    }


def run(workspace: Workspace) -> Figures:
    seeds = range(0, 100 * (_TUNED + _BY_LOT), 100)
    return {
        'by_lot': _all(workspace, _by_lot, seeds[_TUNED:]),
        'tuned': _all(workspace, _tuned, seeds[:_TUNED]),
    }
