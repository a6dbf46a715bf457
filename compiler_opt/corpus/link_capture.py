"""Captures a program's link into `link.tar`, and proves that the archive gives the same program.

1. lld runs the user's own command in the user's build, with its outputs sent elsewhere.
2. The files that it read are packed with a command that names none by an absolute path.
3. That archive is replayed. It must read no file outside itself, and give the same loaded bytes.
"""

import dataclasses
import io
import os
import re
import tarfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from compiler_opt.corpus import link_archive
from compiler_opt.corpus.targets import Link
from compiler_opt.errors import CompileError, InputError
from compiler_opt.llvm import archives, driver, elf, linker_command, linker_script
from compiler_opt.system import process, storage

_PLUGIN = re.compile(r'--?load-pass-plugin=(.*)')
OUR_PLUGIN = re.compile(r'--load-pass-plugin=.*policy-[0-9a-f]{16}\.so|--mllvm=-rng-seed=\d+')
_PARTITIONS = re.compile(r'--?(?:plugin-opt=)?lto-partitions=(?!1$)\d+')


@dataclasses.dataclass
class Script:
    """One of the link's scripts."""

    index: int  # Of its word in the command.
    prefix: str  # What precedes its name in that word.
    name: str  # As the command spells it.
    path: Path
    text: str  # With its includes, in lld's dialect.
    edits: list[str]  # What had to change for lld, in words.


class Capture(NamedTuple):
    """What was learnt of a link."""

    description: link_archive.Description  # It names no objects yet.
    words: list[str]  # The linker's own command, as lld took it.
    scripts: list[Script]
    dropped_flags: list[str]  # lld lacks them.
    loaded: set[str]  # The base names of its objects, and of the members that it pulled in.
    warnings: list[str]


class _Reference:
    """lld's link of the user's own command. It writes only into `scratch`."""

    def __init__(self, linker: str, link: Link, scratch: Path) -> None:
        self.linker, self.name, self.scratch = linker, link.output.name, scratch
        self.directory = os.path.realpath(link.directory)
        command = linker_command.of(link.words, self.directory)
        if command.compiles:
            raise InputError(
                f'the command that links {self.name} also compiles; compile each source with -c in '
                'a command of its own, and give the command that links those objects. With LTO, '
                'run it under LLD_REPRODUCE=link.tar, and give --link_archive link.tar'
            )
        self.is_lld, self.is_gcc, self.with_room = command.is_lld, command.is_gcc, False
        self.dropped: list[str] = []
        self.words = [word for word in command.words if not OUR_PLUGIN.fullmatch(word)]
        if not self.is_lld and any(
            'arm-none-eabi' in word for word in [link.words[0], *self.words]
        ):
            self.words.insert(0, '--target2=rel')  # GNU ld's default here. Exceptions depend on it.
        folders, self.scripts = linker_command.search_folders(self.words, self.directory), []
        for index, prefix, name in linker_command.scripts(self.words):
            if path := linker_script.find(name, folders):
                text, edits = linker_script.read(path, folders), list[str]()
                if not self.is_lld:
                    text, edits = linker_script.for_lld(text)
                self.scripts.append(Script(index, prefix, name, path, text, edits))

    def output(self, name: str) -> Path:
        return self.scratch / name

    @property
    def taken_words(self) -> list[str]:
        return [word for word in self.words if word not in self.dropped]

    def _attempt(self) -> process.Outcome:
        words = list(self.words)
        for script in (each for each in self.scripts if each.edits or self.with_room):
            text = linker_script.with_room(script.text) if self.with_room else script.text
            storage.write(copy := self.output(f'scripts/{script.index}/{script.path.name}'), text)
            words[script.index] = f'{script.prefix}{copy}'
        words = [word for word in words if word not in self.dropped]
        words += [
            f'--reproduce={self.output("inputs.tar")}',
            f'--Map={self.output("map")}',
            '--trace',
        ]
        words += ['-o', str(self.output('program')), *['--no-check-sections'] * self.with_room]
        words += [f'--out-implib={self.output("implib")}'] * ('--cmse-implib' in words)
        command = [self.linker, process.response_file(self.output('words'), words)]
        with self.output('trace').open('wb') as trace:
            return process.run(
                command,
                link_archive.LINK_SECONDS,
                cwd=self.directory,
                stdout=trace,
                environment=os.environ | {'PWD': self.directory},
            )

    def run(self) -> None:
        """Drops the flags that lld lacks, and makes room if the program overflows."""
        self.with_room = False
        while (outcome := self._attempt()).status:
            unknown = re.findall(r"unknown argument '(.*?)'", os.fsdecode(outcome.output))
            if new := [word for word in self.taken_words if word in unknown]:
                self.dropped += new
            elif self.scripts and not self.with_room:
                self.with_room = True
            else:
                raise CompileError(outcome.problem())

    def hollow_sections(self) -> list[str]:
        """Sections that only reserve room, and to which lld has given bytes in the image."""
        stored = {
            s.name for s in elf.Elf(self.output('program').read_bytes()).sections if s.stored_bytes
        }
        link_map = self.output('map').read_text(errors='replace')
        return [name for name in linker_script.reserved_sections(link_map) if name in stored]

    def loaded(self) -> set[str]:
        lines = os.fsdecode(self.output('trace').read_bytes()).splitlines()
        return {os.path.basename(re.sub(r'.*\((.*)\)$', r'\1', line)) for line in lines}


def capture(linker: str, link: Link, path: Path) -> Capture:
    """Writes the archive to `path`, and nothing into the build. Raises InputError."""
    with process.scratch() as folder:
        try:
            reference = _Reference(linker, link, Path(folder))
            reference.run()
            warnings = _reserve_as_the_build_does(reference)
        except CompileError as error:
            raise InputError(_cannot_link(link, str(error))) from None
        description = _pack(reference, link, path)
        fault = _difference(reference, description, path)
        if fault and (plugins := list(filter(_PLUGIN.fullmatch, reference.words))):
            warnings.append(
                f'the link is without {" ".join(plugins)}, since that plugin does not work apart '
                'from the build; its effect is not measured'
            )
            reference.dropped += plugins
            try:
                reference.run()
            except CompileError as error:
                raise InputError(_cannot_link(link, str(error))) from None
            description = _pack(reference, link, path)
            fault = _difference(reference, description, path)
        if fault:
            raise InputError(
                f'the link of {link.output.name} cannot be captured, as {fault}; name its inputs '
                'by relative paths, or measure a stand-in with --stand_in'
            )
        dropped = [word for word in reference.dropped if not _PLUGIN.fullmatch(word)]
        if dropped:
            warnings.append(
                f'the link is without these flags, which lld lacks: {" ".join(dropped)}'
            )
        warnings += [
            f"with {word}, no policy can skip the code generator's passes; one partition saves more"
            for word in filter(_PARTITIONS.fullmatch, reference.words)
        ]
        found = reference.taken_words, reference.scripts, dropped, reference.loaded()
        return Capture(description, *found, warnings)


def _cannot_link(link: Link, error: str) -> str:
    is_unbuilt = not link.output.exists() and re.search('cannot open|[Nn]o such file', error)
    fix = 'build it first' if is_unbuilt else 'change what lld refuses, or check the link command'
    return f'lld cannot link {link.output.name} ({error}); {fix}'


def _reserve_as_the_build_does(reference: _Reference) -> list[str]:
    """Under GNU ld, a section that only reserves room is not in the image. Returns warnings."""
    if not (reference.scripts and (hollow := reference.hollow_sections())):
        return []
    if reference.is_lld:
        names = ' and '.join(hollow)
        return [f'lld stores the empty {names} in the image; mark a reserve of RAM (NOLOAD)']
    for script in reference.scripts:
        for name in hollow:
            before, script.text = script.text, linker_script.with_noload(script.text, [name])
            script.edits += [f'{name} is marked (NOLOAD)'] * (script.text != before)
    reference.run()
    return []


def _inputs(reference: _Reference) -> Iterator[tuple[str, bytes]]:
    """Each file that lld read, by its absolute path. A thin library becomes an ordinary one."""
    ours = os.path.realpath(reference.scratch), str(reference.scratch)
    for name, content in link_archive.files(reference.output('inputs.tar')):
        path = Path('/', name)
        if content.startswith(archives.THIN_MAGIC):
            content = archives.thickened(content, path.parent)
        if name not in (link_archive.RESPONSE, 'version.txt') and not str(path).startswith(ours):
            yield str(path), content


def _has_no_soname(path: str) -> bool:
    if not (re.search(r'\.so[.\d]*$', path) and os.path.isfile(path)):
        return False
    content = Path(path).read_bytes()
    return content.startswith(elf.MAGIC) and not elf.Elf(content).dynamic_strings(elf.DT_SONAME)


def _pack(reference: _Reference, link: Link, path: Path) -> link_archive.Description:
    directory, words = reference.directory, list(reference.words)
    to_root = os.path.relpath('/', directory)
    extra: dict[str, bytes] = {}  # By path from the link's directory.
    binaries, needed_by_path = set(linker_command.binary_inputs(words)), []
    for index, prefix, name in linker_command.absolute_paths(reference.words):
        # These names end up in the program. With `_` for the first `/`, they can stay the same.
        is_needed = not prefix and _has_no_soname(name)
        if index in binaries or is_needed:
            words[index], extra[f'_{name[1:]}'] = f'_{name[1:]}', Path(name).read_bytes()
            needed_by_path += [name] * is_needed
        else:
            words[index] = f'{prefix}{to_root}{os.path.normpath(name)}'
    for index, word in enumerate(words):  # lld's own archive lacks these files.
        given = re.fullmatch(r'--?(?:in-implib|load-pass-plugin)=(.*)', word)
        name = given[1] if given else word if index and words[index - 1] == '--in-implib' else ''
        if name and (file := Path(directory, name)).is_file():
            extra[name] = file.read_bytes()
    for script in reference.scripts:
        name = f'.scripts/{script.index}-{script.path.name}'
        words[script.index] = script.prefix + name
        extra[name] = os.fsencode(linker_script.relocated(script.text, to_root))
    pairs = zip(words, reference.words, strict=True)
    words = ['--chroot', to_root, *(new for new, old in pairs if old not in reference.dropped)]
    named = {os.path.join(directory, name): content for name, content in extra.items()}
    # lld needs each folder of a path such as sub/../a.o to exist.
    for word in words[2:]:
        if '/../' in (name := re.sub('^-L', '', word)) and os.path.exists(Path(directory, name)):
            named[
                os.path.join(directory, name[: name.rindex('/../')].removesuffix('/..'), '.kept')
            ] = b''
    write_archive(path, _inputs(reference), named, words)
    return link_archive.Description(
        link.output.name,
        None,
        {},
        folder=str(link.output.resolve().parent),
        directory=directory.lstrip('/'),
        built_by='gcc' if reference.is_gcc else '',
        needed_by_path=tuple(needed_by_path),
        too_large=reference.with_room and (reference.is_lld or not link.output.exists()),
        needs_room=reference.with_room,
    )


def write_archive(
    path: Path,
    inputs: Iterator[tuple[str, bytes]],
    extra: Mapping[str, bytes],
    words: Sequence[str],
) -> None:
    response = {f'/{link_archive.RESPONSE}': os.fsencode(process.quoted(words))}
    with tarfile.open(path, 'w') as archive:
        for part in (inputs, extra.items(), response.items()):
            for name, content in part:
                member = tarfile.TarInfo(f'link{os.path.normpath(name)}')
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))


def _loaded_sections(program: bytes) -> dict[tuple[str, int], tuple[int, bytes]]:
    """Without the build ID, which is a hash of the symbols and the debug information too."""
    file = elf.Elf(program)
    loaded = (s for s in file.sections if s.flags & elf.SHF_ALLOC and 'build-id' not in s.name)
    return {(each.name, each.address): (each.size, file.content(each)) for each in loaded}


def _difference(reference: _Reference, link: link_archive.Description, path: Path) -> str | None:
    """How the archive's link differs from the reference, if it does."""
    replay, listing = link_archive.Replay(path, link), reference.output('read')
    flags = [f'--dependency-file={listing}']
    try:
        program = replay.run(reference.linker, flags, with_room=link.needs_room).program
    except CompileError as error:
        return f'apart from the build {error}'
    for name in re.findall(r'^(.+):$', os.fsdecode(listing.read_bytes()), re.MULTILINE):
        read = Path(replay.folder, ''.join(driver.split(name)).replace('$$', '$')).resolve()
        if read.exists() and not read.is_relative_to(replay.root.resolve().parent):
            return f'it reads {read} by an absolute path'
    ours, theirs = map(_loaded_sections, (program, reference.output('program').read_bytes()))
    changed = sorted(
        key[0] for key in ours.keys() | theirs.keys() if ours.get(key) != theirs.get(key)
    )
    return (
        f'its section {changed[0]} comes out differently apart from the build' if changed else None
    )
