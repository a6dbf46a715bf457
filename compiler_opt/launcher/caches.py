"""Keeps compiler caches from serving objects that another policy made."""

import json
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

_FLAGS = 'COMPILER_OPT_LAUNCH_FLAGS'


def parent_is_ccache() -> bool:
    try:
        return Path(f'/proc/{os.getppid()}/comm').read_bytes().strip() == b'ccache'
    except OSError:
        return False


def ccache_knows(policies: Sequence[Path]) -> bool:
    hashed = os.environ.get('CCACHE_EXTRAFILES', '').split(os.pathsep)
    return set(map(os.path.realpath, policies)) <= set(map(os.path.realpath, hashed))


def ccache_environment(flags: Sequence[str], policies: Sequence[Path]) -> dict[str, str] | None:
    """For a build that runs ccache first: has it hash the policies, and run `launch` on a miss.

    None if a path cannot be given.
    """
    prefix = [sys.executable, str(Path(__file__).parent.with_name('ccache_prefix.py'))]
    if re.search(r'[\s$]', ''.join(prefix)) or re.search('[:$]', ''.join(map(str, policies))):
        return None
    hashed = filter(None, [os.environ.get('CCACHE_EXTRAFILES'), *map(str, policies)])
    return {
        'CCACHE_PREFIX': ' '.join(prefix),
        'CCACHE_EXTRAFILES': os.pathsep.join(hashed),
        _FLAGS: json.dumps(flags),
    }


def handed_flags() -> list[str]:
    return list(json.loads(os.environ.get(_FLAGS, '[]')))


def behind_masquerade(compiler: str) -> str | None:
    """The compiler that a cache's link of this name stands in for."""
    name = os.path.basename(compiler)
    for folder in os.get_exec_path():
        path = os.path.join(folder, name)
        if os.access(path, os.X_OK) and not os.path.realpath(path).endswith('cache'):
            return path
    return None
