"""Makes C++ names readable."""

import fnmatch
import re
from collections.abc import Iterable

import pydemumble


def demangle(names: Iterable[str]) -> dict[str, str]:
    """A name that is not mangled stands for itself."""
    return {name: pydemumble.demangle(name) or name for name in names}


def matches(name: str, glob: str) -> bool:
    """Whether the glob fits the symbol, its C++ name, or its C++ name with its parameters."""
    full = pydemumble.demangle(name) or name
    bare = re.sub(r'\((?!anonymous namespace\)|\)\().*', '', full)
    forms = (name, full, bare, bare.rpartition(' ')[2])  # A template's name has its result's type.
    return any(each == glob or fnmatch.fnmatchcase(each, glob) for each in forms)
