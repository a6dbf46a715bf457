"""`link.tar` holds every input of a program's link, and `Replay` runs that link from it alone.

The files lie under their absolute paths, below one folder. The build's objects are recognised by
their content, alone or inside a static library, and are replaced by ours.
"""

import dataclasses
import os
import re
import tarfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from compiler_opt.errors import CompileError, InputError
from compiler_opt.llvm import archives, driver, elf, linker_command, linker_script, memory
from compiler_opt.system import process, storage

FILE, PROGRAM, RESPONSE = 'link.tar', '.program', 'response.txt'
OTHER_FILE = 'link-{}.tar'  # The link of another program that shares some of the objects.
MAX_BYTES = 16 * 1024 * storage.MEGABYTE
LINK_SECONDS = 3600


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
    directory: str = ''  # The folder of the archive in which the link runs.
    # Shared libraries with no soname, which the program names by these absolute paths. lld gets
    # each with `_` for its first `/`, and the name is corrected afterwards.
    needed_by_path: tuple[str, ...] = ()
    built_by: str = ''  # The compiler of the user's own file, if that is not clang.
    too_large: bool = False  # The user's own link overflows a region.
    needs_room: bool = False  # That link or plain clang's overflows, so regions must be enlarged.
    file: str = FILE  # The archive's name.
    others: tuple['Description', ...] = ()  # See `other_programs.py`.

    @property
    def is_lto(self) -> bool:
        return bool(self.back_ends or self.merged)


def files(path: Path) -> Iterator[tuple[str, bytes]]:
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


def _digests(content: bytes) -> set[str]:
    return set(map(storage.digest_of, archives.objects(content)))


def library_path(path: Path, link: Description, program: bytes, scratch: Path) -> list[str]:
    """The folders in which the program finds its own shared libraries, when it is run elsewhere.

    The libraries of a folder that is gone are taken from the archive, and put into `scratch`.
    """
    if not program.startswith(elf.MAGIC):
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
    for name, content in files(path) if gone else ():
        if os.path.dirname(f'/{name}') in gone and content.startswith(elf.MAGIC):
            for each in elf.Elf(content).dynamic_strings(elf.DT_SONAME) or [name]:
                (scratch / os.path.basename(each)).write_bytes(content)
    return found + [str(scratch)] * bool(gone)


class Output(NamedTuple):
    """What a link made."""

    program: bytes
    lto_objects: list[bytes]
    regions: list[memory.Region]


class Replay:
    """A captured link, unpacked once. Each run rewrites only the inputs that hold our modules."""

    def __init__(self, path: Path, link: Description) -> None:
        self._link, self._scratch = link, process.LastingScratch()
        self.root = self._scratch.path / 'link'
        self.folder = self.root / link.directory
        self.folder.mkdir(parents=True)
        self._originals: dict[Path, Path] = {}  # For each input that changes: the user's version.
        for name, content in files(path):
            (target := self.root / name).parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(content)
            if not link.objects.keys().isdisjoint(_digests(content)):
                self._originals[target] = self._scratch.path / str(len(self._originals))
                self._originals[target].write_bytes(content)
        response = storage.read_text(self.root / RESPONSE, MAX_BYTES)
        self._words = linker_command.without_outputs(driver.split(response))
        folders = linker_command.search_folders(self._words, str(self.folder))
        self._scripts = {
            index: (prefix, storage.read_text(found, linker_script.MAX_BYTES))
            for index, prefix, name in linker_command.scripts(self._words)
            if (found := linker_script.find(name, folders))
        }
        texts = [text for _, text in self._scripts.values()]
        self._regions = [name for text in texts for name in linker_script.region_names(text)]
        self.has_layout = any(map(linker_script.has_layout, texts))
        assigned = (name for text in texts for name in linker_script.assigned_symbols(text))
        self.redefinitions = linker_command.redefinitions(self._words, assigned)
        self.merges_strings = linker_command.merges_strings(self._words)

    def place(self, objects: Mapping[str, bytes]) -> None:
        """Takes objects by their modules' names. Any other module keeps the user's own object."""
        ours = {key: objects[name] for key, name in self._link.objects.items() if name in objects}

        def replaced(content: bytes) -> bytes:
            return ours.get(storage.digest_of(content), content)

        for target, original in self._originals.items():
            target.write_bytes(archives.mapped(original.read_bytes(), replaced))

    def run(
        self,
        linker: str,
        flags: Sequence[str] = (),
        readers: Mapping[int, Callable[[], None]] | None = None,
        with_room: bool = False,
        measures: bool = True,
    ) -> Output:
        """Raises CompileError if lld fails.

        Args:
          with_room: lets the program overflow its regions.
          measures: reads the regions' use, which adds symbols to the program.
        """
        words, names = list(self._words), self._regions * measures
        for index, (prefix, text) in self._scripts.items() if with_room else ():
            roomy = self._scratch.path / f'{index}.ld'
            roomy.write_bytes(os.fsencode(linker_script.with_room(text)))
            words[index] = prefix + os.path.relpath(roomy, self.folder)
        words += ['--no-check-sections'] * with_room + memory.flags(names)
        words += [*flags, '-o', PROGRAM, '--lto-obj-path=.native']
        if '--cmse-implib' in words:
            words.append('--out-implib=.implib')
        for stale in self.folder.glob('.native*'):
            stale.unlink()
        command = [linker, process.response_file(self._scratch.path / 'words', words)]
        with (self._scratch.path / 'printed').open('w+b') as printed:
            outcome = process.run(
                command, LINK_SECONDS, cwd=str(self.folder), readers=readers, stdout=printed
            )
            printed.seek(0)
            usage = os.fsdecode(printed.read())
        if outcome.status:
            raise CompileError(f'its link fails ({outcome.problem()})')
        program = (self.folder / PROGRAM).read_bytes()
        for path in map(os.fsencode, self._link.needed_by_path):
            program = program.replace(b'\0_%s\0' % path[1:], b'\0%s\0' % path)
        natives = filter(None, (each.read_bytes() for each in sorted(self.folder.glob('.native*'))))
        regions = memory.regions(names, usage, program, linker_script.ROOM * with_room)
        return Output(program, list(natives), regions)
