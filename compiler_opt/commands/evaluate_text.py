"""Writes the figures of `evaluate` as text for a terminal."""

import textwrap
from collections.abc import Sequence
from typing import Any

from compiler_opt.problems.objectives import AllocationCost
from compiler_opt.reward import own_file


def _describe_stack(figures: dict[str, Any]) -> list[str]:
    if figures['baseline_stack_bytes'] is None:
        return []
    depths = f'{figures["baseline_stack_bytes"]:,} -> {figures["policy_stack_bytes"]:,}'
    lines = [f'  stack bytes:  {depths}, on the deepest static call path']
    for title, side in (('before', 'baseline'), ('after', 'policy')):
        path = ' > '.join(figures[f'{side}_stack_path'])
        lines.append(f'    {title + ":":<7} {textwrap.shorten(path, 400, placeholder=" ...")}')
    if count := figures['unknown_depths']:
        lines.append(f'    It leaves out what {count:,} indirect calls and the like take.')
    lines += ['  frames that grew most:'] * bool(figures['frames'])
    return lines + _rows(figures['frames'])


def _rows(functions: Sequence[dict[str, Any]]) -> list[str]:
    sizes = ((each['baseline_bytes'], each['policy_bytes'], each['name']) for each in functions)
    return [f'  {new - old:+8,} {old:8,} -> {new:<8,} {name[:120]}' for old, new, name in sizes]


def _change(percent: float, better: str, worse: str, is_the_goal: bool = True) -> str:
    if round(percent, 2) < 0:
        return f'{-percent:.2f}% {worse}' + ' (a regression)' * is_the_goal
    return f'{abs(percent):.2f}% {better}'


def _describe(name: str, figures: dict[str, Any]) -> list[str]:
    decisions = f'{figures["decisions"]:,} decisions'
    if figures['differing_decisions'] is not None:
        decisions += f", of which {figures['differing_decisions']:,} differ from LLVM's"
    is_for_size = figures.get('cost_unit') in (None, AllocationCost.unit)
    linked = _change(figures['linked_saving_percent'], 'saved', 'more', is_for_size)
    lines = [
        f'{name}: {figures["modules"]} modules, {figures["failed"]} failed; {decisions}',
        f'  objects:      {_change(figures["object_saving_percent"], "smaller", "larger", False)}',
        f'  linked bytes: {linked}, '
        f'{figures["baseline_linked_bytes"]:,} -> {figures["policy_linked_bytes"]:,} '
        f'({figures["link"]} link)',
    ]
    if figures['link'] == 'real':
        ram = f'{figures["baseline_ram_bytes"]:,} -> {figures["policy_ram_bytes"]:,}'
        lines.append(f'  RAM bytes:    {ram}')
        for region in figures['regions']:
            used = f'{region["baseline_bytes"]:,} -> {region["policy_bytes"]:,}'
            lines.append(f'  {region["name"] + ":":<13} {used} of {region["length"]:,}')
        lines += [f'  It does not fit: {figures["misfit"]}.'] * bool(figures['misfit'])
        size, built = figures['policy_linked_bytes'], figures['built_bytes']
        if own_file.differs(figures['baseline_linked_bytes'], built):
            compared = own_file.comparison(size, built, figures['built_by'])
            lines = [compared, *lines] if size > built else [*lines, f'  {compared}']
        elif figures['built_by'] and built:
            lines.append(f'  The baseline is the file that {figures["built_by"]} built.')
        lines += _rows(figures['functions'])
    lines += _describe_stack(figures)
    if 'cost_saving_percent' in figures:
        cost = _change(figures['cost_saving_percent'], 'lower', 'higher')
        if figures['cost_unit'] == AllocationCost.unit:
            lines.append(f'  allocation cost: {cost}; an estimate, not a run time')
        else:
            lines.append(f"  the run's objective, {figures['cost_unit']}: {cost}")
    return lines


def _describe_pins(figures: dict[str, Any]) -> str:
    line = f'{figures["applied_pins"]:,} of {figures["pins"]:,} pins still apply.'
    if (saved := figures.get('bytes_saved_by_pins')) is None:
        return line
    if saved < 0:
        return f'{line} They cost {-saved:,} bytes against the network alone; tune again.'
    return f'{line} They save {saved:,} bytes against the network alone.'


def _speed(unit: str, saving: float, low: float, high: float, baseline: float) -> str:
    change = _change(saving, 'fewer', 'more') if saving else 'no difference'
    plain = f'{baseline:,.3f}'.removesuffix('.000')
    return (
        f"Measured {unit}: {change}. LLVM's build takes {plain}, and the 99% interval of the "
        f'saving is {low:.2f}% to {high:.2f}%.'
    )


def summary(figures: dict[str, Any]) -> list[str]:
    found = [line for name, each in figures['corpora'].items() for line in _describe(name, each)]
    if len(figures['corpora']) > 1:
        found += _describe('All', figures)
    found += figures['advice']
    if 'pins' in figures:
        found.append(_describe_pins(figures))
    if 'measured' in figures:
        units = {each['unit']: each for each in (figures['measured'], figures['clock'])}
        found += (_speed(**each) for each in units.values())
    return found
