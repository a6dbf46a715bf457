"""The name of one of the plugin's decisions, as its record and `pins.txt` spell it.

    parse_number lexer.c compile inline next_char 2

is the second call from `parse_number`, a static function of lexer.c, to `next_char`.
"""

import enum
import functools
import re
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
    ADD = 'add'  # One of plugin/extras.def.


# Earlier releases could add these passes to a function. A stored pin of one is dropped.
DELETED_EXTRAS = frozenset(
    'early_cse gvn ranges instcombine jump_threading offsets sink reassociate comparisons'.split()
)
_LISTINGS = {Verb.SKIP: 'passes.def', Verb.ADD: 'extras.def'}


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
        function, file, phase, verb, subject, number = text.split(' ')
        return Site(function, file, Phase(phase), Verb(verb), subject, number)

    def __str__(self) -> str:
        return ' '.join(self)

    @property
    def is_call(self) -> bool:
        return self.verb is Verb.INLINE

    @property
    def actions(self) -> int:
        """How many actions the decision has. plugin/extras.h has the same numbers."""
        return 5 if (self.verb, self.subject) == (Verb.ADD, 'branch_odds') else 2

    @property
    def run(self) -> str:
        """A pass and its number, such as `gvn 1`. A hint is like `add_minsize 1`."""
        return f'{"add_" * (self.verb is Verb.ADD)}{self.subject} {self.number}'

    @property
    def every_call(self) -> 'Site | None':
        """The wildcard site for all calls to this call's callee. A pass has none."""
        return Site(ANY, ANY, self.phase, self.verb, self.subject, ANY) if self.is_call else None


@functools.cache
def passes(verb: Verb) -> list[str]:
    """The names of what the plugin can skip, or add."""
    listing = Path(__file__).parent.with_name('plugin') / _LISTINGS[verb]
    return re.findall(r'^[A-Z]+\((\w+),', listing.read_text(), re.MULTILINE)
