"""Finds the link commands of a CMake or Meson build, by the names of its targets."""

import dataclasses
import os
import re
from collections.abc import Iterator
from pathlib import Path

from compiler_opt.errors import CompileError, InputError
from compiler_opt.llvm import driver
from compiler_opt.system import process, storage

_MAX_LISTING_BYTES = 1024 * storage.MEGABYTE
_OBJECT_FOLDER = re.compile(r'(?:^|/)CMakeFiles/([^/]+)\.dir/')


@dataclasses.dataclass(frozen=True)
class Link:
    """A command that links a program, and where it is run."""

    directory: str
    words: tuple[str, ...]  # From the compiler or the linker on, with response files expanded.

    @classmethod
    def parse(cls, command: str, directory: str) -> 'Link | None':
        """The step of a command that links, if one does."""
        try:
            words = driver.split(command)
        except ValueError:
            raise InputError(f'the link command {command[:60]} has an unclosed quote') from None
        for step, folder in driver.steps(words, directory):
            step = driver.expand_response_files(driver.without_wrappers(step), folder)
            if '-o' in step[:-1] and not {'-c', '-E', '-S'} & set(step):
                return cls(folder, tuple(step))
        return None

    @property
    def output(self) -> Path:
        return Path(self.directory, self.words[self.words.index('-o') + 1])


def _ninja_links(build: Path) -> Iterator[tuple[str, Link]]:
    with process.scratch() as folder, Path(folder, 'edges').open('wb') as edges:
        try:
            outcome = process.run(
                ['ninja', '-t', 'compdb', '-x'], 600, cwd=str(build), stdout=edges
            )
            if outcome.status:
                raise CompileError(outcome.problem())
        except CompileError as error:
            raise InputError(f'ninja cannot list {build} ({error}); give --link') from None
        listed = storage.read_json(Path(edges.name), _MAX_LISTING_BYTES)
    for edge in listed:
        if re.search(r'\.(o|obj)\b', edge['file']) and (
            link := Link.parse(edge['command'], str(build))
        ):
            own = _OBJECT_FOLDER.search(edge['file'])
            yield own[1] if own else re.sub(r'^lib(.+)\.so[.\d]*$', r'\1', link.output.name), link


def _make_links(build: Path) -> Iterator[tuple[str, Link]]:
    for script in sorted(build.glob('**/CMakeFiles/*.dir/link.txt')):
        command = ' && '.join(storage.read_text(script, driver.MAX_RESPONSE_BYTES).splitlines())
        if link := Link.parse(command, str(script.parents[2])):
            yield script.parent.stem, link


def find_all(build: Path) -> dict[str, Link]:
    """Executables and shared libraries. A name that two of them have gives way to the path."""
    is_ninja, is_cmake = ((build / name).is_file() for name in ('build.ninja', 'CMakeCache.txt'))
    found: dict[str, Link] = {}
    for name, link in _ninja_links(build) if is_ninja else _make_links(build) if is_cmake else ():
        found[os.path.relpath(link.output, build) if name in found else name] = link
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


def given(command: str, build: Path) -> Link:
    """A command of the user's. It runs here or in the build, wherever more of its inputs are."""
    links = [link for each in (Path.cwd(), build) if (link := Link.parse(command, str(each)))]
    if not links:
        raise InputError('--link has no step that links; give the whole command, with its -o')
    return max(
        links, key=lambda k: sum(os.path.exists(os.path.join(k.directory, w)) for w in k.words)
    )
