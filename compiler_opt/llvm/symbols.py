"""Makes C++ names readable, with the demangler of the system's C++ library."""

import ctypes
from collections.abc import Iterable

_LIBRARIES = ('libstdc++.so.6', 'libc++abi.so.1', 'libc++abi.dylib')
_LONGEST_NAME = 4096


def demangle(names: Iterable[str]) -> dict[str, str]:
    """A name that is not mangled, or cannot be read, stands for itself."""
    readable = {name: name for name in names}
    for library in _LIBRARIES:
        try:
            function = ctypes.CDLL(library)['__cxa_demangle']
        except (OSError, AttributeError):
            continue
        function.restype = ctypes.c_void_p
        for name in readable:
            if not name.startswith('_Z') or len(name) > _LONGEST_NAME:
                continue
            if address := function(name.encode(errors='replace'), None, None, None):
                readable[name] = ctypes.string_at(address).decode(errors='replace')
                ctypes.CDLL(None).free(ctypes.c_void_p(address))
        break
    return readable
