"""Changes the command that resumes a run, so that each flag and binding stands in it once."""

import re
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path

_BINDING = re.compile(r'--gin_bindings=\s*([\w./]+)\s*[= ][^\n]*\Z')


def changed(
    command: Sequence[str], root: Path, bindings: Iterable[str] = (), more: Iterable[str] = ()
) -> str:
    """The command for the run at `root`, even if it was moved.

    If a name is bound twice, the last binding stays.
    """
    words = [word for word in command if not word.startswith('--root_dir=')]
    for made_in in (word.partition('=')[2] for word in set(command) - set(words)):
        words = [_moved(word, Path(made_in), root) for word in words]
    words[2:2] = [f'--root_dir={root}']
    words += [*more, *(f'--gin_bindings={binding}' for binding in bindings)]
    names = [found[1] if (found := _BINDING.match(word)) else None for word in words]
    kept = (w for i, w in enumerate(words) if names[i] is None or names[i] not in names[i + 1 :])
    return shlex.join(kept)


def _moved(word: str, old: Path, new: Path) -> str:
    """Updates the path of a config or corpus that lay inside a run that was moved."""
    flag, _, path = word.partition('=')
    if Path(path).is_relative_to(old) and (moved := new / Path(path).relative_to(old)).exists():
        return f'{flag}={moved}'
    return word
