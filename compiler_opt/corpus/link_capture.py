"""Captures a program's link into `link.tar`, and proves that the archive gives the same program.

1. A linker runs the user's own command in the user's build, with its outputs sent elsewhere. For
   firmware that is the user's own linker (`own_link.py`), and otherwise our lld.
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

from compiler_opt.corpus import link_archive, own_link
from compiler_opt.corpus.targets import Link
from compiler_opt.errors import CompileError, InputError
from compiler_opt.llvm import archives, driver, elf, linker_command, linker_script
from compiler_opt.llvm.toolchain import Toolchain
from compiler_opt.system import process, storage

_PLUGIN = re.compile(r'--?load-pass-plugin=(.*)')
OUR_PLUGIN = re.compile(r'(?s)--load-pass-plugin=.*policy-[0-9a-f]{16}\.so|--mllvm=-rng-seed=\d+')
_PARTITIONS = re.compile(r'--?(?:plugin-opt=)?lto-partitions=(?!1$)\d+')


# A line of lld's map: two addresses, a size, an alignment, then text that is indented by its level.
_MAP_LINE = re.compile(r'^ *[0-9a-f]+ +[0-9a-f]+ +([0-9a-f]+) +\d+ ( *)(.*)', re.MULTILINE)
_FILLS = re.compile(r':\(|^(BYTE|SHORT|LONG|S?QUAD)\b')  # An input section, or data.
_OPENED = re.compile(  # A line of `--verbose`, from GNU ld or from lld.
    r'^(?:attempt to open (.*) succeeded|opened script file (.*)|\S*lld: (.*))$', re.MULTILINE
)


class _Script(NamedTuple):
    """One of the link's scripts."""

    index_: int  # The index of its word in the command.
    prefix: str  # What precedes its name in that word.
    path: Path
    text: str  # With its includes.


class Capture(NamedTuple):
    """What was learnt of a link."""

    description: link_archive.Description  # It names no objects yet.
    words: list[str]  # The linker's own command.
    loaded: set[str]  # The base names of its objects, and of the members that it pulled in.
    warnings: list[str]


def _opened(said: str, directory: str | Path) -> list[str]:
    """The absolute path of each file that a linker's `--verbose` names."""
    paths = (os.path.join(directory, ''.join(each)) for each in _OPENED.findall(said))
    return list(dict.fromkeys(os.path.normpath(each) for each in paths if os.path.isfile(each)))


class _Reference:
    """The link of the user's own command. It writes only into `scratch`."""

    def __init__(self, tools: Toolchain, link: Link, scratch: Path, is_hosted: bool | None) -> None:
        self.tools, self.name, self.scratch = tools, link.output.name, scratch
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
        folders = linker_command.search_folders(self.words, self.directory)
        self.scripts = [
            _Script(index, prefix, path, linker_script.read(path, folders))
            for index, prefix, name in linker_command.scripts(self.words)
            if (path := linker_script.find(name, folders))
        ]
        is_laid_out = any(linker_script.has_layout(each.text) for each in self.scripts)
        self.own, self.said = None, ''
        is_firmware = is_hosted is not None and (is_laid_out or not is_hosted)
        if is_firmware and (command.is_gcc or not command.is_lld):
            if not command.linker:
                raise CompileError('its linker is not installed')
            version = own_link.version_of(command.linker)
            self.own = own_link.OwnLink(
                command.linker, version, command.plugin, command.environment
            )

    def output(self, name: str) -> Path:
        return self.scratch / name

    @property
    def taken_words(self) -> list[str]:
        return [word for word in self.words if word not in self.dropped]

    def _attempt(self) -> process.Outcome:
        words, own = list(self.words), self.own
        for script in self.scripts if self.with_room else ():
            copy = self.output(f'scripts/{script.index_}/{script.path.name}')
            storage.write(copy, linker_script.with_room(script.text))
            words[script.index_] = f'{script.prefix}{copy}'
        words = [word for word in words if word not in self.dropped]
        if own:  # With the second --trace, GNU ld names a library's members.
            words = [*own.plugin_words(self.scratch), '--verbose', '--trace', '--trace', *words]
        else:
            words += [f'--reproduce={self.output("inputs.tar")}', f'--Map={self.output("map")}']
            words += ['--trace']
        words += ['-o', str(self.output('program')), *['--no-check-sections'] * self.with_room]
        words += [f'--out-implib={self.output("implib")}'] * ('--cmse-implib' in words)
        linker = own.linker if own else self.tools.linker()
        with self.output('trace').open('w+b') as trace:
            outcome = process.run(
                [linker, process.response_file(self.output('words'), words)],
                link_archive.LINK_SECONDS,
                cwd=self.directory,
                stdout=trace,
                keep_output=driver.MAX_RESPONSE_BYTES,
                environment={**(own.variables() if own else os.environ), 'PWD': self.directory},
            )
            trace.seek(0)
            self.said = os.fsdecode(trace.read() + outcome.output)
        return outcome

    def run(self) -> None:
        """Drops the flags that our lld lacks, and makes room if the program overflows."""
        self.with_room = False
        while (outcome := self._attempt()).status:
            unknown = re.findall(r"unknown argument '(.*?)'", os.fsdecode(outcome.output))
            if not self.own and (new := [word for word in self.taken_words if word in unknown]):
                self.dropped += new
            elif self.scripts and not self.with_room:
                self.with_room = True
            else:
                raise CompileError(linker_command.problem(outcome))

    def hollow_sections(self) -> list[str]:
        """Sections that only reserve room, and to which our lld has given bytes in the image."""
        if self.own or not self.scripts:
            return []
        stored = {
            s.name for s in elf.Elf(self.output('program').read_bytes()).sections if s.stored_bytes
        }
        return [name for name in _reserved_sections(self.output('map')) if name in stored]

    def loaded(self) -> set[str]:
        """lld writes a member as `library(member)`, and GNU ld as `(library)member`."""
        names = (re.sub(r'.*\((.*)\)$|^\(.*\)', r'\1', each) for each in self.said.splitlines())
        return set(map(os.path.basename, names))

    def inputs(self) -> Iterator[tuple[str, bytes]]:
        """Each file that was read, by its absolute path. A thin library becomes an ordinary one."""
        if self.own:
            found = ((each, Path(each).read_bytes()) for each in _opened(self.said, self.directory))
        else:
            packed = link_archive.files(self.output('inputs.tar'))
            found = (
                (f'/{n}', each)
                for n, each in packed
                if n not in (link_archive.RESPONSE, 'version.txt')
            )
        for path, content in found:
            if content.startswith(archives.THIN_MAGIC):
                content = archives.thickened(content, Path(path).parent)
                if self.own:
                    self.output('library').write_bytes(content)
                    link_archive.index_libraries(self.own, [self.output('library')])
                    content = self.output('library').read_bytes()
            if not path.startswith((os.path.realpath(self.scratch), str(self.scratch))):
                yield path, content


def _reserved_sections(link_map: Path) -> list[str]:
    """The output sections of lld's map that only move the location counter, as a stack does."""
    found: dict[str, bool] = {}
    name = ''
    for size, indent, text in _MAP_LINE.findall(link_map.read_text(errors='replace')):
        if not indent:
            name = text if int(size, 16) and ' ' not in text else ''
            found[name] = bool(name)
        elif _FILLS.search(text):
            found[name] = False
    return [name for name, is_reserved in found.items() if is_reserved]


def capture(tools: Toolchain, link: Link, path: Path, is_hosted: bool | None = None) -> Capture:
    """Writes the archive to `path`, and nothing into the build. Raises InputError.

    `is_hosted` is that of the link's sources. A link that is captured without them needs lld.
    """
    with process.scratch() as folder:
        try:
            reference = _Reference(tools, link, Path(folder), is_hosted)
            reference.run()
        except CompileError as error:
            raise InputError(_cannot_link(link, str(error))) from None
        warnings = [
            f'lld stores the empty {name} in the image; mark a reserve of RAM (NOLOAD)'
            for name in reference.hollow_sections()
        ]
        _require_as_built(reference, link)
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
        return Capture(description, reference.taken_words, reference.loaded(), warnings)


def _cannot_link(link: Link, error: str) -> str:
    is_unbuilt = not link.output.exists() and re.search('cannot (open|find)|[Nn]o such file', error)
    fix = 'build it first' if is_unbuilt else 'change what it refuses, or check the link command'
    return f'the linker cannot link {link.output.name} ({error}); {fix}'


def _require_as_built(reference: _Reference, link: Link) -> None:
    """The user's own file must be what the command links. A later step may patch its bytes."""
    if not reference.own or reference.with_room or not link.output.is_file():
        return
    ours, theirs = (each.read_bytes() for each in (reference.output('program'), link.output))
    if not theirs.startswith(elf.MAGIC):
        return
    facts = [
        {
            'entry point': file.entry,
            'load segments': [each[1:] for each in file.segments if each.stored_bytes],
        }
        for file in map(elf.Elf, (ours, theirs))
    ]
    if changed := [name for name in facts[0] if facts[0][name] != facts[1][name]]:
        raise InputError(
            f'the link command does not give the {changed[0]} of {link.output.name}; build it '
            'again, and give the command that the build runs'
        )


def lacks_soname(path: str, content: bytes) -> bool:
    """Whether it is a shared library that a program would name by this path."""
    is_shared = re.search(r'\.so[.\d]*$', path) and content.startswith(elf.MAGIC)
    return bool(is_shared) and not elf.Elf(content).dynamic_strings(elf.DT_SONAME)


def _pack(reference: _Reference, link: Link, path: Path) -> link_archive.Description:
    directory, words = reference.directory, list(reference.words)
    to_root, inputs, own = os.path.relpath('/', directory), dict(reference.inputs()), reference.own
    extra: dict[str, bytes] = {}  # By path from the link's directory.
    binaries, needed_by_path = set(linker_command.binary_inputs(words)), []
    for index, prefix, name in linker_command.absolute_paths(reference.words):
        # These names end up in the program. With `_` for the first `/`, they can stay the same.
        is_needed = not prefix and lacks_soname(name, inputs.get(os.path.normpath(name), b''))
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
        name = f'.scripts/{script.index_}-{script.path.name}'
        words[script.index_] = script.prefix + name
        extra[name] = os.fsencode(linker_script.relocated(script.text, to_root, not reference.own))
    pairs = zip(words, reference.words, strict=True)
    words = [new for new, old in pairs if old not in reference.dropped]
    if own:  # GNU ld's built-in script adds search folders.
        folders = {os.path.dirname(name): None for name in inputs if name.endswith('.a')}
        words += (f'-L{to_root}{each}' for each in folders)
        objects = (each for each in inputs.values() if each.startswith(elf.MAGIC))
        lacks_note = any(own_link.STACK_NOTE.encode() not in each for each in objects)
        own = dataclasses.replace(own, drops_stack_note=lacks_note)
        if not any(b'.gnu.lto_' in content for content in inputs.values()):
            own = dataclasses.replace(own, plugin=(), environment={})
    named = {os.path.join(directory, name): content for name, content in extra.items()}
    # A linker needs each folder of a path such as sub/../a.o to exist.
    for word in words:
        if '/../' in (name := re.sub('^-L', '', word)) and os.path.exists(Path(directory, name)):
            named[
                os.path.join(directory, name[: name.rindex('/../')].removesuffix('/..'), '.kept')
            ] = b''
    write_archive(path, inputs | named, words if own else ['--chroot', to_root, *words])
    return link_archive.Description(
        link.output.name,
        None,
        {},
        folder=str(link.output.resolve().parent),
        directory=directory.lstrip('/'),
        built_by='gcc' if reference.is_gcc else '',
        needed_by_path=tuple(needed_by_path),
        too_large=reference.with_room
        and (bool(own) or reference.is_lld or not link.output.exists()),
        own=own,
        needs_room=reference.with_room,
    )


def write_archive(path: Path, inputs: Mapping[str, bytes], words: Sequence[str]) -> None:
    """`inputs` are by their absolute paths."""
    response = {f'/{link_archive.RESPONSE}': os.fsencode(process.quoted(words))}
    with tarfile.open(path, 'w') as archive:
        for name, content in {**inputs, **response}.items():
            member = tarfile.TarInfo(f'link{os.path.normpath(name)}')
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def _loaded_sections(program: bytes) -> dict[tuple[str, int], tuple[int, bytes]]:
    """Without the build ID, which is a hash of the symbols and the debug information too."""
    file = elf.Elf(program)
    loaded = (s for s in file.sections if s.flags & elf.SHF_ALLOC and 'build-id' not in s.name)
    return {(s.name, s.address): (s.size, file.content(s)) for s in loaded if s.size}


def _difference(reference: _Reference, link: link_archive.Description, path: Path) -> str | None:
    """How the archive's link differs from the reference, if it does."""
    replay = link_archive.Replay(path, link)
    flags = ['--verbose', *['--emit-relocs'] * bool(link.own)]  # As in a measured build.
    try:
        output = replay.run(reference.tools, flags, with_room=link.needs_room)
    except CompileError as error:
        return f'apart from the build {error}'
    program = output.program
    for read in map(Path, _opened(output.said, replay.folder)):
        if not read.resolve().is_relative_to(replay.root.resolve().parent):
            return f'it reads {read} by an absolute path'
    ours, theirs = map(_loaded_sections, (program, reference.output('program').read_bytes()))
    changed = sorted(
        key[0] for key in ours.keys() | theirs.keys() if ours.get(key) != theirs.get(key)
    )
    return (
        f'its section {changed[0]} comes out differently apart from the build' if changed else None
    )
