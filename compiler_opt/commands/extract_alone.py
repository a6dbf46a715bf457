"""The part of `extract` that captures an LTO program from its link alone."""

import argparse
import contextlib
import dataclasses
import os
import re
from pathlib import Path

from compiler_opt.commands import extract_link, workers
from compiler_opt.corpus import corpus, link_archive, link_capture, reproducer, targets
from compiler_opt.deploy import bundle_texts
from compiler_opt.errors import CompileError, InputError
from compiler_opt.llvm import archives, bitcode, cc1, elf, linker_command, toolchain
from compiler_opt.problems import PROBLEMS
from compiler_opt.reward import programs
from compiler_opt.reward.link_survey import Survey
from compiler_opt.system import process, terminal


def _target(archive: Path, tools: toolchain.Toolchain, has_fat_objects: bool) -> str:
    """The triple of the link's bitcode, all of which this lld must be able to read."""
    said = os.fsdecode(process.run([tools.linker(), '--version'], 60).output)
    ours, triple = found[1] if (found := re.search(r'LLD (\d[\d.]*)', said)) else '', ''
    for name, content in link_archive.files(archive):
        for each in archives.objects(content):
            if has_fat_objects and each.startswith(elf.MAGIC):
                file = elf.Elf(each)
                each = b''.join(file.content(s) for s in file.sections if s.name == '.llvm.lto')
            if not each.startswith(bitcode.MAGIC):
                continue
            theirs, triple = bitcode.llvm_version(each), triple or bitcode.triple(each)
            if ours and theirs and (major := int(theirs.split('.')[0])) > int(ours.split('.')[0]):
                raise InputError(
                    f'{os.path.basename(name)} is bitcode of LLVM {theirs}, which lld {ours} '
                    f'cannot read; install LLVM {major}, and give --clang_path clang-{major}'
                )
    if not triple:
        raise InputError(
            "the link has no LLVM bitcode; build with clang's -flto, or with Cargo and a bundle's "
            'cargo-config.toml, or give --input with the compile_commands.json of the build'
        )
    cc1.require_elf(triple)
    return triple


def _native_share(linked: programs.Linked) -> str:
    made = {
        each.name
        for content in linked.lto_objects
        for each in elf.Elf(content).symbols()
        if each.section
    }
    functions = [each for each in elf.Elf(linked.program).symbols() if each.is_function]
    sizes = {each.value: each.size for each in functions if each.section}
    ours = {each.value for each in functions if each.name in made}
    native, total = sum(n for at, n in sizes.items() if at not in ours), sum(sizes.values())
    return (
        f'Of its {total:,} bytes of functions, {native:,} ({native / max(total, 1):.0%}) are '
        'native code, which no policy can change.'
    )


def _sizes_by_cargo(flags: argparse.Namespace, linked: programs.Linked) -> list[int]:
    """The sizes of Cargo's own builds. A bundle's wrapper leaves two beside the archive."""
    paths = [Path(each).expanduser() for each in flags.cargo_file]
    if flags.link_archive:
        archive = Path(flags.link_archive).expanduser()
        beside = (archive.with_name(archive.name + each) for each in bundle_texts.CARGO_SUFFIXES)
        paths += [p for p in beside if p.is_file() and p.stat().st_mtime >= archive.stat().st_mtime]
    sizes = {path: extract_link.built_bytes(path, linked.regions) for path in paths}
    if unread := [path for path, size in sizes.items() if not size]:
        raise InputError(f'{unread[0]} is not an ELF program; give a file that Cargo has built')
    return [size for size in sizes.values() if size]


def capture(flags: argparse.Namespace, tools: toolchain.Toolchain, root: Path) -> list[str]:
    """Makes `root` a corpus that has no sources. Returns lines for the user."""
    root.mkdir()
    archive, given, display = root / link_archive.FILE, None, terminal.Terminal()
    if flags.link_archive:
        link, words = reproducer.adopt(Path(flags.link_archive).expanduser(), archive)
    else:
        found = link_capture.capture(tools, given := targets.given(flags.link, Path.cwd()), archive)
        link, words = found.description, found.words
        for warning in found.warnings:
            display.warn(warning)
    triple = _target(archive, tools, '--fat-lto-objects' in words)
    unsurveyed = corpus.Corpus(root.name, str(root), (), link)
    try:
        with contextlib.closing(workers.executor(flags, tools, display)) as executor:
            link = Survey(unsurveyed, executor, tools, linker_command.collects(words)).alone(triple)
        corpus.describe(root, [], link)
        own = programs.Linker.of(tools, corpus.load(root), PROBLEMS['size']).link({})[0]
    except CompileError as error:
        raise InputError(
            f'{link.program} cannot be captured, as {error}; build it with {tools.linker()} first'
        ) from None
    built = extract_link.built_bytes(given.output, own.regions) if given else None
    link = dataclasses.replace(link, built_bytes=built, too_large=link.needs_room)
    if sizes := _sizes_by_cargo(flags, own):
        link = dataclasses.replace(link, built_bytes=min(sizes), built_by=link_archive.CARGO)
    corpus.describe(root, [], link, flags.protect)
    kind = 'ThinLTO' if link.back_ends else 'full LTO'
    return [
        f'Captured the link of {link.program} in {flags.output_dir}, with {kind}.',
        _native_share(own),
        *(f"Savings count from Cargo's own {size:,} bytes." for size in sorted(sizes)[:1]),
        *[f'As it is built today it does not fit: {own.misfit}.'] * bool(own.misfit),
    ]
