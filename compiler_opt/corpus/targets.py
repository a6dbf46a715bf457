"""Finds a build's programs by the names that its build system gives them, and their links."""

import dataclasses
import os
import re
import urllib.parse
from collections.abc import Iterator
from pathlib import Path

from compiler_opt.errors import CompileError, InputError
from compiler_opt.llvm import driver, linker_command
from compiler_opt.system import process, storage

_MAX_LISTING_BYTES = 1024 * storage.MEGABYTE
_LINKER = re.compile(r'(.*-)?(gcc|g\+\+|cc|c\+\+|clang|clang\+\+|ld(\.\w+)?)(-[\d.]+)?')
_NOT_A_PROGRAM = frozenset(['-c', '-E', '-S', '-r', '-M', '-MM'])
_CMAKE_TYPES = ('EXECUTABLE', 'SHARED_LIBRARY', 'MODULE_LIBRARY')
_MESON_TYPES = ('executable', 'shared library', 'shared module')


@dataclasses.dataclass(frozen=True)
class Link:
    """A command that links a program, and where it is run."""

    directory: str
    words: tuple[str, ...]  # From the compiler or the linker on, with response files expanded.
    has_response_file: bool = False

    @property
    def is_spelt_out(self) -> bool:
        """Whether a script in the compiler's place would see every word of it."""
        return not (self.has_response_file or linker_command.is_linker(self.words[0]))

    @property
    def output(self) -> Path:
        return Path(os.path.normpath(Path(self.directory, self.words[self.words.index('-o') + 1])))


def links_in(script: str, directory: str) -> list[Link]:
    """The steps of these shell lines that link. Tools such as `sort -o` are told apart by name."""
    found = []
    for line in script.replace('\\\n', '').splitlines():
        try:
            words = driver.split(line) if ' -o' in line or '@' in line else []
        except ValueError:
            raise InputError(f'the link command {line[:60]} has an unclosed quote') from None
        for step, folder in driver.steps(words, directory):
            given = driver.without_wrappers(step)
            step = driver.expand_response_files(given, folder)
            if '-o' in step[:-1] and _NOT_A_PROGRAM.isdisjoint(step):
                found.append(Link(folder, tuple(step), step != given))
    return [each for each in found if _LINKER.fullmatch(os.path.basename(each.words[0]))] or found


def _ninja(build: Path, *tool: str) -> bytes:
    with process.scratch() as folder, Path(folder, 'listing').open('wb') as listing:
        try:
            outcome = process.run(['ninja', '-t', *tool], 600, cwd=str(build), stdout=listing)
            if outcome.status:
                raise CompileError(outcome.problem())
        except CompileError as error:
            raise InputError(f'ninja cannot list {build} ({error}); give --link') from None
        return storage.read_bytes(Path(listing.name), _MAX_LISTING_BYTES)


def _cmake_files(build: Path) -> Iterator[tuple[str, str]]:
    """Each target's name and file, from the file API's reply or else from the generator's rules.

    A reply exists if an IDE or the user has asked for one. To ask would write into the build.
    """
    reply = build / '.cmake/api/v1/reply'
    index = max(reply.glob('index-*.json'), default=None)
    objects = storage.read_json(index, _MAX_LISTING_BYTES)['objects'] if index else []
    if models := [each['jsonFile'] for each in objects if each['kind'] == 'codemodel']:
        for each in storage.read_json(reply / models[0], _MAX_LISTING_BYTES)['configurations']:
            for entry in each['targets']:
                target = storage.read_json(reply / entry['jsonFile'], _MAX_LISTING_BYTES)
                if target['type'] in _CMAKE_TYPES:
                    yield target['name'], target['artifacts'][0]['path']
        return
    # A rule is named LANGUAGE_TYPE_LINKER__TARGET_CONFIG, with `.` and hex for odd characters.
    rule = rf'^(.+): \w+_(?:{"|".join(_CMAKE_TYPES)})_LINKER__(.+)_\w*$'
    for file, name in re.findall(rule, os.fsdecode(_ninja(build, 'targets', 'all')), re.MULTILINE):
        yield urllib.parse.unquote(name.replace('.', '%')), file


def _meson_files(build: Path) -> Iterator[tuple[str, str]]:
    for target in storage.read_json(build / 'meson-info/intro-targets.json', _MAX_LISTING_BYTES):
        if target['type'] in _MESON_TYPES:
            yield target['name'], target['filename'][0]


def _ninja_links(build: Path, files: Iterator[tuple[str, str]]) -> Iterator[tuple[str, Link]]:
    edges = storage.parse_json(_ninja(build, 'compdb', '-x'), f"ninja's listing of {build}")
    commands = {os.path.realpath(build / each['output']): each['command'] for each in edges}
    for name, file in files:
        for link in links_in(commands.get(os.path.realpath(build / file), ''), str(build)):
            if link.output.resolve() == (build / file).resolve():
                yield name, link


def _make_links(build: Path) -> Iterator[tuple[str, Link]]:
    """CMake's Makefiles keep each target's link in a folder of the target's name."""
    for script in sorted(build.glob('**/CMakeFiles/*.dir/link.txt')):
        text = storage.read_text(script, driver.MAX_RESPONSE_BYTES)
        yield from (
            (script.parent.stem, each) for each in links_in(text, str(script.parents[2]))[:1]
        )


def find_all(build: Path) -> dict[str, Link]:
    """Finds the executables and shared libraries.

    Two that share a name are named by their paths.
    """
    links: Iterator[tuple[str, Link]] = iter(())
    if (build / 'meson-info').is_dir():
        links = _ninja_links(build, _meson_files(build))
    elif (build / 'CMakeCache.txt').is_file():
        is_ninja = (build / 'build.ninja').is_file()
        links = _ninja_links(build, _cmake_files(build)) if is_ninja else _make_links(build)
    found: dict[str, Link] = {}
    try:
        for name, link in links:
            found[os.path.relpath(link.output, build) if name in found else name] = link
    except (KeyError, IndexError, TypeError):
        raise InputError(f'the list of targets in {build} is damaged; configure it again') from None
    return found


def find(build: Path, name: str) -> Link:
    """By a target's name, or by its file's."""
    found = find_all(build)
    by_file = {
        key: link
        for link in found.values()
        for key in (link.output.name, os.path.relpath(link.output, build))
    }
    if link := (by_file | found).get(name):
        return link
    if not found:
        raise InputError(f'{build} is no CMake or Meson build that links a program; give --link')
    raise InputError(
        f'there is no program {name} in {build}; give one of {", ".join(sorted(found))}'
    )


def given(script: str, build: Path) -> Link:
    """The user's command, or all that `make -n` prints. It runs here or in the build."""
    candidates = [links_in(script, str(each)) for each in (Path.cwd(), build)]
    if not candidates[0]:
        raise InputError('--link has no step that links; give the whole command, with its -o')
    if len(names := sorted({each.output.name for each in candidates[0]})) > 1:
        raise InputError(f'--link links {" and ".join(names)}; give the command of one of them')

    def inputs_found(link: Link) -> int:
        return sum(os.path.exists(os.path.join(link.directory, word)) for word in link.words)

    return max((each[-1] for each in candidates), key=inputs_found)


def cmake_toolchain(build: Path) -> Path | None:
    """The toolchain file that a CMake build was configured with."""
    cache = build / 'CMakeCache.txt'
    text = storage.read_text(cache, _MAX_LISTING_BYTES) if cache.is_file() else ''
    found = re.search(r'^CMAKE_TOOLCHAIN_FILE:\w+=(.+)$', text, re.MULTILINE)
    return build / found[1] if found else None
