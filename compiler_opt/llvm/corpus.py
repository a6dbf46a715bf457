"""A corpus in MLGO's format: each module's bitcode, and the command that compiles it."""

import dataclasses
import json
import os
from collections.abc import Sequence
from pathlib import Path

from compiler_opt import seeds, storage
from compiler_opt.errors import CompileError, InputError
from compiler_opt.llvm import cc1

DESCRIPTION = 'corpus_description.json'
PROFILE = '.profdata'
SUFFIXES = ('.bc', '.cmd', PROFILE)
FORMAT_VERSION = 1
MAX_DESCRIPTION_BYTES = 256 * storage.MEGABYTE
MAX_COMMAND_BYTES = 16 * storage.MEGABYTE


@dataclasses.dataclass(frozen=True, slots=True)
class Module:
    """One translation unit. Its files are read only when it is compiled."""

    root: str
    name: str
    size: int  # Of its bitcode; 0 if that is missing.
    thinlto: bool = False
    override: tuple[str, ...] | None = None

    def path(self, suffix: str) -> Path:
        return Path(self.root, self.name + suffix)

    @property
    def suffixes(self) -> list[str]:
        """Those of the files that a compile may read."""
        return [*SUFFIXES, '.thinlto.bc']

    def arguments(self) -> list[str]:
        """The stored command, without the compiler."""
        if self.override is not None:
            return list(self.override)
        try:
            content = storage.read_bytes(self.path('.cmd'), MAX_COMMAND_BYTES)
        except InputError as error:
            raise CompileError(str(error)) from None
        arguments = os.fsdecode(content).rstrip('\r\n').removesuffix('\0').split('\0')
        if arguments[0] != '-cc1':
            fault = 'does not start with -cc1' if content else 'is empty'
            raise CompileError(f'{self.path(".cmd")} {fault}; extract the corpus again')
        return arguments

    def replay_arguments(self) -> list[str]:
        """The arguments that compile it, but for the output."""
        stored = self.arguments()
        profiles = (str(self.path(PROFILE)), cc1.profile(stored))
        profile = next((path for path in profiles if path and os.path.isfile(path)), None)
        arguments = cc1.with_profile(cc1.for_replay(stored), profile)
        if self.thinlto:
            # Without the second flag the object is silently empty.
            index = self.path('.thinlto.bc')
            arguments += [f'-fthinlto-index={index}', '-mllvm', '-thinlto-assume-merged']
        return [*arguments, '-x', 'ir', str(self.path('.bc'))]


@dataclasses.dataclass(frozen=True)
class Corpus:
    """The modules of one program: they are measured as if linked together."""

    name: str
    root: str
    modules: tuple[Module, ...]

    def fingerprint(self) -> str:
        """Changes when modules come, go or change size, but not when the corpus is moved."""
        return f'{seeds.stable_hash(*(f"{m.name}:{m.size}" for m in self.modules)):016x}'


def load_all(paths: Sequence[str]) -> list[Corpus]:
    """Loads each corpus once, under a name that none of the others has."""
    corpora: dict[str, Corpus] = {}
    for corpus in {corpus.root: corpus for corpus in map(load, paths)}.values():
        name, copies = corpus.name, 1
        while name in corpora:
            copies += 1
            name = f'{corpus.name}-{copies}'
        corpora[name] = dataclasses.replace(corpus, name=name)
    return list(corpora.values())


def load(path: str | Path) -> Corpus:
    root = Path(path).expanduser().resolve()
    root = root.parent if root.name == DESCRIPTION else root
    source = root / DESCRIPTION
    if not source.is_file():
        raise InputError(
            f'{path} is not a corpus: it has no {DESCRIPTION}; make one with `compiler-opt extract`'
        )
    description = storage.read_json(source, MAX_DESCRIPTION_BYTES)
    if not isinstance(description, dict):
        raise InputError(f'{source} is not a JSON object; extract the corpus again')
    storage.check_version(description.get('format_version', 1), FORMAT_VERSION, source)
    names = _strings(description, 'modules', source)
    if not names:
        raise InputError(f'{source} lists no modules; extract a build that compiles C or C++')
    override = _strings(description, 'global_command_override', source) or None
    if override and '<UNSPECIFIED>' in override:
        raise InputError(
            f'global_command_override in {source} is still <UNSPECIFIED>; '
            'put there the clang arguments that compile one module'
        )
    thinlto, folder = bool(description.get('has_thinlto')), str(root)
    modules = []
    for name in sorted(set(names)):
        if name.startswith('/') or '..' in name.split('/') or '\0' in name:
            raise InputError(
                f'{source} names the module {name!r}, which is outside the corpus; '
                'use relative names without ".."'
            )
        try:
            size = os.path.getsize(f'{folder}/{name}.bc')
        except (OSError, ValueError):
            size = 0
        modules.append(Module(folder, name, size, thinlto, override))
    return Corpus(root.name, folder, tuple(modules))


def _strings(description: dict[str, object], key: str, source: Path) -> tuple[str, ...]:
    value = description.get(key) or []
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise InputError(f'"{key}" in {source} must be a list of strings; mend it')
    return tuple(value)


def describe(root: Path, names: Sequence[str]) -> None:
    """Writes the description, which makes the folder a corpus."""
    description = {'format_version': FORMAT_VERSION, 'has_thinlto': False, 'modules': sorted(names)}
    storage.write(root / DESCRIPTION, json.dumps(description, indent=1) + '\n')
