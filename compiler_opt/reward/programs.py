"""Whole programs: a corpus's modules, linked as the user's build links them."""

import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path

from compiler_opt.corpus import link_archive
from compiler_opt.corpus.corpus import Corpus, Module
from compiler_opt.execution import routes
from compiler_opt.llvm import sizes
from compiler_opt.llvm.toolchain import Toolchain
from compiler_opt.policy.advisor import Advisor
from compiler_opt.policy.network import Decider
from compiler_opt.problems.base import Problem
from compiler_opt.system import process


@dataclasses.dataclass(frozen=True)
class Linked:
    """A program, and what LTO did on the way to it."""

    program: bytes
    lto_objects: list[bytes] = dataclasses.field(default_factory=list)
    advisor: Advisor | None = None  # With the decisions of the link.


class Linker:
    """Links one corpus again and again: by its own link if it has one, or else by the stand-in."""

    def __init__(self, tools: Toolchain, corpus: Corpus) -> None:
        self._tools, self._corpus = tools, corpus

    @functools.cached_property
    def replay(self) -> link_archive.Replay:
        assert self._corpus.link is not None
        return link_archive.Replay(Path(self._corpus.root, link_archive.FILE), self._corpus.link)

    def link(
        self,
        objects: Mapping[Module, Path],
        problem: Problem,
        decider: Decider | None,
        with_default: bool = False,
    ) -> Linked:
        """A module with no object here keeps the user's own. Raises CompileError if lld fails."""
        tools, link = self._tools, self._corpus.link
        if link is None:
            return Linked(sizes.stand_in(tools.linker(), list(objects.values())))
        decider = decider if link.is_lto else None
        self.replay.place({module.name: path for module, path in objects.items()})
        with (
            process.scratch() as folder,
            routes.connect(tools.clang, problem, decider, folder, with_default) as connection,
        ):
            flags = connection.flags.for_linker(full_lto=bool(link.merged))
            flags.append('--emit-relocs')  # For `llvm.image`. It changes no loaded byte.
            output = self.replay.run(tools.linker(), flags, connection.readers)
        return Linked(*output, connection.advisor)
