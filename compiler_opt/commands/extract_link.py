"""The part of `extract` that chooses a program and captures its link."""

import argparse
import contextlib
import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from compiler_opt.commands import workers
from compiler_opt.corpus import corpus, link_archive, link_capture, targets
from compiler_opt.corpus.database import Compile
from compiler_opt.errors import CompileError, InputError
from compiler_opt.llvm import archives, elf, linker_command, memory, toolchain
from compiler_opt.problems import PROBLEMS
from compiler_opt.reward import programs
from compiler_opt.reward.link_survey import Survey
from compiler_opt.system import storage, terminal


def build_folder(flags: argparse.Namespace) -> Path:
    build = Path(flags.input).expanduser().resolve()
    return build if build.is_dir() else build.parent


def chosen(flags: argparse.Namespace, display: terminal.Terminal) -> targets.Link | None:
    """The link that the flags name, or else the build's only one."""
    if flags.link is not None:
        return targets.given(flags.link, build_folder(flags))
    if flags.target is not None:
        return targets.find(build_folder(flags), flags.target)
    found: dict[str, targets.Link] = {}
    with contextlib.suppress(InputError):
        found = {} if flags.stand_in else targets.find_all(build_folder(flags))
    if len(found) > 1:
        display.warn(
            f'the build links {len(found)} programs, which are measured as if they were one; '
            f'give --target with one of {", ".join(sorted(found))}'
        )
    return next(iter(found.values())) if len(found) == 1 else None


@dataclasses.dataclass(frozen=True)
class CapturedLink:
    """A link whose archive is written, and whose sources are still to be captured."""

    link: targets.Link
    capture: link_capture.Capture
    compiles: dict[Compile, str]  # The compiles whose objects it takes, with each object's digest.
    merged: list[Compile]  # These reach it only inside another object, such as one of `ld -r`.

    def describe(
        self,
        root: Path,
        names: Mapping[Compile, str],
        others: Sequence[link_archive.Description],
        flags: argparse.Namespace,
    ) -> list[str]:
        """Completes the corpus of the compiles that were captured. Returns lines for the user."""
        objects = {self.compiles[c]: name + corpus.PRE_LINK * c.lto for c, name in names.items()}
        link = dataclasses.replace(self.capture.description, objects=objects)
        corpus.describe(root, list(names.values()), link)
        tools, loaded = toolchain.find(flags.clang_path), corpus.load(root)
        try:
            with contextlib.closing(
                workers.executor(flags, tools, terminal.Terminal())
            ) as executor:
                link = Survey(
                    loaded, executor, tools, linker_command.collects(self.capture.words)
                ).run()
            linker = programs.Linker.of(tools, loaded, PROBLEMS['size'])
            own = linker.link({})[0] if linker.is_firmware else None
        except CompileError as error:
            raise InputError(
                f'with the objects of {tools.clang}, {link.program} does not link: {error}; '
                '--exclude the sources that need another compiler'
            ) from None
        link = dataclasses.replace(
            link,
            built_bytes=built_bytes(self.link, own.regions if own else None),
            others=tuple(others),
        )
        corpus.describe(root, list(names.values()), link, flags.protect)
        lines = [f'It holds the link of {link.program}, which is what is measured.']
        if sharing := ', '.join(each.program for each in others):
            lines.append(
                f'These programs share its objects, and may not grow: {sharing}. Each is linked '
                'again for each result, so --exclude the sources of any that may grow.'
            )
        if link.built_by and link.built_bytes:
            lines.append(f'The file that {link.built_by} built has {link.built_bytes:,} bytes.')
        if own and own.misfit and link.too_large:
            lines.append(f'As it is built today it does not fit: {own.misfit}.')
        return lines


def built_bytes(link: targets.Link, regions: Sequence[memory.Region] | None) -> int | None:
    with contextlib.suppress(OSError, InputError):
        file = elf.Elf(link.output.read_bytes())
        return (file.stored_bytes if regions is None else memory.flash_bytes(file, regions)) or None
    return None


def _objects(compile_: Compile) -> Iterator[tuple[str, bytes]]:
    return ((p.name, p.read_bytes()) for p in map(Path, compile_.outputs) if p.is_file())


def _as_linked(compile_: Compile, content: bytes, words: Sequence[str]) -> Compile:
    """A fat LTO object has native code too, which lld takes unless it is told otherwise."""
    if not (compile_.lto and content.startswith(elf.MAGIC)) or '--fat-lto-objects' in words:
        return compile_
    flags = compile_.lto_flags if b'.llvm.lto' in content else ()
    return dataclasses.replace(compile_, arguments=(*compile_.arguments, *flags), lto=False)


def _globals(content: bytes) -> set[str]:
    symbols = elf.Elf(content).symbols() if content.startswith(elf.MAGIC) else []
    return {each.name for each in symbols if each.section and not each.is_local}


def _merged(others: Sequence[Compile], inputs: Sequence[bytes]) -> list[Compile]:
    """The compiles whose source, and one of whose symbols, another object of the link has."""
    sources: dict[str, set[str]] = {}
    for content in inputs:
        for symbol in elf.Elf(content).symbols():
            if symbol.is_file:
                sources.setdefault(os.path.basename(symbol.name), set()).update(_globals(content))
    return [
        each
        for each in others
        if (known := sources.get(os.path.basename(each.source)))
        and any((own := _globals(content)) and own <= known for _, content in _objects(each))
    ]


def capture(
    link: targets.Link, tools: toolchain.Toolchain, compiles: Sequence[Compile], root: Path
) -> CapturedLink:
    for name, content in (pair for each in compiles if each.lto for pair in _objects(each)):
        if b'__gnu_lto_slim' in content:
            raise InputError(
                f"{name} is for gcc's LTO, which lld lacks; add -ffat-lto-objects, or remove -flto"
            )
    root.mkdir(exist_ok=True)
    found = link_capture.capture(tools.linker(), link, root / link_archive.FILE)
    own = {storage.digest_of(content) for each in compiles for _, content in _objects(each)}
    inputs, foreign = set[str](), []
    for name, content in link_archive.files(root / link_archive.FILE):
        inputs.update(map(storage.digest_of, archives.objects(content)))
        is_object = content.startswith(elf.MAGIC) and os.path.basename(name) in found.loaded
        foreign += [content] * (is_object and storage.digest_of(content) not in own)
    linked, others = {}, []
    for each in compiles:
        for name, content in _objects(each):
            if name in found.loaded and (digest := storage.digest_of(content)) in inputs:
                linked[_as_linked(each, content, found.words)] = digest
                inputs.remove(digest)  # Other flags may have made the same bytes.
                break
        else:
            others.append(each)
    if not linked:
        raise InputError(
            f'{link.output.name} links no object that the database makes; give the database of '
            'the build that made its objects'
        )
    return CapturedLink(link, found, linked, _merged(others, foreign))
