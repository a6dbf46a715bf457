"""Runs the user's `--check` or `--measure` command on a linked program."""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from compiler_opt.corpus import link_archive
from compiler_opt.corpus.corpus import Corpus
from compiler_opt.errors import CompileError, InputError
from compiler_opt.system import process

_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:[^"\\]|\\.)*\"""", re.DOTALL)
_OPERATOR = re.compile(r'[|&;<>]+|`|\$[({\w]\w*|\n(?=\s*\S)')


def require_valid(command: str, flag: str) -> None:
    """No shell runs it. An operator would reach the program as an argument, and test nothing."""
    try:
        words = shlex.split(command)
    except ValueError:
        raise InputError(f'{flag} has an unclosed quote; close it') from None
    if found := _OPERATOR.search(_QUOTED.sub('', command.strip())):
        raise InputError(
            f'{flag} holds {found[0]!r}, and no shell runs it; put the command into a script, '
            'or write it as sh -c "COMMAND"'
        )
    if '{}' not in ''.join(words):
        raise InputError(f'{flag} does not name the program; write {{}} where it goes')


def run(
    command: str,
    corpus: Corpus,
    program: bytes,
    timeout: float,
    tool: Sequence[str] = (),
    stdout: IO[bytes] | None = None,
) -> float:
    """Returns its seconds, or raises CompileError. `tool` goes before it, as valgrind does."""
    assert corpus.link is not None
    with process.scratch() as folder, process.scratch() as libraries:
        path = Path(folder, Path(corpus.link.program).name)
        path.write_bytes(program)
        path.chmod(0o755)
        archive, environment = Path(corpus.root, link_archive.FILE), dict(os.environ)
        if own := link_archive.library_path(archive, corpus.link, program, Path(libraries)):
            search = filter(None, [environment.get('LD_LIBRARY_PATH'), *own])
            environment['LD_LIBRARY_PATH'] = ':'.join(search)
        words = [word.replace('{}', str(path)) for word in shlex.split(command)]
        outcome, seconds = process.run_alone([*tool, *words], timeout, stdout, environment)
    if outcome.status:
        raise CompileError(outcome.problem())
    return seconds
