"""Checks a corpus's commands before anything is compiled."""

import collections
import contextlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from compiler_opt.corpus.corpus import Corpus
from compiler_opt.errors import CompileError
from compiler_opt.llvm import cc1, symbols
from compiler_opt.llvm.toolchain import Toolchain
from compiler_opt.problems.base import Problem
from compiler_opt.system import process

_SAMPLED_COMMANDS = 100  # Enough to find a corpus's usual optimisation level.


def check_commands(corpora: Sequence[Corpus], problem: Problem) -> str | None:
    """Refuses a target that cannot be measured. Returns a warning if the level is the wrong one."""
    warning = None
    for corpus in corpora:
        levels: collections.Counter[str] = collections.Counter()
        for module in corpus.units[:: 1 + len(corpus.units) // _SAMPLED_COMMANDS]:
            with contextlib.suppress(CompileError):
                arguments = module.arguments()
                cc1.require_elf(cc1.triple(arguments))
                levels[cc1.optimisation_level(arguments)] += 1
        if levels and (level := levels.most_common(1)[0][0]) not in problem.objective.levels:
            wanted = problem.objective.levels[0]
            warning = (
                f'{corpus.name} was captured at {level}, and {problem.name} is meant for {wanted}: '
                f'extract it with --opt_level={wanted[1:]}'
            )
    return warning


def unmatched_globs(corpus: Corpus, tools: Toolchain) -> list[str]:
    """The globs of `--protect` that match no function. It is empty if llvm-nm is missing."""
    if not (corpus.protect and (lister := tools.companion('llvm-nm'))):
        return []
    with process.scratch() as folder:
        files = process.response_file(Path(folder, 'files'), (m.path('.bc') for m in corpus.units))
        listed = process.run([lister, '--defined-only', '-j', files], 600, keep_output=sys.maxsize)
    names = set(os.fsdecode(listed.output).split('\n'))
    return [glob for glob in corpus.protect if not any(symbols.matches(n, glob) for n in names)]


def profile_notes(corpora: Sequence[Corpus], problem: Problem) -> list[str]:
    for_speed = () if problem.objective.is_linked else corpora
    names = [each.name for each in for_speed if not any(m.has_profile for m in each.modules)]
    if not names:
        return []
    subject = f'{names[0]} has' if len(names) == 1 else f'{", ".join(names)} have'
    return [
        f'{subject} no profile, so how often the code runs is a guess; '
        'extract a build that has -fprofile-use or -fprofile-sample-use.'
    ]
