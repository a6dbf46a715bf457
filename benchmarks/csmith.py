"""Generated programs give the same checksums when every kind of move is made by lot."""

import collections
import concurrent.futures
import contextlib
import dataclasses
import functools
import itertools
import random
import subprocess
from pathlib import Path

import numpy as np

from benchmarks import executables
from benchmarks.workspace import Figures, Workspace
from compiler_opt.execution import capabilities, local
from compiler_opt.llvm import options, plugin, toolchain
from compiler_opt.llvm.sites import GLOBAL, Phase, Site, Verb
from compiler_opt.policy import packed
from compiler_opt.policy.constraints import Constraints
from compiler_opt.policy.encoder import Encoder
from compiler_opt.policy.network import Policy
from compiler_opt.policy.pins import Pin
from compiler_opt.problems import PROBLEMS
from compiler_opt.problems.base import Input
from compiler_opt.sample_projects import projects
from compiler_opt.system import process

_PROGRAMS = {'x86_64': 500, 'thumbv7em': 100}
_LTO = ('-flto=full', '-fno-lto', '-flto=full', '-flto=thin')
_QEMU = 'qemu-system-arm -M mps2-an386 -display none -semihosting -kernel'
# Csmith prints one checksum. Semihosting call 4 writes a string, and 0x18 ends the run.
_START = r"""
static void host(int call, const void *value) {
  register int r0 __asm__("r0") = call; register const void *r1 __asm__("r1") = value;
  __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}
int printf(const char *format, unsigned sum) {
  static char text[12];
  for (int i = 0; i < 11; i++) text[i] = '0' + (sum >> 3 * i & 7);
  host(4, text);
  return 0;
}
int main(int, char **);
void reset(void) { main(1, 0); host(0x18, (void *)0x20026); }
__attribute__((section(".vectors"), used)) void *const vectors[] = {(void *)0x20200000, reset};
"""
_BOARD = """SECTIONS {
  .text 0 : { KEEP(*(.vectors)) *(.text*) *(.rodata*) }
  /DISCARD/ : { *(.ARM.exidx*) }
}"""


def _policy(even_odds: Policy, seed: int, triple: str, is_lto: bool) -> bytes:
    """Half of the options too, and pins for the branch odds that no network can choose."""
    lot = random.Random(seed)
    chosen = {each.key: each for each in options.offered(triple, is_lto) if lot.random() < 0.5}
    names = ['main', *(f'func_{number}' for number in range(200))]
    places = ((GLOBAL, Phase.LINK), (GLOBAL, Phase.COMPILE), ('a.c', Phase.COMPILE))
    pins = {
        Site(name, file, phase, Verb.ADD, 'branch_odds', '1'): Pin(lot.randrange(5))
        for name, (file, phase) in itertools.product(names, places)
    }
    policy = dataclasses.replace(even_odds, options=tuple(chosen.values()), pins=pins)
    return packed.pack(policy, packed.Record.ALL, seed)


def _try(seed: int, clang: str, even_odds: Policy, triple: str) -> tuple[bool, list[str]] | None:
    """Whether the checksums agree, and the extras that were added. None if it never ends.

    The right checksum is that of -O0. Some programs loop for ever with no effect, which C leaves
    undefined: plain -Oz may drop such a loop, and then prints anything or nothing.
    """
    with process.scratch() as name:
        folder, lto = Path(name), _LTO[seed % len(_LTO)]
        run = functools.partial(subprocess.check_output, cwd=folder, stderr=subprocess.STDOUT)
        run(['csmith', '--seed', str(seed), '-o', 'a.c'])
        command, runner = [clang, '-w', '-I/usr/include/csmith', '-fuse-ld=lld'], []
        if triple != 'x86_64':
            (folder / 'start.c').write_text(_START)
            (folder / 'board.ld').write_text(_BOARD)
            command += [*projects.TARGETS['m4'].split(), '-mfloat-abi=soft', f'-I{projects.NEWLIB}']
            run([*command, '-O1', '-ffreestanding', '-c', 'start.c'])
            command += ['-nostdlib', '-Tboard.ld', '-Wl,-e,reset', 'start.o']
            command, runner = command + executables.libraries('m4').split(), _QEMU.split()
        run([*command, '-O0', 'a.c', '-o', 'reference'])
        try:
            expected = run([*runner, './reference'], timeout=1 if runner else 0.5)
        except subprocess.SubprocessError:
            return None
        policy = _policy(even_odds, seed, triple, lto != '-fno-lto')
        loaded = plugin.place(clang, folder / 'policy', policy)
        own = [f'-fpass-plugin={loaded}', f'-Wl,--load-pass-plugin={loaded}']
        output = None
        with contextlib.suppress(subprocess.SubprocessError):
            run([*command, '-Oz' if seed % 3 else '-Os', lto, *own, 'a.c', '-o', 'ours'])
            output = run([*runner, './ours'], timeout=20)
        added = []
        for names, sites, rows in plugin.records(folder / 'policy'):
            actions = np.frombuffer(rows, np.int32)[len(names) :: len(names) + 2]
            taken = map(Site.parse, itertools.compress(sites, actions))
            added += [site.subject for site in taken if site.verb is Verb.ADD]
        return bool(expected) and output == expected, added


def _even_odds(clang: str) -> Policy:
    """It has an input for every listed pass, or it would not be asked about them all."""
    problem = PROBLEMS['size']
    header = capabilities.detect(clang, problem).header
    count = len(inputs := tuple(Input({name: 1}) for name in header.names))
    encoder = Encoder(inputs, np.zeros(count), np.ones(count))
    policy = Policy(problem, header, encoder, (np.zeros((count, 2)), np.zeros(2)), 'relu')
    return policy.constrained(Constraints(is_checked=True))


def _for_target(clang: str, triple: str) -> Figures:
    attempt = functools.partial(_try, clang=clang, even_odds=_even_odds(clang), triple=triple)
    seeds, results = itertools.count(1), dict[int, tuple[bool, list[str]]]()
    with concurrent.futures.ThreadPoolExecutor(local.usable_cores()) as pool:
        while batch := list(itertools.islice(seeds, _PROGRAMS[triple] - len(results))):
            tried = zip(batch, pool.map(attempt, batch), strict=True)
            results |= {seed: each for seed, each in tried if each}
    return {
        'programs': len(results),
        'added': collections.Counter(name for _, added in results.values() for name in added),
        'wrong': [seed for seed, (same, _) in results.items() if not same],
    }


def run(workspace: Workspace) -> Figures:
    return {triple: _for_target(toolchain.find().clang, triple) for triple in _PROGRAMS}
