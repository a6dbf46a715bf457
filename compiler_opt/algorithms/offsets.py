"""Sets a policy's odds before an LTO link, group by group, by what whole programs then save.

A network that learnt from modules is wrong there in bulk. The link removes a function's last call
itself, so to inline it early only copies what other modules share. But a chain of library templates
that several modules hold goes away under ThinLTO only if it is inlined early, and all the way.
No probe can tell what importing a function is worth, so those odds are learnt here alone.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from compiler_opt.policy.network import Policy

MODES = ('thin', 'full')
# Of the calls that LLVM would keep. Each group has an offset, and a unit, for each mode.
GROUPS = tuple(
    {'is_pass': 0, 'at_link': 0, 'llvm_choice': 0, 'is_last_call': last, 'caller_in_std': std}
    for last, std in itertools.product((1, 0), repeat=2)
)
IMPORTS = tuple(
    {'pass_import': 1, 'names_own_symbol': own, 'is_wrapper': wrapper}
    for own, wrapper in itertools.product((1, 0), repeat=2)
)
_SIZES = (1, 2, 4)  # In log-odds.
_OFF = 10  # What a flag of another group takes from the unit.


def shifted(policy: Policy, flags: Mapping[str, int], offset: float) -> Policy:
    """One more unit in each hidden layer adds to the log-odds of decisions with these flags."""
    first, first_bias, second, second_bias, last, bias = policy.weights
    column, constant = policy.encoder.gate(flags, _OFF)
    first, first_bias = np.column_stack([first, column]), np.append(first_bias, 1 + constant)
    second, last = np.pad(second, (0, 1)), np.vstack([last, [0, offset]])
    second[-1, -1] = 1
    weights = (first, first_bias, second, np.append(second_bias, 0), last, bias)
    return dataclasses.replace(policy, weights=tuple(each.astype(np.float32) for each in weights))


def with_offsets(policy: Policy, mode: str, offsets: Sequence[float]) -> Policy:
    for group, offset in zip(GROUPS, offsets, strict=True):
        policy = shifted(policy, {f'{mode}_lto': 1, **group}, offset)
    return policy


def search(policy: Policy, mode: str, saving: Callable[[Policy], float]) -> tuple[float, ...]:
    """Takes the groups in turn, and doubles each one's offset for as long as that saves more."""

    @functools.cache
    def worth(offsets: tuple[float, ...]) -> float:
        return saving(with_offsets(policy, mode, offsets))

    best = (0.0,) * len(GROUPS)
    for at in range(len(GROUPS)):
        for sign in (1, -1):
            for size in () if sign * best[at] < 0 else _SIZES:
                trial = (*best[:at], sign * size, *best[at + 1 :])
                if worth(trial) <= worth(best):
                    break
                best = trial
    return best


def with_imports(policy: Policy, skipped: Sequence[bool]) -> Policy:
    """For each group, one more unit says whether ThinLTO is kept from importing its functions."""
    (first, first_bias, *later), encoder = policy.weights, policy.encoder
    column, constant = encoder.gate({'pass_import': 0})
    weights = (first + column[:, None], first_bias + constant, *later)
    policy = dataclasses.replace(policy, weights=weights)
    row = np.array([[[name == 'pass_import' for name in encoder.features]]], float)
    ((imports, skips),) = policy.logits(encoder.encode_table(row), np.ones((1, 2), bool))
    for group, is_skipped in zip(IMPORTS, skipped, strict=True):
        policy = shifted(policy, group, imports - skips + _SIZES[-1] * (1 if is_skipped else -1))
    return policy


def search_imports(policy: Policy, saving: Callable[[Policy], float]) -> tuple[bool, ...]:
    """Tries every choice. Of equal ones, the first is the nearest to LLVM's."""
    choices = itertools.product((False, True), repeat=len(IMPORTS))
    return max(choices, key=lambda skipped: saving(with_imports(policy, skipped)))
