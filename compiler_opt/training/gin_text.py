"""Splits gin text into statements, so that each can be checked, mended or translated alone."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from compiler_opt import storage
from compiler_opt.errors import InputError

_PIECE = re.compile(
    r'''"""[\s\S]*?"""|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|(?<![^\s,'")\]}\d])#.*|\\\n|[\s\S]'''
)
_BINDING = re.compile(r'([\w./]+)\s*=\s*(.*)', re.DOTALL)
_CURLY_QUOTES = re.compile('[\u2018\u201c](.*)[\u2019\u201d]')


class Statement(NamedTuple):
    name: str  # Of a binding or macro; or `import` or `include`.
    value: str
    place: str


def _lines(text: str, source: str) -> Iterator[tuple[str, str]]:
    """Logical lines without their comments, and where each starts."""
    line: list[str] = []
    depth, start, number = 0, 1, 1
    for piece in _PIECE.findall(re.sub(r'\r\n?', '\n', text).replace('\xa0', ' ') + '\n'):
        number += piece.count('\n')
        if piece == '\n' and depth <= 0:
            yield ''.join(line).rstrip(), f'{source}, line {start}' if '\n' in text else source
            line, depth, start = [], 0, number
        elif not piece.startswith('#'):
            line.append(' ' if piece == '\\\n' else piece)
            depth += (piece in ('(', '[', '{')) - (piece in (')', ']', '}'))
            if depth > storage.MAX_NESTING:
                raise InputError(
                    f'{source} nests deeper than the limit of {storage.MAX_NESTING}; flatten it'
                )
    if depth > 0:
        raise InputError(f'{source}, line {start} has a bracket that is never closed; close it')


def statements(text: str, source: str) -> Iterator[Statement]:
    block = ''
    for line, place in _lines(text, source):
        words = line.strip()
        if not words:
            continue
        block = block if line[0].isspace() else ''
        if found := re.fullmatch(r'([\w./]+):', words):
            block = f'{found[1]}.'
        elif found := re.fullmatch(r'include\s+(.*)', words):
            yield Statement('include', found[1].strip('\'"'), place)
        elif re.match(r'(import|from)\s', words):
            yield Statement('import', words, place)
        elif found := _BINDING.fullmatch(words):
            yield Statement(block + found[1], _as_meant(found[2].rstrip(';, ')), place)
        else:
            raise InputError(
                f'{place}: cannot read {words[:60]!r}; write it as Name.parameter = value'
            )


def macros(value: str) -> list[str]:
    """The names that a value refers to with %, outside its strings."""
    bare = ''.join(piece for piece in _PIECE.findall(value) if len(piece) == 1)
    return re.findall(r'(?:^|[\s\[({,:])%([A-Za-z_][\w./]*)', bare)


def _as_meant(value: str) -> str:
    if quoted := _CURLY_QUOTES.fullmatch(value):
        return repr(quoted[1])
    return 'None' if value.lower() in ('none', 'null') else value
