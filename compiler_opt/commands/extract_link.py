"""The part of `extract` that chooses a program and captures its link."""

import argparse
import concurrent.futures
import contextlib
import dataclasses
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from compiler_opt.commands import extract_sources, workers
from compiler_opt.corpus import clang_kit, corpus, link_archive, link_capture, own_kit, targets
from compiler_opt.corpus.database import Compile
from compiler_opt.errors import CompileError, InputError
from compiler_opt.execution import local
from compiler_opt.llvm import archives, cc1, elf, linker_command, memory, sizes, toolchain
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
        sources: Mapping[str, extract_sources.Source],
        others: Sequence[link_archive.Description],
        flags: argparse.Namespace,
    ) -> list[str]:
        """Completes the corpus of the compiles that were captured. Returns lines for the user."""
        names = list(sources)
        objects = {self.compiles[c]: n + corpus.PRE_LINK * c.lto for n, (c, _) in sources.items()}
        link = dataclasses.replace(self.capture.description, objects=objects)
        corpus.describe(root, names, link, flags.protect)
        if link.own:
            corpus.describe(root, names, link := self._reviewed(root, sources, flags))
        tools, loaded = toolchain.find(flags.clang_path), corpus.load(root)
        try:
            with contextlib.closing(
                workers.executor(flags, tools, terminal.Terminal())
            ) as executor:
                link = Survey(
                    loaded, executor, tools, linker_command.collects(self.capture.words)
                ).run()
            linker = programs.Linker.of(tools, loaded, PROBLEMS['size'])
            own = linker.link({})[0] if linker.is_firmware or link.own else None
        except CompileError as error:
            raise InputError(
                f'with the objects of {tools.clang}, {link.program} does not link: {error}; '
                '--exclude the sources that need another compiler'
            ) from None
        built = built_bytes(self.link.output, own.regions if own else None)
        if own and link.own:  # There is no file if the image overflows.
            built = sizes.Program.read(own.program, own.regions).stored
        link = dataclasses.replace(link, built_bytes=built, others=tuple(others))
        corpus.describe(root, names, link, flags.protect)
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

    def _reviewed(
        self, root: Path, sources: Mapping[str, extract_sources.Source], flags: argparse.Namespace
    ) -> link_archive.Description:
        """The link, which now says what stays with its own compiler and what LTO merges."""
        loaded, tools = corpus.load(root), toolchain.find(flags.clang_path)
        link = loaded.link
        assert link and link.own
        # A build could not find the objects of a response file, to merge them.
        with_lto = (flags.lto or bool(link.own.plugin)) and self.link.is_spelt_out
        if with_lto:
            lto_flags = extract_sources.lto_flags(each.arguments() for each in loaded.modules)
            link = dataclasses.replace(link, own=dataclasses.replace(link.own, lto_flags=lto_flags))
        elif flags.lto:
            raise InputError(
                "--lto needs a link by the compiler's driver, with no response file; leave it out"
            )
        level, timeout = flags.opt_level and f'-{flags.opt_level}', flags.compilation_timeout
        review = extract_sources.Review(
            dataclasses.replace(loaded, link=link), sources, tools, level, timeout, with_lto
        )
        pool = concurrent.futures.ThreadPoolExecutor(flags.num_workers or local.usable_cores())
        try:
            own, merged = review.run(pool.map)
        finally:
            pool.shutdown(cancel_futures=True)
        objects = {key: n + corpus.PRE_LINK * (n in merged) for key, n in link.objects.items()}
        return dataclasses.replace(link, own=own, objects=objects)

    def write_kit(
        self,
        root: Path,
        sources: Mapping[str, extract_sources.Source],
        kept: Sequence[Compile],
        flags: argparse.Namespace,
    ) -> None:
        """Writes the scripts that stand in for the build's compiler. `kept` were not captured."""
        loaded, tools = corpus.load(root), toolchain.find(flags.clang_path)
        compiles, folder = (
            {name: each.compile for name, each in sources.items()},
            root / clang_kit.FOLDER,
        )
        dropped = sorted(
            {flag for each in sources.values() for flag in each.captured.dropped_flags}
        )
        level, cmake = (
            flags.opt_level and f'-{flags.opt_level}',
            targets.cmake_toolchain(build_folder(flags)),
        )
        assert loaded.link is not None
        if not loaded.own:
            clang_kit.write(folder, tools, list(compiles.values()), kept, dropped, level, cmake)
            return
        replay, words = link_archive.Replay(root / loaded.link.file, loaded.link), self.link.words
        named = (Path(self.link.directory, w) for w in words if w.endswith(own_kit.INPUT_SUFFIXES))
        inputs = {replay.root / os.path.realpath(each.parent)[1:] / each.name for each in named}
        merged = {each.source_name for each in loaded.lto_modules if each.pre_link}
        visible = replay.visible_without(inputs) if merged else set()
        own_kit.Kit(tools, loaded.link, compiles, merged, visible, dropped, level, cmake).write(
            folder
        )


def built_bytes(path: Path, regions: Sequence[memory.Region] | None) -> int | None:
    with contextlib.suppress(OSError, InputError):
        file = elf.Elf(path.read_bytes())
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


def _refuse_gccs_lto(compiles: Sequence[Compile]) -> None:
    for name, content in (pair for each in compiles if each.lto for pair in _objects(each)):
        if b'__gnu_lto_slim' in content:
            raise InputError(
                f"{name} is for gcc's LTO, which lld lacks; add -ffat-lto-objects, or remove -flto"
            )


def capture(
    link: targets.Link, tools: toolchain.Toolchain, compiles: Sequence[Compile], root: Path
) -> CapturedLink:
    root.mkdir(exist_ok=True)
    triples = (
        re.findall(r'(?:^| )--?target[= ](\S+)', ' '.join(each.arguments)) for each in compiles
    )
    is_hosted = all(cc1.is_hosted(each[-1]) for each in triples if each)
    try:
        found = link_capture.capture(tools, link, root / link_archive.FILE, is_hosted)
    except InputError:
        _refuse_gccs_lto(compiles if is_hosted else ())
        raise
    is_own = bool(found.description.own)
    _refuse_gccs_lto(() if is_own else compiles)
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
                # With the user's own link, `extract_sources` says which sources LTO takes.
                plain = dataclasses.replace(each, lto=False)
                linked[plain if is_own else _as_linked(each, content, found.words)] = digest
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
