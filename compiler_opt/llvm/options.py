"""The program-wide options, which apply to every function that a policy steers.

Each leaves an optimisation out, or changes a cost, an order or a tie-break. None changes what a
program may assume. lld's own flags are not here, since they could not be kept from the other
programs of a build. plugin/options.def lists LLVM's options, which are also decided by function.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from compiler_opt.llvm import sites
from compiler_opt.llvm.sites import Phase

_FAMILIES = {  # plugin/targets.h has the same rule.
    'thumb1': '(thumb|arm)(eb)?(v6m|v8m.base)',
    'aarch64': 'aarch64|arm64',
    'arm': 'thumb|arm',
    'riscv': 'riscv',
    'x86': 'x86|i.86',
}


def family(triple: str) -> str:
    """The family of targets for which options are admitted and allocation orders are learned."""
    return next((name for name, start in _FAMILIES.items() if re.match(start, triple)), 'other')


class Option(NamedTuple):
    """One setting."""

    text: str  # `-NAME=VALUE` is one of LLVM's options, and `NAME=VALUE` one of the plugin's.
    why_safe: str
    families: tuple[str, ...] = ()  # The target families on which it can save bytes, if not all.
    # The feature of the per-function decision that it sets everywhere, if there is one.
    flag: str = ''
    is_of_code_generator: bool = False  # It is in options.def, and is decided after the optimiser.

    @property
    def is_global(self) -> bool:
        """Whether it is state of the whole process, which ThinLTO's threads would share."""
        return self in OF_LLVM


class Choice(NamedTuple):
    """An option that a policy applies, in its compiles or in its link."""

    phase: Phase
    text: str

    def __str__(self) -> str:
        return ' '.join(self)

    @property
    def key(self) -> tuple[Phase, str]:
        """Options with the same key exclude each other."""
        return self.phase, self.text.partition('=')[0]

    @property
    def option(self) -> Option:
        return next(each for each in OPTIONS if each.text == self.text)

    @property
    def for_plugin(self) -> str:
        """As plugin/options.h reads it."""
        flag = next((each.flag for each in OPTIONS if each.text == self.text), '')
        return f'{self.phase.value} {flag}=1' if flag else str(self)


def _of_llvm() -> Iterator[Option]:
    entry = r'^OPTION\((\w+),\s+"([^ "]+)[^"]*",\s+(\w+),\s+"([^"]*)",\s+"([^"]*)"\)'
    entries = re.findall(entry, sites.listing('options.def'), re.MULTILINE)
    for name, setting, before, families, why in entries:
        is_late = before == 'codegenprepare'
        yield Option(f'-{setting}', why, tuple(families.split()), f'pass_add_{name}', is_late)


_ODDS = 'it only shifts the log-odds with which the network inlines'
_THRESHOLD = "it only moves the threshold of LLVM's cost model for inlining"
_SAVE_RESTORE = 'save_restore=1'
OF_LLVM = tuple(_of_llvm())
OPTIONS = (
    *(Option(f'inline_odds={each}', _ODDS) for each in (-1.5, 1)),
    *(Option(f'inline_threshold={each}', _THRESHOLD) for each in (-15, 25)),
    Option(
        _SAVE_RESTORE,
        'prologues call the routines that -msave-restore uses',
        ('riscv',),
        'pass_add_save_restore',
    ),
    Option(
        '-enable-misched=false',
        'it only keeps instructions in order',
        ('riscv', 'aarch64'),
        'pass_machine_scheduler',
    ),
    Option(  # It changes no function's size, but lets the machine outliner find more.
        '-disable-post-ra=true',
        'it only keeps instructions in order',
        ('arm', 'aarch64'),
        'pass_post_machine_scheduler',
    ),
    Option('-disable-lsr=true', 'it only skips loop strength reduction', flag='pass_loop_reduce'),
    Option(
        '-disable-machine-licm=true',
        'it only leaves invariant instructions in their loops',
        flag='pass_early_machinelicm',
    ),
    Option(
        '-disable-block-placement=true',
        'it only keeps basic blocks in source order',
        flag='pass_block_placement',
    ),
    *OF_LLVM,
)


def offered(
    triple: str, phases: tuple[Phase, ...], has_threads: bool = False, abi: str = ''
) -> list[Choice]:
    """The choices that can pay for one program, and are safe for it.

    Args:
      phases: where the plugin runs, in order. The last one generates the code.
      has_threads: whether the link is ThinLTO's.
      abi: RISC-V's. Under `ilp32e` and `lp64e`, libgcc's save routines do not match LLVM's.
    """
    return [
        Choice(phase, each.text)
        for each in OPTIONS
        if (not each.families or family(triple) in each.families)
        and not (has_threads and each.is_global)
        and not (abi.endswith('e') and each.text == _SAVE_RESTORE)
        for phase in (phases if each.why_safe in (_ODDS, _THRESHOLD) else phases[-1:])
    ]
