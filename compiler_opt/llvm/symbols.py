"""Makes C++ names readable."""

from collections.abc import Iterable

import pydemumble


def demangle(names: Iterable[str]) -> dict[str, str]:
    """A name that is not mangled stands for itself."""
    return {name: pydemumble.demangle(name) or name for name in names}
