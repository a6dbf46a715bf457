"""Keeps compiler caches from serving objects that another policy made."""

import os
from collections.abc import Sequence
from pathlib import Path


def parent_is_ccache() -> bool:
    try:
        return Path(f'/proc/{os.getppid()}/comm').read_bytes().strip() == b'ccache'
    except OSError:
        return False


def ccache_knows(policies: Sequence[Path]) -> bool:
    hashed = os.environ.get('CCACHE_EXTRAFILES', '').split(os.pathsep)
    return set(map(os.path.realpath, policies)) <= set(map(os.path.realpath, hashed))


def behind_masquerade(compiler: str) -> str | None:
    """The compiler that a cache's link of this name stands in for."""
    name = os.path.basename(compiler)
    for folder in os.get_exec_path():
        path = os.path.join(folder, name)
        if os.access(path, os.X_OK) and not os.path.realpath(path).endswith('cache'):
            return path
    return None
