"""Finds the other programs of a build that link some of the captured objects, and captures them.

A policy changes an object for every program that links it. What pays in one can cost in another:
inlining a function removes it only from a program that has no other call to it.
"""

import dataclasses
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from compiler_opt.corpus import link_archive, link_capture, targets
from compiler_opt.corpus.database import Compile
from compiler_opt.errors import InputError
from compiler_opt.llvm import archives
from compiler_opt.llvm.toolchain import Toolchain
from compiler_opt.system import process, storage

_NM_SECONDS = 600
_STRONG_FUNCTION = re.compile(r'^(.*): (\S+) T ', re.MULTILINE)  # A line of `llvm-nm -A -P`.


def _objects(compiles: Sequence[Compile]) -> list[str]:
    return [path for each in compiles for path in each.outputs[:1] if os.path.isfile(path)]


def _guessed(
    tools: Toolchain,
    link: targets.Link,
    inside: Sequence[Compile],
    outside: Sequence[Compile],
    has_lld: bool,
) -> Iterator[targets.Link]:
    """For a build that does not list its links, as one of Make does not.

    An object outside the link that defines one of the link's functions, such as `main`, belongs to
    another program. That program is taken to be this link with that object first.
    """
    own, others, nm = _objects(inside), _objects(outside), tools.companion('llvm-nm')
    if not (others and nm):
        return
    with process.scratch() as folder, Path(folder, 'symbols').open('w+b') as listing:
        files = process.response_file(Path(folder, 'files'), [*own, *others])
        process.run([nm, '-A', '-P', '--defined-only', files], _NM_SECONDS, stdout=listing)
        listing.seek(0)
        defined = _STRONG_FUNCTION.findall(os.fsdecode(listing.read()))
    ours = set(own)
    names = {name for path, name in defined if path in ours}
    heads = sorted({path for path, name in defined if path not in ours and name in names})
    rest = [path for path in others if path not in heads]
    rest = ['-Wl,--start-lib', *rest, '-Wl,--end-lib'] if has_lld else rest
    tolerant = '-Wl,--allow-multiple-definition,--unresolved-symbols=ignore-all'
    for head in heads:
        words = [link.words[0], head, *link.words[1:], *rest, tolerant]
        words[words.index('-o') + 1] = f'the program of {os.path.basename(head)}'
        yield targets.Link(link.directory, tuple(words))


def capture(
    tools: Toolchain,
    build: Path,
    link: targets.Link,
    captured: Mapping[Compile, str],
    outside: Sequence[Compile],
    excluded: Sequence[Compile],
    root: Path,
    has_lld: bool,
) -> tuple[list[link_archive.Description], list[str]]:
    """Writes an archive into `root` for each program that links a captured object.

    `captured` has the digest of each such object. A program with an excluded object of its own is
    left out. `has_lld` says that our lld links the program, and not its own linker.
    Returns the programs' descriptions, and warnings.
    """
    try:
        listed = [each for each in targets.find_all(build).values() if each.output != link.output]
    except InputError:
        listed = []
    unwanted = {storage.digest_of(Path(path).read_bytes()) for path in _objects(excluded)}
    unwanted -= _inputs(root / link_archive.FILE)
    found, failed = list[link_archive.Description](), []
    for each in listed or _guessed(tools, link, list(captured), outside, has_lld):
        path = root / link_archive.OTHER_FILE.format(len(found) + 1)
        try:
            description = link_capture.capture(
                tools, each, path, None if has_lld else False
            ).description
        except InputError:
            failed.append(each.output.name)
        else:
            if (inputs := _inputs(path)).intersection(captured.values()) and not unwanted & inputs:
                found.append(dataclasses.replace(description, file=path.name))
                continue
        storage.remove(path)
    warning = (
        f'{", ".join(failed)} cannot be linked, so a policy is not kept from making those larger; '
        'build the whole project, and extract again'
    )
    return found, [warning] * bool(failed)


def _inputs(archive: Path) -> set[str]:
    files = link_archive.files(archive)
    return {storage.digest_of(each) for _, content in files for each in archives.objects(content)}
