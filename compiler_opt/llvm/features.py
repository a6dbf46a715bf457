"""Reads the plugin's lists of features. As a script, it prints docs/features.md."""

import re
from collections.abc import Iterator

from compiler_opt.llvm import sites

_TEXT = r'"((?:[^"\\]|\\.)*)"'
_INTRODUCTION = """\
# The plugin's features

A policy of the plugin sees these features. One that has no bearing on a decision is 0.
The page is made from the plugin's own lists, by `python -m compiler_opt.llvm.features`.
"""


def groups() -> Iterator[tuple[str, dict[str, str]]]:
    """Each group's title, and each of its features with a description."""
    header = sites.listing('feature_list.h')
    for title, macro, body in re.findall(
        r'^// (.+)\n#define (\w+)\(X\)((?:.*\\\n)+.*)', header, re.M
    ):
        entries = re.findall(rf'X\((\w+), {_TEXT}\)', body)
        prefixes = ['caller_', 'callee_'] if f'{macro}(CALLER)' in header else ['']
        yield title, {', '.join(f'`{p}{name}`' for p in prefixes): text for name, text in entries}
    for title, prefix, names in (
        (
            'The pass that is asked about is 1. Each row says what a skip does.',
            'pass_',
            ['passes.def'],
        ),
        (
            'The hint or option that is asked about is 1.',
            'pass_add_',
            ['extras.def', 'options.def'],
        ),
    ):
        text = '\n'.join(map(sites.listing, names))
        entries = re.findall(rf'^[A-Z]+\((\w+),(?:[^")]|"[^"]*")*?{_TEXT}\)$', text, re.MULTILINE)
        yield title, {f'`{prefix}{name}`': why for name, why in entries}


def page() -> str:
    tables = (
        f'{title}\n\n| Feature | Meaning |\n|---|---|\n'
        + ''.join(f'| {name} | {text} |\n' for name, text in rows.items())
        for title, rows in groups()
    )
    return '\n'.join([_INTRODUCTION, *tables])


if __name__ == '__main__':
    print(page(), end='')
