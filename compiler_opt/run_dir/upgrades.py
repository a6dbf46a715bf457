"""Brings a run that an earlier release stored up to date, as it is loaded.

No other code knows a release. policy/upgrades.py does the same for the run's policies.
"""

import re
from collections.abc import Mapping
from typing import Any

from compiler_opt.run_dir.history import History
from compiler_opt.run_dir.search_state import SearchState

DELETED_CONFIGS = ('programs.gin',)  # A run that began with one resumes from its own config.


def config(text: str) -> str:
    """Adds each binding that its release lacked, with the value that the run had."""
    text = re.sub(
        r'@(Policy|Program)Iteration\b', '@PPO', re.sub(r'(?m)^ProgramIteration\..*\n', '', text)
    )
    implied = {'Validation.reward': "'held_out'", 'Trainer.keeps_decisions': '@Tuning' in text}
    return text + ''.join(
        f'{name} = {value}\n'
        for name, value in implied.items()
        if text and f'\n{name} =' not in text
    )


def summary(content: dict[str, Any]) -> dict[str, Any]:
    is_linked = not str(content.get('problem')).startswith('regalloc')
    unit = 'linked bytes' if is_linked else 'estimated allocation cost'
    added = {'target_bytes': None, 'unit': unit, 'is_linked': is_linked}
    return added | {'validates_on_training': False} | content


def memories(summary: Mapping[str, Any], history: History) -> tuple[dict[str, float], SearchState]:
    """Splits the stored memory into the credit's and the search's.

    Format 2 kept both in one table.
    """
    memory, state = dict(summary['credit_memory']), SearchState(**summary.get('search', {}))
    if 'search' in summary or not history.values('pins'):
        return memory, state
    for key, value in memory.items():
        first, _, rest = key.partition(' ')
        if first in ('gained', 'exposed'):
            (state.saved_bytes if first == 'gained' else state.tried_weight)[rest] = value
        else:
            (state.region_bytes if rest else state.penalties)[first] = value
    return {}, state
