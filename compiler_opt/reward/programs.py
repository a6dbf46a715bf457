"""Whole programs: a corpus's modules, linked as the user's build links them."""

import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path

from compiler_opt.corpus import link_archive
from compiler_opt.corpus.corpus import Corpus, Module
from compiler_opt.errors import CompileError
from compiler_opt.execution import routes
from compiler_opt.llvm import memory, sizes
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
    advisor: Advisor | None = None  # It holds the decisions of the link.
    regions: list[memory.Region] | None = None  # None unless a linker script lays out firmware.
    misfit: str | None = None  # Why the program does not fit its memory, if it does not.


class Linker:
    """Links one corpus again and again: by its own link if it has one, or else by the stand-in."""

    def __init__(
        self, tools: Toolchain, corpus: Corpus, problem: Problem, with_default: bool = False
    ) -> None:
        self._tools, self._corpus = tools, corpus
        self._problem, self._with_default = problem, with_default

    @functools.cached_property
    def replay(self) -> link_archive.Replay:
        assert self._corpus.link is not None
        return link_archive.Replay(Path(self._corpus.root, link_archive.FILE), self._corpus.link)

    @functools.cached_property
    def is_firmware(self) -> bool:
        return self.replay.has_layout and not self._corpus.is_hosted

    def link(self, objects: Mapping[Module, Path], decider: Decider | None = None) -> Linked:
        """A module with no object here keeps the user's own. Raises CompileError if lld fails."""
        if (link := self._corpus.link) is None:
            return Linked(sizes.stand_in(self._tools.linker(), list(objects.values())))
        self.replay.place({module.name: path for module, path in objects.items()})
        # `llvm.image` needs the relocations. They change no loaded byte.
        output, advisor = self._run(decider, ['--emit-relocs'], with_room=link.needs_room)
        over = [f'{r.name} overflows by {r.overflow:,} bytes' for r in output.regions if r.overflow]
        misfit = ' and '.join(over) or None
        if link.needs_room and not misfit:  # An ASSERT of the script may still fail.
            try:
                self.again(decider)
            except CompileError as error:
                misfit = str(error)
        regions = output.regions if self.is_firmware else None
        return Linked(output.program, output.lto_objects, advisor, regions, misfit)

    def again(self, decider: Decider | None) -> bytes:
        """Links the last objects exactly as the user's build would, with nothing added."""
        return self._run(decider, [], measures=False)[0].program

    def _run(
        self, decider: Decider | None, flags: list[str], **how: bool
    ) -> tuple[link_archive.Output, Advisor | None]:
        tools, link = self._tools, self._corpus.link
        assert link is not None
        decider = decider if link.is_lto else None
        with (
            process.scratch() as folder,
            routes.connect(tools.clang, self._problem, decider, folder, self._with_default) as way,
        ):
            flags = [*way.flags.for_linker(full_lto=bool(link.merged)), *flags]
            output = self.replay.run(tools.linker(), flags, way.readers, **how)
        return output, way.advisor
