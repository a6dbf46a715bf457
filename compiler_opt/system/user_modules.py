"""The user's own Python modules, which a gin file or `--import` has named.

Nothing else is ever imported. A policy records these names only to tell the user what to give.
"""

import importlib
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from compiler_opt.errors import InputError

_imported: dict[str, None] = {}


def load(name: str) -> None:
    """Imports it from the working directory or from Python's path."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        importlib.import_module(name)
    except Exception as error:  # The user's module may raise anything.
        cause = str(error).partition('\n')[0] or type(error).__name__
        raise InputError(
            f'`import {name}` fails ({cause}); fix that module, or put it beside the gin file, '
            'in the working directory or on PYTHONPATH'
        ) from None
    _imported[name] = None


def names() -> list[str]:
    return list(_imported)


def sources() -> dict[str, bytes]:
    """The loaded files in the named modules' folders, by relative path, for a cluster's workers.

    Installed packages are left out, since the workers have their own.
    """
    loaded = {n: Path(f) for n, m in list(sys.modules.items()) if (f := vars(m).get('__file__'))}
    files = {name: path for name, path in loaded.items() if path.suffix == '.py' and path.is_file()}

    def root(name: str) -> Path:
        return files[name].parents[name.count('.') + (files[name].name == '__init__.py')]

    roots = {root(name) for name in _imported if name in files}
    roots = {each for each in roots if not each.is_relative_to(sys.prefix)}
    return {
        str(path.relative_to(root(name))): path.read_bytes()
        for name, path in files.items()
        if _is_users(name, roots, path) and root(name) in roots
    }


def _is_users(name: str, roots: Iterable[Path], path: Path) -> bool:
    is_ours = name.partition('.')[0] in ('compiler_opt', '__main__', '__mp_main__')
    return not is_ours and any(map(path.is_relative_to, roots))


def install(files: Mapping[str, bytes], folder: Path) -> None:
    """On a worker: makes `sources` importable, in place of any that an earlier run sent."""
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        module = name.removesuffix('.py').removesuffix('/__init__').replace('/', '.')
        sys.modules.pop(module, None)
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
