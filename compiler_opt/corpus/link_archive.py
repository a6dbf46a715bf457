"""A program's link, as the archive that `ld.lld --reproduce` makes of all its inputs.

The build's objects are known by their content, alone or inside a static library.
"""

import dataclasses
import io
import itertools
import os
import re
import tarfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from compiler_opt.corpus.targets import Link
from compiler_opt.errors import CompileError, InputError
from compiler_opt.llvm import driver, elf
from compiler_opt.system import process, storage

FILE, PROGRAM = 'link.tar', '.program'
MAX_BYTES = 16 * 1024 * storage.MEGABYTE
_ELF = b'\x7fELF'
_RESPONSE = 'response.txt'
_SECONDS = 3600
_ARCHIVE, _HEADER = b'!<arch>\n', 60
_IS_LINKER = re.compile(r'(.*-)?ld(\.\w+)?(-\d+)?')
# Options that write a file or load a plugin. Each has a value, joined or not.
_LEFT_OUT = re.compile(
    r'--?(o|output|Map|dependency-file|out-implib|why-extract|print-archive-stats|reproduce'
    r'|plugin|load-pass-plugin|thinlto-cache-dir|lto-obj-path)(=.*)?'
)
# gcc's way into its own LTO, more that write files, and those that hide the program's symbols.
_FLAGS_LEFT_OUT = re.compile(
    r'--?plugin-opt=(/|-fresolution|-pass-through|cache-dir|obj-path|dwo_dir|save-temps).*'
    r'|--?(save-temps.*|strip-all|discard-all)|-[sx]'
)


@dataclasses.dataclass(frozen=True)
class Description:
    """What `corpus_description.json` says of its link."""

    program: str
    built_bytes: int | None  # The linked bytes of the file that the build made.
    objects: Mapping[str, str]  # For the digest of each object that is replaced: its module.
    # The next three hold names of modules.
    dead: tuple[str, ...] = ()  # The link keeps nothing of them.
    back_ends: tuple[str, ...] = ()  # ThinLTO's modules after importing.
    merged: tuple[str, ...] = ()  # Full LTO's one merged module.
    folder: str = ''  # Where the build put the program, which `$ORIGIN` stands for.

    @property
    def is_lto(self) -> bool:
        return bool(self.back_ends or self.merged)


def _linker_arguments(link: Link) -> list[str]:
    words = list(link.words[1:])
    if not _IS_LINKER.fullmatch(os.path.basename(link.words[0])):
        asked = [link.words[0], '-###', *words]
        outcome = process.run(asked, 60, cwd=link.directory, keep_output=driver.MAX_RESPONSE_BYTES)
        jobs = re.findall(r'^ (\S.*)$', os.fsdecode(outcome.output), re.MULTILINE)
        if outcome.status or not jobs:
            raise CompileError(outcome.problem())
        words = [word.replace('\\$', '$') for word in driver.split(jobs[-1])[1:]]
    words = driver.expand_response_files(words, link.directory)
    kept, remaining = [], itertools.filterfalse(_FLAGS_LEFT_OUT.fullmatch, words)
    for word in remaining:
        if not (found := _LEFT_OUT.fullmatch(word)):
            kept.append(word)
        elif not found[2]:
            next(remaining, None)
    return kept


class Capture(NamedTuple):
    """What the first link with lld showed."""

    dropped_flags: list[str]  # Those that lld lacks.
    loaded: set[str]  # The base names of its objects, and of the members that it pulled in.
    collects: bool  # It has `--gc-sections`.


def capture(linker: str, link: Link, path: Path) -> Capture:
    """Links once with lld, writing nothing into the build."""
    dropped: list[str] = []
    try:
        words = _linker_arguments(link)
        with process.scratch() as folder, Path(folder, 'trace').open('wb') as trace:
            while True:
                listing = process.response_file(Path(folder, 'words'), words)
                own = [f'--reproduce={path}', '-o', os.path.join(folder, link.output.name)]
                command = [linker, listing, '--trace', *own]
                outcome = process.run(command, _SECONDS, cwd=link.directory, stdout=trace)
                unknown = re.findall(r"unknown argument '(.*?)'", os.fsdecode(outcome.output))
                if not set(unknown) & set(words):
                    break
                words, dropped = [word for word in words if word not in unknown], dropped + unknown
            lines = os.fsdecode(Path(trace.name).read_bytes()).splitlines()
        if outcome.status:
            raise CompileError(outcome.problem())
    except CompileError as error:
        raise InputError(f'lld cannot link {link.output.name} ({error}); build it first') from None
    _restore_run_paths(path, words)
    loaded = {os.path.basename(re.sub(r'.*?\.a\((.*)\)$', r'\1', line)) for line in lines}
    collecting = [word for word in words if re.fullmatch('--?(no-)?gc-sections', word)]
    return Capture(dropped, loaded, bool(collecting) and 'no-' not in collecting[-1])


def _restore_run_paths(path: Path, words: Sequence[str]) -> None:
    """lld rewrites `-rpath` as if it named an input, so a corrected command line is appended."""
    given = [
        found[1] or following
        for word, following in itertools.pairwise([*words, ''])
        if (found := re.fullmatch('--?rpath(?:=(.*))?|-R', word))
    ]
    if not given:
        return
    with tarfile.open(path, 'r:') as archive:
        member = next(each for each in archive if each.name.partition('/')[2] == _RESPONSE)
        text = os.fsdecode((archive.extractfile(member) or io.BytesIO()).read())
    kept = re.sub(r'(?m)^(--?rpath|-R)[ =].*\n', '', text)
    content = os.fsencode(kept + process.quoted(f'-rpath={each}' for each in given))
    member.size = len(content)
    with tarfile.open(path, 'a') as archive:
        archive.addfile(member, io.BytesIO(content))


def _files(path: Path) -> Iterator[tuple[str, bytes]]:
    """Each one's path below the archive's one folder, and its content."""
    try:
        with tarfile.open(path, 'r:') as archive:
            if path.stat().st_size > MAX_BYTES:
                raise tarfile.TarError(f'it is over the limit of {MAX_BYTES >> 30} GB')
            for member in archive:
                name = member.name.partition('/')[2]
                if (
                    not member.isfile()
                    or member.issparse()
                    or name.startswith('/')
                    or '..' in name.split('/')
                ):
                    raise tarfile.TarError(f'it holds {member.name}')
                if file := archive.extractfile(member):
                    yield name, file.read()
    except (tarfile.TarError, FileNotFoundError) as error:
        raise InputError(
            f'{path} is not a whole link ({error}); extract the corpus again'
        ) from None


def _members(content: bytes) -> Iterator[tuple[bytes, bytes]]:
    """A static library's headers and members, without its index, which lld does not read."""
    at = len(_ARCHIVE)
    while (header := content[at : at + _HEADER])[48:58].strip().isdigit():
        size = int(header[48:58])
        if header[:16].strip() not in (b'/', b'/SYM64/'):
            yield header, content[at + _HEADER : at + _HEADER + size]
        at += _HEADER + size + size % 2


def _digests(content: bytes) -> set[str]:
    parts = [m for _, m in _members(content)] if content.startswith(_ARCHIVE) else [content]
    return set(map(storage.digest_of, parts))


def digests(path: Path) -> set[str]:
    """The digests of every input, and of every member of a static library."""
    return {digest for _, content in _files(path) for digest in _digests(content)}


def library_path(path: Path, link: Description, program: bytes, scratch: Path) -> list[str]:
    """The folders in which the program finds its own shared libraries, when it is run elsewhere.

    The libraries of a folder that is gone are taken from the archive, and put into `scratch`.
    """
    if not program.startswith(_ELF):
        return []
    entries = ':'.join(elf.Elf(program).dynamic_strings(elf.DT_RUNPATH, elf.DT_RPATH)).split(':')
    found, gone = [], set()
    for entry in filter(None, entries):
        folder = re.sub(r'\$ORIGIN|\$\{ORIGIN\}', lambda _: link.folder, entry)
        # A corpus of release a5d5e30 has lost the first slash.
        folder = os.path.normpath(os.path.join('/', folder))
        if not os.path.isdir(folder):
            gone.add(folder)
        elif folder != os.path.normpath(entry):
            found.append(folder)
    for name, content in _files(path) if gone else ():
        if os.path.dirname(f'/{name}') in gone and content.startswith(_ELF):
            for each in elf.Elf(content).dynamic_strings(elf.DT_SONAME) or [name]:
                (scratch / os.path.basename(each)).write_bytes(content)
    return found + [str(scratch)] * bool(gone)


class Output(NamedTuple):
    """What a link made."""

    program: bytes
    lto_objects: list[bytes]


def _replaced(content: bytes, objects: Mapping[str, Path]) -> bytes:
    """An object or a static library, with these files in place of the objects of these digests."""
    if content.startswith(_ARCHIVE):
        parts = ((header, _replaced(member, objects)) for header, member in _members(content))
        return _ARCHIVE + b''.join(
            b'%s%-10d`\n%s%s' % (header[:48], len(member), member, b'\n' * (len(member) % 2))
            for header, member in parts
        )
    other = objects.get(storage.digest_of(content))
    return other.read_bytes() if other else content


class Replay:
    """A captured link, unpacked once. Each run rewrites only the inputs that hold our modules."""

    def __init__(self, path: Path, link: Description) -> None:
        self._link, self._scratch = link, process.LastingScratch()
        self.folder = self._scratch.path / 'link'
        self._originals: dict[Path, Path] = {}  # For each input that changes: the user's version.
        for name, content in _files(path):
            (target := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(content)
            if not link.objects.keys().isdisjoint(_digests(content)):
                self._originals[target] = self._scratch.path / str(len(self._originals))
                self._originals[target].write_bytes(content)

    def place(self, objects: Mapping[str, Path]) -> None:
        """Takes objects by their modules' names. Any other module keeps the user's own object."""
        ours = {key: objects[name] for key, name in self._link.objects.items() if name in objects}
        for target, original in self._originals.items():
            target.write_bytes(_replaced(original.read_bytes(), ours))

    def run(
        self,
        linker: str,
        flags: Sequence[str] = (),
        readers: Mapping[int, Callable[[], None]] | None = None,
    ) -> Output:
        for stale in self.folder.glob('.native*'):
            stale.unlink()
        command = [linker, f'@{_RESPONSE}', *flags, '-o', PROGRAM, '--lto-obj-path=.native']
        with open(os.devnull, 'wb') as trace:
            outcome = process.run(
                command, _SECONDS, cwd=str(self.folder), readers=readers, stdout=trace
            )
        if outcome.status:
            raise CompileError(f'its link fails ({outcome.problem()})')
        natives = filter(None, (each.read_bytes() for each in sorted(self.folder.glob('.native*'))))
        return Output((self.folder / PROGRAM).read_bytes(), list(natives))
