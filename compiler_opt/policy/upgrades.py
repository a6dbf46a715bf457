"""Brings a policy that an earlier release stored up to date, as it is loaded."""

import dataclasses
import functools

from compiler_opt.llvm.sites import DELETED_EXTRAS, Site, Verb
from compiler_opt.policy.network import Policy
from compiler_opt.policy.option_file import DELETED_OPTIONS
from compiler_opt.policy.pins import Edits
from compiler_opt.problems.base import Array, Input
from compiler_opt.system import terminal

_DELETED_FEATURES = frozenset(f'pass_add_{name}' for name in DELETED_EXTRAS)
_LAST_WITHOUT_FITTING = 2  # The last policy format without `is_fitted`.


def upgraded(policy: Policy, version: int) -> Policy:
    """`version` is the format that it was stored in, or 0 for a packed policy."""
    if not policy.problem.names_sites:
        return policy
    given = policy.constraints
    if version <= _LAST_WITHOUT_FITTING and (policy.pins or given.sources):
        # `tune` made it for one program, and its pins need the decisions that it made then.
        policy = policy.constrained(dataclasses.replace(given, is_checked=True))
    return _without_deleted_moves(_without_deleted_inputs(policy))


def _without_deleted_inputs(policy: Policy) -> Policy:
    """Turns each deleted input into the constant 0, so that the networks keep their shapes."""
    encoder = policy.encoder
    inputs = tuple(
        each if _DELETED_FEATURES.isdisjoint(each.terms) else Input({}) for each in encoder.inputs
    )
    return dataclasses.replace(policy, encoder=dataclasses.replace(encoder, inputs=inputs))


def feature_table(policy: Policy, table: Array) -> Array:
    """A table that was stored with the policy, without the columns of deleted features."""
    encoder = policy.encoder
    if table.shape[-1] == len(encoder.features):
        return table
    names = (name for at, each in enumerate(encoder.inputs) for name in each.terms or [at])
    return table[..., [isinstance(name, str) for name in dict.fromkeys(names)]]


def _is_deleted(site: Site) -> bool:
    return site.verb is Verb.ADD and site.subject in DELETED_EXTRAS


def _without_deleted_moves(policy: Policy) -> Policy:
    pins = {site: pin for site, pin in policy.pins.items() if not _is_deleted(site)}
    options = tuple(o for o in policy.options if o.text not in DELETED_OPTIONS)
    if (len(pins), len(options)) == (len(policy.pins), len(policy.options)):
        return policy
    warn_of_deleted_moves()
    lines = (line for line in policy.edits.lines if not any(map(_is_deleted, Edits((line,)).pins)))
    return dataclasses.replace(
        policy, pins=pins, options=options, edits=Edits(tuple(lines)), is_fitted=False
    )


@functools.cache  # A command loads several copies of one policy.
def warn_of_deleted_moves() -> None:
    terminal.complain(
        'warning',
        'the policy adds passes or shares strings, which could change what a program does; '
        'those pins and options are dropped, so tune and bundle again',
    )
