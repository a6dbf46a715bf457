"""A corpus in MLGO's format: each module's bitcode, and the command that compiles it."""

import contextlib
import dataclasses
import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from compiler_opt.corpus import link_archive
from compiler_opt.corpus.own_link import OwnLink
from compiler_opt.errors import CompileError, InputError
from compiler_opt.llvm import cc1, options
from compiler_opt.llvm.shipping import Shipping
from compiler_opt.llvm.sites import Phase
from compiler_opt.system import locks, seeds, storage

DESCRIPTION = 'corpus_description.json'
PROFILE, SAMPLE_PROFILE = '.profdata', '.sampleprof'
SHIPPING = '.shipping'
SUFFIXES = ('.bc', '.cmd', PROFILE, SAMPLE_PROFILE, SHIPPING)
PRE_LINK = '.lto'  # Ends the name of a module that compiles to bitcode for the link.
# Format 2 added the link, 3 `protect`, 4 the link's directory and a link with no sources, and 5 the
# user's own linker. Each corpus is written in the oldest format that can hold it.
FORMAT_VERSION = 5
MAX_DESCRIPTION_BYTES = 256 * storage.MEGABYTE
MAX_COMMAND_BYTES = 16 * storage.MEGABYTE


@dataclasses.dataclass(frozen=True, slots=True)
class Module:
    """One translation unit. Its files are read only when it is compiled."""

    root: str
    name: str
    size: int  # The bytes of its bitcode, or 0 if that file is missing.
    thinlto: bool = False
    override: tuple[str, ...] | None = None
    digest: str = dataclasses.field(default='', compare=False)  # See `Corpus.pinned`.
    pre_link: bool = False  # It compiles to bitcode, for an LTO link.
    merged: bool = False  # It is the one module that full LTO optimises.
    is_link: bool = False  # It stands for `link.tar` in a job that links.

    def path(self, suffix: str) -> Path:
        return Path(self.root, self.name + suffix)

    @property
    def source_name(self) -> str:
        """The name of its source's module, also if this one compiles to bitcode for the link."""
        return self.name.removesuffix(PRE_LINK) if self.pre_link else self.name

    @property
    def suffixes(self) -> list[str]:
        """The suffixes of the files that a compile may read."""
        return ['.tar'] if self.is_link else [*SUFFIXES, '.thinlto.bc']

    @property
    def has_profile(self) -> bool:
        return self.path(PROFILE).exists() or self.path(SAMPLE_PROFILE).exists()

    def content(self) -> str:
        """A digest of all that its compile reads, as that is now."""
        stem = f'{self.root}/{self.name}'
        files = storage.digest(*(stem + suffix for suffix in self.suffixes))
        return files if self.override is None else f'{files}{seeds.stable_hash(*self.override):x}'

    def require_unchanged(self) -> None:
        if self.digest and self.content() != self.digest:
            raise InputError(
                f'{self.name} in {self.root} changed while it was in use; restore the corpus and '
                'run the same command, or warmstart a new --root_dir from this run'
            )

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

    def shipping(self) -> Shipping | None:
        """What its program's link keeps of it, if the corpus knows."""
        if not (path := self.path(SHIPPING)).exists():
            return None
        try:
            stored = storage.read_json(path, MAX_DESCRIPTION_BYTES)
            roots = None if stored['roots'] is None else frozenset(map(str, stored['roots']))
            copies = {unit: max(1, int(count)) for unit, count in stored['copies'].items()}
            return Shipping(roots, copies, bool(stored['sole']))
        except (InputError, KeyError, TypeError, ValueError, AttributeError):
            raise CompileError(f'{path} is damaged; extract the corpus again') from None

    def replay_arguments(self) -> list[str]:
        """The arguments that compile it, but for the output."""
        stored = self.arguments()
        profiles = (str(self.path(PROFILE)), cc1.profile(stored))
        profile = next((path for path in profiles if path and os.path.isfile(path)), None)
        arguments = cc1.with_profile(cc1.for_replay(stored), profile)
        if (sampled := self.path(SAMPLE_PROFILE)).exists():
            arguments.append(f'{cc1.SAMPLE_PROFILE}{sampled}')
        if self.thinlto:
            # Without the second flag the object is silently empty.
            index = self.path('.thinlto.bc')
            arguments += [f'-fthinlto-index={index}', '-mllvm', '-thinlto-assume-merged']
        return [*arguments, '-x', 'ir', str(self.path('.bc'))]


@dataclasses.dataclass(frozen=True)
class Corpus:
    """The modules of one program, one for each source, and its link if that was captured."""

    name: str
    root: str
    modules: tuple[Module, ...]
    link: link_archive.Description | None = dataclasses.field(default=None, compare=False)
    lto_modules: tuple[Module, ...] = ()  # The inputs of an LTO link, and its back ends.
    link_digest: str = ''  # See `pinned`.
    protect: tuple[str, ...] = ()  # The globs of `extract --protect`.

    @property
    def units(self) -> tuple[Module, ...]:
        """Its sources' modules or, if it was captured from its link alone, LTO's."""
        return self.modules or self.lto_modules

    @property
    def arguments(self) -> list[str]:
        """The command of its first module that has one. It names the target and the processor."""
        for module in self.units:
            with contextlib.suppress(CompileError):
                return module.arguments()
        return []

    @property
    def triple(self) -> str:
        """Its target. A command that names none is for this machine."""
        return cc1.triple(self.arguments) or f'{os.uname().machine}-linux'

    @property
    def offered_options(self) -> list[options.Choice]:
        """The options that can pay for it, and are safe for it."""
        phases = (Phase.COMPILE,) * bool(self.modules) + (Phase.LINK,) * self.is_lto
        has_threads = bool(self.link and self.link.back_ends)
        return options.offered(self.triple, phases, has_threads, cc1.abi(self.arguments))

    @property
    def is_hosted(self) -> bool:
        """Whether it runs under an operating system."""
        return cc1.is_hosted(self.triple)

    @property
    def needs_fitting(self) -> bool:
        """Whether a build applies only a policy that was fitted to its link."""
        return bool(self.own) or not self.is_hosted

    @property
    def is_lto(self) -> bool:
        return bool(self.link and self.link.is_lto)

    @property
    def link_kind(self) -> str:
        return 'real' if self.link else 'stand-in'

    @property
    def link_inputs(self) -> list[Module]:
        """The modules whose outputs are linked."""
        early = {m.source_name: m for m in self.lto_modules if m.pre_link}
        return [early.get(module.name, module) for module in self.modules]

    @property
    def own(self) -> OwnLink | None:
        """Its link, if the user's own linker runs that."""
        return self.link.own if self.link else None

    def clang_sources(self, may_grow_stack: bool = False) -> frozenset[str]:
        """The names of the modules that clang may build."""
        own = self.own
        kept = {*own.kept, *(() if may_grow_stack else own.deeper)} if own else set()
        return frozenset(module.name for module in self.modules) - kept

    def trainable(self, with_merged: bool) -> list[Module]:
        """The modules that compile to code that ships."""
        late = [m for m in self.lto_modules if m.thinlto or (m.merged and with_merged)]
        dead = set(self.link.dead if self.link else ())
        return [module for module in (*self.modules, *late) if module.name not in dead]

    def fingerprint(self) -> str:
        """A hash of the modules' names and sizes. It orders corpora, but is not unique."""
        return f'{seeds.stable_hash(*(f"{m.name}:{m.size}" for m in self.units)):016x}'

    def pinned(self) -> 'Corpus':
        """A copy that records each module's digest, so that a later change is noticed."""
        modules, others = (
            tuple(dataclasses.replace(module, digest=module.content()) for module in each)
            for each in (self.modules, self.lto_modules)
        )
        links = (self.link, *self.link.others) if self.link else ()
        link = storage.digest(*(Path(self.root, each.file) for each in links)) if links else ''
        return dataclasses.replace(self, modules=modules, lto_modules=others, link_digest=link)

    def digest(self) -> str:
        """A hash of a pinned corpus's content, which does not depend on its path."""
        parts = [f'{m.name}:{m.thinlto}:{m.digest}' for m in (*self.modules, *self.lto_modules)]
        return f'{seeds.stable_hash(*parts, *filter(None, [self.link_digest, *self.protect])):016x}'


class ModuleNames:
    """What the modules of several corpora are called, for people and in stored files."""

    def __init__(self, corpora: Sequence[Corpus]) -> None:
        self._corpora = {corpus.root: corpus.name for corpus in reversed(corpora)}
        self._fingerprints = {corpus.root: corpus.fingerprint() for corpus in corpora}
        if len(set(self._fingerprints.values())) < len(self._fingerprints):
            self._fingerprints = {corpus.root: corpus.digest() for corpus in corpora}

    def corpus_of(self, module: Module) -> str:
        return self._corpora[module.root]

    def label(self, module: Module) -> str:
        return f'{self.corpus_of(module)}/{module.name}'

    def key(self, module: Module) -> str:
        """Names a module in a way that survives a move of its corpus."""
        return f'{self._fingerprints[module.root]}/{module.name}'


@contextlib.contextmanager
def in_use(corpora: Sequence[Corpus]) -> Iterator[None]:
    """Stops `extract` from replacing these corpora, and waits if it is replacing one now."""
    with contextlib.ExitStack() as stack:
        for corpus in corpora:
            stack.enter_context(locks.held(Path(corpus.root), shared=True))
        yield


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
    link, others = _link(description.get('link'), source), []
    if not (names or (link and link.is_lto)):
        raise InputError(f'{source} lists no modules; extract a build that compiles C or C++')
    override = _strings(description, 'global_command_override', source) or None
    if override and '<UNSPECIFIED>' in override:
        raise InputError(
            f'global_command_override in {source} is still <UNSPECIFIED>; '
            'put there the clang arguments that compile one module'
        )
    thinlto, folder = bool(description.get('has_thinlto')), str(root)

    def module(name: str, **kind: Any) -> Module:
        if name.startswith('/') or '..' in name.split('/') or '\0' in name:
            raise InputError(
                f'{source} names the module {name!r}, which is outside the corpus; '
                'use relative names without ".."'
            )
        try:
            size = os.path.getsize(f'{folder}/{name}.bc')
        except (OSError, ValueError):
            size = 0
        return Module(folder, name, size, **kind)

    modules = [module(name, thinlto=thinlto, override=override) for name in sorted(set(names))]
    if link:
        early = sorted(name for name in link.objects.values() if name.endswith(PRE_LINK))
        others += [module(name, pre_link=True) for name in early]
        others += [module(name, thinlto=True) for name in link.back_ends]
        others += [module(name, merged=True) for name in link.merged]
    protect = _strings(description, 'protect', source)
    return Corpus(root.name, folder, tuple(modules), link, tuple(others), protect=protect)


def _link(value: Any, source: Path) -> link_archive.Description | None:
    try:
        if value is None:
            return None
        objects = {str(digest): str(name) for digest, name in value['objects'].items()}
        built = value['built_bytes'] and int(value['built_bytes'])
        lists = ('dead', 'back_ends', 'merged', 'needed_by_path')
        more: dict[str, Any] = {key: _strings(value, key, source) for key in lists}
        more |= {key: str(value.get(key, '')) for key in ('folder', 'directory', 'built_by')}
        more |= {key: bool(value.get(key)) for key in ('too_large', 'needs_room')}
        if more['directory'].startswith('/') or '..' in more['directory'].split('/'):
            raise ValueError
        more['file'] = file = str(value.get('file', link_archive.FILE))
        if not re.fullmatch(r'link(-\d+)?\.tar', file):
            raise ValueError
        more['own'] = OwnLink.from_json(value['own']) if value.get('own') else None
        more['others'] = tuple(
            filter(None, (_link(each, source) for each in value.get('others', ())))
        )
        return link_archive.Description(str(value['program']), built, objects, **more)
    except (KeyError, TypeError, ValueError, AttributeError):
        raise InputError(f'"link" in {source} is damaged; extract the corpus again') from None


def _strings(description: dict[str, object], key: str, source: Path) -> tuple[str, ...]:
    value = description.get(key) or []
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise InputError(f'"{key}" in {source} must be a list of strings; fix it')
    return tuple(value)


def describe(
    root: Path,
    names: Sequence[str],
    link: link_archive.Description | None = None,
    protect: Sequence[str] = (),
) -> None:
    """Writes the description, which makes the folder a corpus."""
    description = {'format_version': 1, 'has_thinlto': False, 'modules': sorted(names)}
    if protect:
        description |= {'format_version': 3, 'protect': sorted(set(protect))}
    if link:
        description |= {'format_version': 5 if link.own else 4, 'link': dataclasses.asdict(link)}
    storage.write(root / DESCRIPTION, json.dumps(description, indent=1) + '\n')


def describe_shipping(module: Module, shipping: Shipping) -> None:
    roots = None if shipping.roots is None else sorted(shipping.roots)
    module.path(SHIPPING).write_text(json.dumps(vars(shipping) | {'roots': roots}, sort_keys=True))
