"""The program-wide options that `tune` may choose, each with the reason why it is safe.

None changes what a program may assume. LLVM has reports of wrong code for IPRA, NewGVN,
MergeFunctions and the IR outliner, and with -machine-outliner-reruns LLVM 22 makes Thumb code that
loses its return address, so those are not here. Nor are lld's own flags, which could not be kept
from the other programs of a build.
"""

import re
from typing import NamedTuple

from compiler_opt.llvm.sites import Phase


class Option(NamedTuple):
    """One setting."""

    text: str  # `-NAME=VALUE` is one of LLVM's options, and `NAME=VALUE` one of the plugin's.
    why_safe: str
    targets: str = ''  # A pattern for the target triples on which it can pay.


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
    def is_repairable(self) -> bool:
        """Whether a function that is left to LLVM is free of the option. For most, it is not."""
        return self.text.startswith(('inline_odds', 'save_restore'))


_RISC_V = '^riscv'
_TIE = 'it only breaks a tie in the register allocator'
_ODDS = 'it only shifts the log-odds with which the network inlines'

# The list comes from trials on the programs that docs/benchmarks.md names under Tuning.
OPTIONS = (
    Option('inline_odds=-1.5', _ODDS),
    Option('inline_odds=1', _ODDS),
    Option('save_restore=1', 'prologues call the routines that -msave-restore uses', _RISC_V),
    Option('share_strings=1', 'a literal only shares the tail of another, which C and C++ allow'),
    Option('-replexitval=never', "a loop's result is only not replaced by a formula"),
    Option('-tail-merge-size=1', 'blocks only share shorter identical tails'),
    Option('-enable-misched=false', 'instructions only keep the order that they have', _RISC_V),
    Option('-pre-RA-sched=list-burr', 'this scheduler is the default of other targets'),
    Option('-disable-lsr=true', 'it only skips loop strength reduction'),
    Option('-disable-licm-promotion=true', 'memory is only not moved into registers in loops'),
    Option('-disable-machine-licm=true', 'instructions are only not hoisted out of loops'),
    Option('-disable-block-placement=true', 'blocks only keep the order that they have'),
    Option('-enable-load-pre=false', 'GVN only leaves partly redundant loads in place'),
    Option('-greedy-reverse-local-assignment=true', _TIE),
    Option('-split-spill-mode=size', 'it only chooses where the copies of a split range go'),
)


def offered(triple: str, is_lto: bool) -> list[Choice]:
    """The choices that can pay for one program."""
    found = []
    for option in (each for each in OPTIONS if re.search(each.targets, triple)):
        if option.text.startswith('inline_odds'):
            phases = [Phase.COMPILE, Phase.LINK][: 1 + is_lto]
        else:
            phases = [Phase.LINK if is_lto else Phase.COMPILE]
        found += [Choice(phase, option.text) for phase in phases]
    return found
