"""The part of `extract` that chooses a program and captures its link."""

import argparse
import contextlib
import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from compiler_opt.commands import workers
from compiler_opt.corpus import corpus, database, link_archive, targets
from compiler_opt.errors import CompileError, InputError
from compiler_opt.llvm import elf, toolchain
from compiler_opt.reward.link_survey import Survey
from compiler_opt.system import storage, terminal


def chosen(flags: argparse.Namespace, display: terminal.Terminal) -> targets.Link | None:
    build = Path(flags.input).expanduser().resolve()
    build = build if build.is_dir() else build.parent
    if getattr(flags, 'link', None) is not None:
        return targets.given(flags.link, build)
    if getattr(flags, 'target', None) is not None:
        return targets.find(build, flags.target)
    with contextlib.suppress(InputError):
        if len(found := targets.find_all(build)) > 1:
            display.warn(
                f'the build links {len(found)} programs, which are measured as if they were one; '
                f'give --target with one of {", ".join(sorted(found))}'
            )
    return None


@dataclasses.dataclass(frozen=True)
class LinkCapture:
    """A link that is being captured."""

    link: targets.Link
    compiles: dict[database.Compile, str]  # Those whose objects it takes, with each one's digest.
    collects: bool

    def describe(
        self, root: Path, names: Mapping[database.Compile, str], flags: argparse.Namespace
    ) -> None:
        """Completes the corpus of the compiles that were captured, under these names."""
        objects = {self.compiles[c]: name + corpus.PRE_LINK * c.lto for c, name in names.items()}
        output = self.link.output
        link = link_archive.Description(
            output.name, built_bytes(self.link), objects, folder=str(output.resolve().parent)
        )
        corpus.describe(root, list(names.values()), link)
        tools = toolchain.find(flags.clang_path)
        with contextlib.closing(workers.executor(flags, tools, terminal.Terminal())) as executor:
            try:
                link = Survey(corpus.load(root), executor, tools, self.collects).run()
            except CompileError as error:
                raise InputError(
                    f'{link.program} cannot be built with {tools.clang}: {error}; build it with '
                    'that clang, or --exclude the sources that need another compiler'
                ) from None
        corpus.describe(root, list(names.values()), link, getattr(flags, 'protect', ()))


def capture(
    link: targets.Link,
    tools: toolchain.Toolchain,
    compiles: Sequence[database.Compile],
    root: Path,
    display: terminal.Terminal,
) -> LinkCapture:
    for output in (path for each in compiles if each.lto for path in each.outputs):
        if os.path.isfile(output) and b'.gnu.lto_' in Path(output).read_bytes():
            raise InputError(
                f"{output} is for gcc's LTO, which lld lacks; build with clang, or without -flto"
            )
    root.mkdir()
    found = link_archive.capture(tools.linker(), link, root / link_archive.FILE)
    if dropped := ' '.join(found.dropped_flags):
        display.warn(f'the link is without these flags, which lld lacks: {dropped}')
    inputs, linked = link_archive.digests(root / link_archive.FILE), {}
    for each in compiles:
        for path in (p for p in map(Path, each.outputs) if p.name in found.loaded and p.is_file()):
            if (digest := storage.digest_of(path.read_bytes())) in inputs:
                linked[each] = digest
                inputs.remove(digest)  # Other flags may have made the same bytes.
    if not linked:
        raise InputError(
            f'{link.output.name} links no object that the database makes; build it again, '
            'and give the database of that build'
        )
    return LinkCapture(link, linked, found.collects)


def built_bytes(link: targets.Link) -> int | None:
    with contextlib.suppress(OSError, InputError):
        return elf.Elf(link.output.read_bytes()).stored_bytes
    return None
