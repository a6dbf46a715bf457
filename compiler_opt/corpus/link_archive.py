"""`link.tar` holds every input of a program's link, and `Replay` runs that link from it alone.

The files lie under their absolute paths, below one folder. The build's objects are recognised by
their content, alone or inside a static library, and are replaced by ours.
"""

import dataclasses
import functools
import os
import re
import tarfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from pathlib import Path
from typing import NamedTuple

from compiler_opt.corpus import merging
from compiler_opt.corpus.own_link import OwnLink
from compiler_opt.errors import CompileError, InputError
from compiler_opt.llvm import archives, bitcode, driver, elf, linker_command, linker_script, memory
from compiler_opt.llvm.toolchain import Toolchain
from compiler_opt.system import process, storage

FILE, PROGRAM, RESPONSE = 'link.tar', '.program', 'response.txt'
OTHER_FILE = 'link-{}.tar'  # The link of another program that shares some of the objects.
MAX_BYTES = 16 * 1024 * storage.MEGABYTE
LINK_SECONDS = 3600
CARGO = 'Cargo'
# The flag that makes lld save the objects of LTO beside their inputs, and the glob that finds them.
# `--lto-obj-path` would add an empty object to a ThinLTO link, and so break any property that all
# objects must share, such as BTI or a float ABI.
_SAVE_NATIVES, _NATIVES = '--save-temps=prelink', f'{PROGRAM}.lto*.o'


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
    # Shared libraries with no soname, which the program names by these paths. The linker gets
    # each with `_` for its first `/`, and the name is corrected afterwards.
    needed_by_path: tuple[str, ...] = ()
    built_by: str = ''  # What built the user's own file, if that is not clang: 'gcc' or CARGO.
    too_large: bool = False  # The user's own link overflows a region.
    needs_room: bool = False  # That link or plain clang's overflows, so regions must be enlarged.
    file: str = FILE  # The archive's name.
    others: tuple['Description', ...] = ()  # See `other_programs.py`.
    own: OwnLink | None = None  # If the user's own linker runs it, and not our lld.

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
        # Some corpora of format 2 store the path without its first slash.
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
    said: str  # All that the linker printed.


class Replay:
    """A captured link, unpacked once. Each run rewrites only the inputs that hold our modules."""

    def __init__(self, path: Path, link: Description) -> None:
        self._path, self._link, self._scratch = path, link, process.LastingScratch()
        self.root = self._scratch.path / 'link'
        self.folder = self.root / link.directory
        self.folder.mkdir(parents=True)
        self._originals: dict[Path, Path] = {}  # For each input that changes: the user's version.
        self._holders: dict[str, Path] = {}  # By module: the input that holds its object.
        for name, content in files(path):
            (target := self.root / name).parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(content)
            if digests := _digests(content) & link.objects.keys():
                self._holders |= {link.objects[each]: target for each in digests}
                self._originals[target] = self._scratch.path / str(len(self._originals))
                self._originals[target].write_bytes(content)
        response = storage.read_text(self.root / RESPONSE, MAX_BYTES)
        self._words = linker_command.without_outputs(driver.split(response))
        self._inputs = {Path(os.path.normpath(self.folder / word)): word for word in self._words}
        folders = linker_command.search_folders(self._words, str(self.folder))
        self._scripts = {
            index: (prefix, storage.read_text(found, linker_script.MAX_BYTES))
            for index, prefix, name in linker_command.scripts(self._words)
            if (found := linker_script.find(name, folders))
        }
        texts = [text for _, text in self._scripts.values()]
        self._regions = [name for text in texts for name in linker_script.region_names(text)]
        self.has_layout = any(map(linker_script.has_layout, texts))
        self.file_patterns = {each for text in texts for each in linker_script.file_patterns(text)}
        assigned = (name for text in texts for name in linker_script.assigned_symbols(text))
        self.redefinitions = linker_command.redefinitions(self._words, assigned)
        self.merges_strings = linker_command.merges_strings(self._words)
        self._merged: set[Path] = set()  # The inputs that now hold bitcode for `merging`.
        self._unindexed: set[Path] = set()  # The libraries that have been rewritten.

    def own_object(self, module: str) -> bytes:
        """The object that the user's build made of this module."""
        held = archives.objects(self._originals[self._holders[module]].read_bytes())
        return next(o for o in held if self._link.objects.get(storage.digest_of(o)) == module)

    def word_of(self, module: str) -> str | None:
        """The word of the command that names the module's object, unless that is in a library."""
        is_alone = self._originals[self._holders[module]].read_bytes().startswith(elf.MAGIC)
        return self._inputs.get(self._holders[module]) if is_alone else None

    @functools.cached_property
    def _symbols(self) -> dict[Path, set[str]]:
        return {
            self.root / name: {symbol for symbol, _ in merging.global_symbols(content)}
            for name, content in files(self._path)
        }

    def visible_without(self, inputs: Set[Path]) -> set[str]:
        """The symbols that the command, the scripts and all other inputs name."""
        texts = [*self._words, *(text for _, text in self._scripts.values())]
        others = (names for path, names in self._symbols.items() if path not in inputs)
        return merging.mentioned(texts).union(*others)

    def place(self, objects: Mapping[str, bytes]) -> None:
        """Takes objects by their modules' names. Any other module keeps the user's own object."""
        own = self._link.own
        if own and not own.lto_flags:
            objects = {n: each for n, each in objects.items() if not each.startswith(bitcode.MAGIC)}
        ours = {key: objects[name] for key, name in self._link.objects.items() if name in objects}

        def replaced(content: bytes) -> bytes:
            made = ours.get(storage.digest_of(content), content)
            return own.adapted(made) if own and made != content else made

        self._merged = set()
        for target, original in self._originals.items():
            target.write_bytes(content := archives.mapped(original.read_bytes(), replaced))
            if own and content.startswith(bitcode.MAGIC):
                self._merged.add(target)
            elif own and content.startswith(archives.MAGIC):
                self._unindexed.add(target)

    def run(
        self,
        tools: Toolchain,
        flags: Sequence[str] = (),
        lto_flags: Sequence[str] = (),
        readers: Mapping[int, Callable[[], None]] | None = None,
        with_room: bool = False,
        measures: bool = True,
    ) -> Output:
        """Raises CompileError if the link fails.

        Args:
          lto_flags: for lld, wherever that runs LTO.
          with_room: lets the program overflow its regions.
          measures: reads the regions' use, which adds symbols to the program.
        """
        words, names, own = list(self._words), self._regions * measures, self._link.own
        for index, (prefix, text) in self._scripts.items() if with_room else ():
            roomy = self._scratch.path / f'{index}.ld'
            roomy.write_bytes(os.fsencode(linker_script.with_room(text)))
            words[index] = prefix + os.path.relpath(roomy, self.folder)
        words += ['--no-check-sections'] * with_room + memory.flags(names)
        words += [*flags, '-o', PROGRAM, *['--out-implib=.implib'] * ('--cmse-implib' in words)]
        for stale in self._natives():
            stale.unlink()
        if own:
            index_libraries(own, self._unindexed)
            self._unindexed = set()
            words = self._after_merging(words, tools, [*own.lto_flags, *lto_flags], readers)
            words, readers = [*own.plugin_words(self._scratch.path), *words], None
        else:
            words += [*lto_flags, _SAVE_NATIVES]
        linker = own.find_linker() if own else tools.linker()
        command = [linker, process.response_file(self._scratch.path / 'words', words)]
        with (self._scratch.path / 'printed').open('w+b') as printed:
            outcome = process.run(
                command,
                LINK_SECONDS,
                cwd=str(self.folder),
                readers=readers,
                stdout=printed,
                environment=own.variables() if own else None,
            )
            printed.seek(0)
            said = os.fsdecode(printed.read())
        if outcome.status:
            raise CompileError(f'its link fails ({linker_command.problem(outcome)})')
        program = (self.folder / PROGRAM).read_bytes()
        for path in map(os.fsencode, self._link.needed_by_path):
            program = program.replace(b'\0_%s\0' % path[1:], b'\0%s\0' % path)
        natives = (each.read_bytes() for each in self._natives())
        regions = memory.regions(names, said, program, linker_script.ROOM * with_room)
        said += os.fsdecode(outcome.output)
        return Output(program, list(filter(None, natives)), regions, said)

    def _natives(self) -> list[Path]:
        """The objects that LTO made in the last run."""
        return [*self.folder.glob(merging.OBJECT), *sorted(self.root.rglob(_NATIVES))]

    def _after_merging(
        self,
        words: list[str],
        tools: Toolchain,
        flags: Sequence[str],
        readers: Mapping[int, Callable[[], None]] | None,
    ) -> list[str]:
        """The words with one native object in place of those that hold bitcode."""
        if not (merged := [word for path, word in self._inputs.items() if path in self._merged]):
            return words
        visible, made = sorted(self.visible_without(self._merged)), self.folder / merging.OBJECT
        given = [*flags, *merged, '-o', PROGRAM]
        merging.merge(tools.linker(), given, visible, made, LINK_SECONDS, readers)
        assert self._link.own is not None
        made.write_bytes(self._link.own.adapted(made.read_bytes()))
        words[words.index(merged[0])] = merging.OBJECT
        return [word for word in words if word not in merged]


def index_libraries(own: OwnLink, paths: Iterable[Path]) -> None:
    """GNU ld needs a symbol index in each library, which `archives` does not write."""
    for path in paths:
        command = [*own.companion('ar'), 's', str(path)]
        if (outcome := process.run(command, LINK_SECONDS)).status:
            raise CompileError(outcome.problem())
