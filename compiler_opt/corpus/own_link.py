"""Describes firmware that keeps its own linker, and whose sources can stay with its own compiler.

Only the objects change. The user's linker runs the user's command and script in every build, so
nothing is translated into lld's dialect.
"""

import dataclasses
import functools
import os
import re
import shutil
from collections.abc import Mapping
from typing import Any

from compiler_opt.errors import CompileError, InputError
from compiler_opt.llvm import elf, linker_command
from compiler_opt.system import process

STACK_NOTE = '.note.GNU-stack'
_VARIABLES = ('COLLECT_GCC', 'COLLECT_GCC_OPTIONS')


@dataclasses.dataclass(frozen=True)
class OwnLink:
    """The `own` entry of a link's description."""

    linker: str  # Its absolute path.
    version: str  # The first line of its `--version`.
    # For inputs that GCC's LTO compiles in the link: the linker's words, and their environment.
    plugin: tuple[str, ...] = ()
    environment: Mapping[str, str] = dataclasses.field(default_factory=dict)
    # Clang marks each object's stack, and GNU ld warns if only some objects have that note.
    drops_stack_note: bool = False
    lto_flags: tuple[str, ...] = ()  # For lld, if it merges some of clang's sources first.
    # By module: why its source stays with the build's compiler. Those of `deeper` need more stack
    # under plain clang, so they stay unless the stack may grow.
    kept: Mapping[str, str] = dataclasses.field(default_factory=dict)
    deeper: Mapping[str, str] = dataclasses.field(default_factory=dict)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> 'OwnLink':
        """Raises KeyError, TypeError, ValueError or AttributeError if it is damaged."""
        if not linker_command.is_linker(stored['linker']):
            raise ValueError(stored['linker'])
        lists = {key: tuple(map(str, stored[key])) for key in ('plugin', 'lto_flags')}
        tables = {key: dict(stored[key].items()) for key in ('environment', 'kept', 'deeper')}
        fields: dict[str, Any] = lists | tables | {'drops_stack_note': stored['drops_stack_note']}
        return cls(stored['linker'], str(stored['version']), **fields)

    def find_linker(self) -> str:
        """The linker on this machine. Raises InputError unless it is the captured version."""
        folder, name = os.path.split(self.linker)
        # GCC's own `ld` lies in TRIPLE/bin, and is on the PATH as TRIPLE-ld.
        names = self.linker, f'{os.path.basename(os.path.dirname(folder))}-{name}', name
        tools = [each.removeprefix('-plugin-opt=') for each in self.plugin[1:3]]
        for path in filter(None, map(shutil.which, names)):
            if version_of(path) == self.version and all(map(os.path.exists, tools)):
                return path
        raise InputError(
            f'this corpus is linked by {self.linker}, "{self.version}", which '
            f'{os.uname().nodename} lacks; install that toolchain there, or extract again'
        )

    def companion(self, name: str) -> list[str]:
        """The command for the toolchain's `ar` or `nm`, able to read GCC's LTO objects."""
        beside = re.sub(r'ld(\.\w+)?(-\d+)?$', name, self.find_linker())
        return [shutil.which(beside) or name, *(f'--plugin={each}' for each in self.plugin[1:2])]

    def adapted(self, object_file: bytes) -> bytes:
        """Adapts one of clang's objects to the user's linker.

        An empty section may have any name.
        """
        if not (self.drops_stack_note and object_file.startswith(elf.MAGIC)):
            return object_file
        before, found, after = object_file.rpartition(f'{STACK_NOTE}\0'.encode())
        return before + found.replace(b'.note.', b'.none.') + after

    def plugin_words(self, scratch: os.PathLike[str]) -> list[str]:
        """GCC's plugin needs a file for its symbols, which goes into `scratch`."""
        resolution = f'-plugin-opt=-fresolution={os.fspath(scratch)}/resolution'
        return [*self.plugin, *[resolution] * bool(self.environment)]

    def variables(self) -> dict[str, str]:
        """The linker's environment. Its messages are read, so they must be in English."""
        given = {name: str(self.environment[name]) for name in _VARIABLES if self.environment}
        return os.environ | given | {'LC_ALL': 'C'}


@functools.cache
def version_of(linker: str) -> str:
    try:
        return os.fsdecode(process.run([linker, '--version'], 60).output).partition('\n')[0]
    except CompileError:
        return ''
