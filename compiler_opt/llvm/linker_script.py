"""Reads linker scripts as text, and rewrites them to run elsewhere or to allow an overflow."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from compiler_opt.errors import InputError
from compiler_opt.system import storage

MAX_BYTES = 16 * storage.MEGABYTE
MAX_DEPTH = 16  # Of includes. GNU ld allows 10.
ROOM = 1 << 28  # What `with_room` adds to each region. No microcontroller has this much flash.

_COMMENT = r'(?<![\w./*-])/\*.*?\*/'  # `/*` inside a path is a wildcard.
_MEMORY = r'\bMEMORY\s*\{(?:' + _COMMENT + r'|[^}])*\}'
_REGION = re.compile(r'([\w.$-]+)\s*(?:\([^)]*\))?\s*:\s*(?:ORIGIN|org|o)\s*=')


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
    searched = [*folders, str(path.parent)]

    def text_of(name: str) -> str | None:
        if not (found := find(name, searched)):
            return None
        text = storage.read_text(found, MAX_BYTES)
        more = re.findall(r'\bSEARCH_DIR\s*\(\s*"?([^")]+)', _code(text))
        searched.extend(
            [*(os.path.join(folders[0], each.strip()) for each in more), str(found.parent)]
        )
        return text

    return flattened(str(path.absolute()), text_of) or ''


def flattened(name: str, text_of: Callable[[str], str | None]) -> str | None:
    """As `read`, where `text_of` finds each script by its name."""
    budget = MAX_BYTES

    def expand(name: str, depth: int) -> str | None:
        nonlocal budget
        if (text := text_of(name)) is None:
            return None
        budget -= max(len(text), 4096)
        if depth > MAX_DEPTH or budget < 0:
            raise InputError(
                f'linker scripts nest deeper than {MAX_DEPTH} or hold over 16 MB at {name}; '
                'check that none includes itself'
            )

        def included(found: re.Match[str]) -> str:
            other = expand(found[1] or found[2], depth + 1)
            return found[0] if other is None else f'\n{other}\n'

        return _sub(r'\bINCLUDE\s+(?:"([^"]*)"|([^\s;]+))', included, text)

    return expand(name, 0)


def region_names(text: str) -> list[str]:
    blocks = re.findall(_MEMORY, _code(text), re.DOTALL)
    return [name for block in blocks for name in _REGION.findall(block)]


def assigned_symbols(text: str) -> list[str]:
    """The symbols that the script assigns.

    PROVIDE is left out, since an object's definition overrides it.
    """
    code = re.sub(r'\bPROVIDE(_HIDDEN)?\s*\([^=]*=', '', _code(text))
    return re.findall(r'([\w.$]+)"?\s*=(?!=)', code)


def has_layout(text: str) -> bool:
    return bool(re.search(r'\bSECTIONS\s*\{', _code(text)))


def file_patterns(text: str) -> list[str]:
    """Each word that may name an input file, such as `*start.o`. A lone `*` names none."""
    words = re.findall(r'[^\s(),;{}"]+', _code(text))
    return [each for each in words if each != '*' and not re.match(r'\.\w', each)]


def relocated(text: str, to_root: str, has_chroot: bool) -> str:
    """For a link whose inputs lie below another root, which is `to_root` from where it runs."""
    text = _sub(r'(\bSEARCH_DIR\s*\(\s*"?)/', lambda found: f'{found[1]}{to_root}/', text)
    if not has_chroot:  # lld's --chroot does this itself.
        text = _sub(
            r'\b(?:INPUT|GROUP|STARTUP)\s*\([^)]*',
            lambda found: re.sub(r'(?<=[\s(,"])/(?!\*)', lambda _: f'{to_root}/', found[0]),
            text,
        )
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
