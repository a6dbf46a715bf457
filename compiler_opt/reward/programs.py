"""Whole programs: a corpus's modules, linked as the user's build links them."""

import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path

from compiler_opt.corpus import link_archive
from compiler_opt.corpus.corpus import Corpus
from compiler_opt.errors import CompileError
from compiler_opt.execution import routes
from compiler_opt.llvm import linker_command, memory, sizes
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
    regions: list[memory.Region] | None = None  # None unless a linker script lays out firmware.
    misfit: str | None = None  # Why the program does not fit its memory, if it does not.


@dataclasses.dataclass(frozen=True)
class LinkOutline:
    """What a worker must know of a corpus to link it. `key` identifies it."""

    key: str
    link: link_archive.Description | None = dataclasses.field(compare=False)
    is_hosted: bool


class Linker:
    """Links one corpus again and again: by its own link if it has one, or else by the stand-in."""

    def __init__(
        self,
        tools: Toolchain,
        archive: Path,
        outline: LinkOutline,
        problem: Problem,
        with_default: bool = False,
    ) -> None:
        self.tools, self._archive, self.outline = tools, archive, outline
        self.problem, self._with_default = problem, with_default

    @classmethod
    def of(
        cls, tools: Toolchain, corpus: Corpus, problem: Problem, with_default: bool = False
    ) -> 'Linker':
        outline = LinkOutline(f'{corpus.root} {corpus.link_digest}', corpus.link, corpus.is_hosted)
        archive = Path(corpus.root, corpus.link.file if corpus.link else link_archive.FILE)
        return cls(tools, archive, outline, problem, with_default)

    @functools.cached_property
    def replay(self) -> link_archive.Replay:
        assert self.outline.link is not None
        return link_archive.Replay(self._archive, self.outline.link)

    @property
    def redefinitions(self) -> linker_command.Redefinitions:
        return self.replay.redefinitions if self.outline.link else linker_command.Redefinitions()

    @property
    def advice(self) -> list[str]:
        """A line for the user, if one more flag would make the link smaller."""
        if not self.outline.link or self.outline.link.own or self.replay.merges_strings:
            return []
        return [
            f"The link of {self.outline.link.program} lacks lld's -O2, with which strings would "
            "share their tails; add -Wl,-O2 to the link's flags, and extract again."
        ]

    @property
    def is_firmware(self) -> bool:
        return self.replay.has_layout and not self.outline.is_hosted

    def link(
        self, objects: Mapping[str, Path | bytes], decider: Decider | None = None
    ) -> tuple[Linked, Advisor | None]:
        """Returns the program and the link's decisions. Raises CompileError if it fails.

        `objects` are by their modules' names. A module with none keeps the user's own.
        """
        contents = {
            n: each if isinstance(each, bytes) else each.read_bytes() for n, each in objects.items()
        }
        if (link := self.outline.link) is None:
            return Linked(sizes.stand_in(self.tools.linker(), list(contents.values()))), None
        self.replay.place(contents)
        self._decider = decider if link.is_lto else None
        # `llvm.image` needs the relocations. They may reorder sections, but change no size.
        output, advisor = self._run(['--emit-relocs'], with_room=link.needs_room)
        over = [f'{r.name} overflows by {r.overflow:,} bytes' for r in output.regions if r.overflow]
        misfit = ' and '.join(over) or None
        if link.needs_room and not misfit:  # An ASSERT of the script may still fail.
            try:
                self.again()
            except CompileError as error:
                misfit = str(error)
        regions = output.regions if self.is_firmware else None
        return Linked(output.program, output.lto_objects, regions, misfit), advisor

    def again(self) -> bytes:
        """Repeats the last link exactly as the user's build would, with nothing added."""
        return self._run([], measures=False)[0].program

    def _run(self, more: list[str], **how: bool) -> tuple[link_archive.Output, Advisor | None]:
        tools, link, decider = self.tools, self.outline.link, self._decider
        assert link is not None
        with (
            process.scratch() as folder,
            routes.connect(tools.clang, self.problem, decider, folder, self._with_default) as way,
        ):
            for_lto = way.flags.for_linker(full_lto=bool(link.merged))
            output = self.replay.run(tools, more, for_lto, way.readers, **how)
        return output, way.advisor
