"""The options that `tune` may apply to every function that it steers, and why each is safe.

Each leaves an optimisation out, or changes a cost, an order or a tie-break. None changes what a
program may assume. LLVM has reports of wrong code for IPRA, NewGVN, MergeFunctions and the IR
outliner, and with -machine-outliner-reruns LLVM 22 makes Thumb code that loses its return address,
so those are not here. Nor are lld's own flags, which could not be kept from the other programs of a
build.
"""

import re
from typing import NamedTuple

from compiler_opt.llvm.sites import Phase


class Option(NamedTuple):
    """One setting."""

    text: str  # `-NAME=VALUE` is one of LLVM's options, and `NAME=VALUE` one of the plugin's.
    why_safe: str
    targets: str = ''  # A pattern for the target triples on which it can pay.
    skips: str = (
        ''  # If it only turns a pass of passes.def off, the plugin skips that pass instead.
    )

    @property
    def is_global(self) -> bool:
        """Whether it is state of the whole process, which ThinLTO's threads would share."""
        return self.text.startswith('-') and not self.skips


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
        skips = self.option.skips
        return f'{self.phase.value} pass_{skips}=1' if skips else str(self)


_RISC_V = '^riscv'
_TIE = 'it only breaks a tie in the register allocator'
_ODDS = 'it only shifts the log-odds with which the network inlines'
_SAVE_RESTORE = 'save_restore=1'

# The list comes from trials on the programs that docs/benchmarks.md names under Tuning.
OPTIONS = (
    Option('inline_odds=-1.5', _ODDS),
    Option('inline_odds=1', _ODDS),
    Option(_SAVE_RESTORE, 'prologues call the routines that -msave-restore uses', _RISC_V),
    Option('-replexitval=never', "it only stops a loop's result from being replaced by a formula"),
    Option('-tail-merge-size=1', 'it only lets blocks share shorter identical tails'),
    Option(
        '-enable-misched=false', 'it only keeps instructions in order', _RISC_V, 'machine_scheduler'
    ),
    Option('-pre-RA-sched=list-burr', 'this scheduler is the default of other targets'),
    Option('-disable-lsr=true', 'it only skips loop strength reduction', skips='loop_reduce'),
    Option('-disable-licm-promotion=true', 'it only keeps memory out of registers in loops'),
    Option(
        '-disable-machine-licm=true',
        'it only leaves invariant instructions in their loops',
        skips='early_machinelicm',
    ),
    Option(
        '-disable-block-placement=true',
        'it only keeps basic blocks in source order',
        skips='block_placement',
    ),
    Option('-enable-load-pre=false', 'it only leaves partly redundant loads in place'),
    Option('-greedy-reverse-local-assignment=true', _TIE),
    Option('-split-spill-mode=size', 'it only chooses where the copies of a split range go'),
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
        if re.search(each.targets, triple)
        and not (has_threads and each.is_global)
        and not (abi.endswith('e') and each.text == _SAVE_RESTORE)
        for phase in (phases if each.why_safe == _ODDS else phases[-1:])
    ]
