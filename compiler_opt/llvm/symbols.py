"""Makes C++ and Rust names readable."""

import fnmatch
import functools
import re
from collections.abc import Iterable

import pydemumble

_LEGACY_RUST = re.compile(r'_ZN(\d.*)17h[0-9a-f]{16}E(\..*)?')
_ESCAPES = {'LT': '<', 'GT': '>', 'LP': '(', 'RP': ')', 'RF': '&', 'BP': '*', 'C': ','}


def _unescaped(found: re.Match[str]) -> str:
    is_code = re.fullmatch('u[0-7][0-9a-f]', code := found[1])
    return chr(int(code[1:], 16)) if is_code else _ESCAPES.get(code, '?')


@functools.lru_cache(1 << 16)
def rust_name(symbol: str) -> str:
    """A Rust symbol's path without its hashes, or else ''. plugin/names.h has the same rules."""
    if symbol.startswith('_R'):
        return str(pydemumble.demangle(symbol.partition('.')[0]))
    rest, parts = found[1] if (found := _LEGACY_RUST.fullmatch(symbol)) else '', []
    while size := re.match(r'\d+', rest):
        end = size.end() + int(size[0])
        parts.append(re.sub(r'^_(?=\$)', '', rest[size.end() : end]))
        rest = rest[end:]
    return '' if rest else re.sub(r'\$(\w+)\$', _unescaped, '::'.join(parts)).replace('.', ':')


def _readable(name: str) -> str:
    return rust_name(name) or pydemumble.demangle(name) or name


def demangle(names: Iterable[str]) -> dict[str, str]:
    """A name that is not mangled stands for itself."""
    return {name: _readable(name) for name in names}


def matches(name: str, glob: str) -> bool:
    """Whether the glob fits the symbol, its readable name, or that name with its parameters."""
    full = _readable(name)
    bare = re.sub(r'\((?!anonymous namespace\)|\)\().*', '', full)
    forms = (name, full, bare, bare.rpartition(' ')[2])  # A template's name has its result's type.
    return any(each == glob or fnmatch.fnmatchcase(each, glob) for each in forms)
