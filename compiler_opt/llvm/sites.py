"""The name of one of the plugin's decisions, as its record and `pins.txt` spell it.

    parse_number lexer.c compile inline next_char 2

is the second call from `parse_number`, a static function of lexer.c, to `next_char`.
"""

import enum
import functools
import re
import sys
from pathlib import Path
from typing import NamedTuple

ANY = '*'
GLOBAL = '-'  # The `file` of a function that is not local to one.


class Phase(str, enum.Enum):
    """Where a decision is made."""

    COMPILE = 'compile'
    LINK = 'link'


class Verb(str, enum.Enum):
    """What action 1 does."""

    INLINE = 'inline'
    SKIP = 'skip'
    ADD = 'add'  # One of plugin/extras.def, or of LLVM's options in plugin/options.def.


# Stored policies may have pins for these deleted passes. Such a pin is dropped.
DELETED_EXTRAS = frozenset(
    'early_cse gvn ranges instcombine jump_threading offsets sink reassociate comparisons'.split()
)
_LISTINGS = {Verb.SKIP: ('passes.def',), Verb.ADD: ('extras.def', 'options.def')}
ORDERS = 6  # Of register allocation, for each family of targets in plugin/orders.def.
# plugin/extras.h has the same number of branch odds.
_ACTIONS = {'branch_odds': 5, 'allocation_order': 1 + ORDERS}


class Site(NamedTuple):
    """A call that may be inlined, a run of a pass that may be skipped, or a hint to add."""

    function: str
    file: str
    phase: Phase
    verb: Verb
    subject: str  # The callee, or the pass.
    number: str  # Which such call or run it is, from 1.

    @staticmethod
    @functools.lru_cache(1 << 18)  # Each build of a program meets nearly the same sites.
    def parse(text: str) -> 'Site':
        """Raises ValueError if the text is not a site."""
        function, file, phase, verb, subject, number = map(sys.intern, text.split(' '))
        return Site(function, file, Phase(phase), Verb(verb), subject, number)

    def __str__(self) -> str:
        return ' '.join(self)

    @property
    def is_call(self) -> bool:
        return self.verb is Verb.INLINE

    @property
    def actions(self) -> int:
        """How many actions the decision has."""
        return _ACTIONS.get(self.subject, 2) if self.verb is Verb.ADD else 2

    @property
    def place(self) -> str:
        """The words that all the sites of its function share."""
        return ' '.join(self[:3])

    @property
    def run(self) -> str:
        """A pass and its number, such as `gvn 1`. A hint is like `add_minsize 1`."""
        return f'{"add_" * (self.verb is Verb.ADD)}{self.subject} {self.number}'

    @property
    def flag(self) -> str:
        """For a pass or an extra: the feature that marks its decisions, such as `pass_gvn`."""
        return f'pass_{self.run.partition(" ")[0]}'

    @property
    def every_call(self) -> 'Site | None':
        """The wildcard site for all calls to this call's callee. A pass has none."""
        return Site(ANY, ANY, self.phase, self.verb, self.subject, ANY) if self.is_call else None


def listing(name: str) -> str:
    """The text of one of the plugin's lists, such as `passes.def`."""
    return (Path(__file__).parent.with_name('plugin') / name).read_text()


@functools.cache
def passes(verb: Verb) -> list[str]:
    """The names of what the plugin can skip, or add."""
    return re.findall(r'^[A-Z]+\((\w+),', '\n'.join(map(listing, _LISTINGS[verb])), re.MULTILINE)
