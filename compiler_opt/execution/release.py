"""Identifies this installation's code, so that a cluster's workers can be held to the trainer's."""

import functools
from pathlib import Path

import compiler_opt
from compiler_opt.system import storage

_SUFFIXES = ('.py', '.cpp', '.h', '.def')


@functools.cache
def digest() -> str:
    """A hash of the Python and C++ sources. Unlike the version, it changes with each commit."""
    package = Path(compiler_opt.__file__).parent
    sources = sorted(each for each in package.rglob('*') if each.suffix in _SUFFIXES)
    return storage.digest(*sources)[:16]
