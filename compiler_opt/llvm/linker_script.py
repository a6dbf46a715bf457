"""Rewrites linker scripts as text: from GNU ld's dialect to lld's, or to allow an overflow."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from compiler_opt.errors import InputError
from compiler_opt.system import storage

MAX_BYTES = 16 * storage.MEGABYTE
MAX_DEPTH = 16  # Of includes. GNU ld allows 10.
ROOM = 1 << 28  # What `with_room` adds to each region. No microcontroller has this much flash.

_COMMENT = r'(?<![\w./*-])/\*.*?\*/'  # `/*` inside a path is a wildcard.
_MEMORY = r'\bMEMORY\s*\{(?:' + _COMMENT + r'|[^}])*\}'
_REGION = re.compile(r'([\w.$-]+)\s*(?:\([^)]*\))?\s*:\s*(?:ORIGIN|org|o)\s*=')
# A line of lld's map: two addresses, a size, an alignment, then text that is indented by its level.
_MAP_LINE = re.compile(r'^ *[0-9a-f]+ +[0-9a-f]+ +([0-9a-f]+) +\d+ ( *)(.*)', re.MULTILINE)
_FILLS = re.compile(r':\(|^(BYTE|SHORT|LONG|S?QUAD)\b')  # An input section, or data.


def _sub(pattern: str, replace: Callable[[re.Match[str]], str], text: str) -> str:
    """As `re.sub`, but it leaves comments and strings alone."""
    either = f'{pattern}|(?P<other>{_COMMENT}|"[^"\n]*")'
    return re.sub(either, lambda found: found['other'] or replace(found), text, flags=re.DOTALL)


def _code(text: str) -> str:
    return re.sub(_COMMENT, ' ', text, flags=re.DOTALL)


def find(name: str, folders: Sequence[str]) -> Path | None:
    """Looks for a script in the working directory, which comes first, then in the `-L` folders."""
    return next((path for each in folders if (path := Path(each, name)).is_file()), None)


def read(path: Path, folders: Sequence[str]) -> str:
    """The script's text, with each file that it includes in place."""
    budget = MAX_BYTES

    def expand(path: Path, depth: int) -> str:
        nonlocal budget, folders
        text = storage.read_text(path, MAX_BYTES)
        budget -= max(len(text), 4096)
        if depth > MAX_DEPTH or budget < 0:
            raise InputError(
                f'linker scripts nest deeper than {MAX_DEPTH} or hold over 16 MB at {path}; '
                'check that none includes itself'
            )
        searched = re.findall(r'\bSEARCH_DIR\s*\(\s*"?([^")]+)', _code(text))
        folders = [*folders, *(os.path.join(folders[0], each.strip()) for each in searched)]

        def included(found: re.Match[str]) -> str:
            other = find(found[1] or found[2], [*folders, str(path.parent)])
            return f'\n{expand(other, depth + 1)}\n' if other else found[0]

        return _sub(r'\bINCLUDE\s+(?:"([^"]*)"|([^\s;]+))', included, text)

    return expand(path, 0)


def region_names(text: str) -> list[str]:
    blocks = re.findall(_MEMORY, _code(text), re.DOTALL)
    return [name for block in blocks for name in _REGION.findall(block)]


def assigned_symbols(text: str) -> list[str]:
    """Without those of a PROVIDE, which gives way to an object's own definition."""
    code = re.sub(r'\bPROVIDE(_HIDDEN)?\s*\([^=]*=', '', _code(text))
    return re.findall(r'([\w.$]+)"?\s*=(?!=)', code)


def has_layout(text: str) -> bool:
    return bool(re.search(r'\bSECTIONS\s*\{', _code(text)))


def for_lld(text: str) -> tuple[str, list[str]]:
    """Returns the script as lld must read it to do what GNU ld does, and the edits in words."""
    edits = []

    def edit(words: str, pattern: str, replace: Callable[[re.Match[str]], str]) -> None:
        nonlocal text
        before, text = text, _sub(pattern, replace, text)
        edits.extend([words] * (text != before))

    edit('(READONLY) is removed', r'\(\s*READONLY\s*(\([^)]*\))?\s*\)', lambda m: m[1] or '')
    edit('ALIGN_WITH_INPUT is removed', r'\bALIGN_WITH_INPUT\b', lambda m: '')
    # Inside an output section, GNU ld takes a plain number for an offset, and lld for an address.
    edit(
        'offsets inside a section become addresses',
        r'(?<![\w.$])(\.[\w.$-]+)\s[^{};]*?:[^{};]*\{[^{}]*\}',
        lambda section: _sub(
            r'(?<![\w.$])\.\s*=\s*(0x[0-9a-fA-F]+|\d+[KM]?)\s*;',
            lambda m: f'. = ADDR({section[1]}) + {m[1]};',
            section[0],
        ),
    )
    if re.search(r'\b(ORIGIN|LENGTH)\s*\(', re.split(r'\bMEMORY\s*\{', _code(text))[0]):
        blocks = re.findall(_MEMORY, _code(text), re.DOTALL)
        edit('MEMORY is moved before its first use', _MEMORY, lambda m: '')
        text = '\n'.join([*blocks, text])
    return text, edits


def reserved_sections(link_map: str) -> list[str]:
    """The output sections of lld's map that only move the location counter, as a stack does."""
    found: dict[str, bool] = {}
    name = ''
    for size, indent, text in _MAP_LINE.findall(link_map):
        if not indent:
            name = text if int(size, 16) and ' ' not in text else ''
            found[name] = bool(name)
        elif _FILLS.search(text):
            found[name] = False
    return [name for name, is_reserved in found.items() if is_reserved]


def with_noload(text: str, names: Iterable[str]) -> str:
    """GNU ld stores no bytes for a section that has no input. lld needs (NOLOAD) for that."""
    for name in names:
        header = rf'(?<![\w.$(])({re.escape(name)}\s[^{{}};:]*?)\s*:'
        text = _sub(header, lambda found: f'{found[1].rstrip()} (NOLOAD) :', text)
    return text


def relocated(text: str, to_root: str) -> str:
    """For a link whose inputs lie below another root, which is `to_root` from where it runs."""
    text = _sub(r'(\bSEARCH_DIR\s*\(\s*"?)/', lambda found: f'{found[1]}{to_root}/', text)
    # A pattern for input sections that names a file by its absolute path, as in /src/a.o(.text).
    return _sub(
        r'(?<![\w./*?:)-])("?)(/[\w.][^\s()";]*\.[\w:.*]+"?\s*\()', lambda m: f'{m[1]}*{m[2]}', text
    )


def with_room(text: str) -> str:
    """Enlarges each region and silences each ASSERT. The image's bytes stay the same."""
    text = _sub(r'\bLENGTH\s*\([^)]*\)', lambda found: f'({found[0]} - {ROOM})', text)
    length = r'(,\s*(?:LENGTH|len|l)\s*=)([^}]*?)'
    end = r'(?=\s*(?:\}|[\w.$-]+\s*(?:\([^)]*\))?\s*:\s*(?:ORIGIN|org|o)\s*=))'

    def enlarged(block: re.Match[str]) -> str:
        return re.sub(length + end, rf'\1 {ROOM} + (\2)', _code(block[0]), flags=re.DOTALL)

    return _sub(r'\bASSERT\s*\(', lambda found: f'{found[0]}1 || ', _sub(_MEMORY, enlarged, text))


def in_any_folder(text: str) -> str:
    """Makes a pattern such as `start.o(.vectors)` match that file wherever it lies."""
    pattern = r'(?<![\w*?/.:+\]-])(?:\.*/)*([\w+-][\w/.+-]*\.(?:o|obj|a))(?=\s*\(\s*[.*A-Z]|:)'
    return _sub(pattern, lambda found: f'*/{found[1]}', text)
