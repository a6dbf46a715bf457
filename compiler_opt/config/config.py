"""Reads gin files and bindings, with an error that says what to change for each mistake."""

import dataclasses
import difflib
import inspect
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import gin

import compiler_opt
from compiler_opt.agents import settings as settings  # These imports register names with gin.
from compiler_opt.algorithms import actor_critic as actor_critic
from compiler_opt.algorithms import evolution as evolution
from compiler_opt.algorithms import ppo as ppo
from compiler_opt.config import gin_text, mlgo
from compiler_opt.config.gin_text import Statement
from compiler_opt.errors import InputError
from compiler_opt.moves import tuning as tuning
from compiler_opt.problems import PROBLEMS
from compiler_opt.progress import Point, Schedule
from compiler_opt.settings import CONFIGURABLES, Settings, gin_name
from compiler_opt.system import storage, user_modules
from compiler_opt.training import sampling
from compiler_opt.training import trainer as trainer

T = TypeVar('T')

DEFAULT_PROBLEM = 'size'
_PROBLEM, _WITH_A_FILE = 'Trainer.problem', ('size', 'inlining')
MAX_BYTES = storage.MEGABYTE
MAX_FILES = 64  # A limit of docs/limits.md, which ends a loop of includes.
_CLANG_MACRO = 'clang_path'


def shipped_folder() -> Path:
    """`configs/`: inside the package when it is installed, beside it in a checkout."""
    package = Path(compiler_opt.__file__).parent
    return package / 'configs' if (package / 'configs').is_dir() else package.parent / 'configs'


def _settings_classes() -> dict[str, Any]:
    classes = sorted(CONFIGURABLES, key=gin_name)
    return {gin_name(cls): cls for cls in classes if cls.__module__.startswith('compiler_opt.')}


def _parameters(cls: Any) -> dict[str, Any]:
    """The bindable parameters and their defaults, without the parts that have their own names."""
    return {
        field.name: field.default_factory if callable(field.default_factory) else field.default
        for field in dataclasses.fields(cls)
        if not (inspect.isclass(field.type) and issubclass(field.type, Settings))
    }


def _defaults() -> dict[str, str]:
    return {
        f'{name}.{parameter}': _literal(default)
        for name, cls in _settings_classes().items()
        for parameter, default in _parameters(cls).items()
    }


@dataclasses.dataclass
class Config:
    """The statements that were applied. Gin itself holds their effect."""

    imports: list[str] = dataclasses.field(default_factory=list)
    bindings: dict[str, str] = dataclasses.field(default_factory=dict)
    notices: list[str] = dataclasses.field(default_factory=list)
    names_problem: bool = False  # Whether the user's files or bindings chose it.
    typed: set[str] = dataclasses.field(default_factory=set)  # The names that the user bound.
    changed: set[str] = dataclasses.field(default_factory=set)  # The names whose value changed.
    _files_read: int = 0
    # The locations of the shipped configs' statements.
    _shipped: set[str] = dataclasses.field(default_factory=set)

    @property
    def clang_path(self) -> str | None:
        if _CLANG_MACRO not in self.bindings:
            return None
        value = gin.query_parameter(f'%{_CLANG_MACRO}')
        return None if value is None else str(value)

    def build(self, factory: Callable[[], T]) -> T:
        """Calls something gin-bound, leaving out the lines that gin adds to an error."""
        try:
            return factory()
        except InputError as error:
            raise InputError(str(error).splitlines()[0]) from None
        except (TypeError, ValueError, RuntimeError) as error:
            cause = str(error).splitlines()[0]
            raise InputError(f'the config cannot be built ({cause}); check its bindings') from None

    def operative(self) -> str:
        """Every binding with its value, as a gin file."""
        lines = [f'{name} = {value}' for name, value in (_defaults() | self.bindings).items()]
        return '\n'.join([*self.imports, *lines]) + '\n'

    def bind(self, name: str, value: object) -> None:
        self._apply(Statement(name, repr(value), ''), (), ())

    def _read_file(self, name: str, beside: Path | None = None) -> Iterator[Statement]:
        self._files_read += 1
        if self._files_read > MAX_FILES:
            raise InputError(
                f'over {MAX_FILES} gin files are read; check that {name} does not loop'
            )
        path = find_file(name, beside)
        if str(path.parent) not in sys.path:
            # So that the gin file can import modules that lie beside it.
            sys.path.append(str(path.parent))
        for each in self._read_text(storage.read_text(path, MAX_BYTES), str(name), path.parent):
            if path.parent == shipped_folder().resolve():
                self._shipped.add(each.place)
            yield each

    def _read_text(self, text: str, source: str, folder: Path | None) -> Iterator[Statement]:
        for statement in gin_text.statements(text, source):
            if statement.name == 'include':
                yield from self._read_file(statement.value, folder)
            else:
                yield statement

    def _apply(
        self, statement: Statement, macros: Collection[str], values: Collection[str]
    ) -> None:
        name, value, place = statement
        if name == 'import':
            gin.parse_config(value)  # `load` has imported it. This applies any `as`.
            self.imports.append(value)
            return
        selector = _selector(statement, macros, values)
        try:
            gin.parse_config(f'{selector} = {value}')
        except SyntaxError:
            raise InputError(f'{place}: {name} is {value[:60]}; give a finite value') from None
        except (ValueError, KeyError) as error:
            cause = str(error).splitlines()[0]
            raise InputError(
                f'{place}: {cause} {_suggestion(value if "@" in value else name)}'
            ) from None
        self.bindings[name] = value


def find_file(name: str, beside: Path | None = None) -> Path:
    path, shipped = Path(name).expanduser(), shipped_folder()
    # MLGO includes by a path from its repository's root, which is above the including file.
    places = [*([beside / path] if beside else []), path, shipped / name.removeprefix('configs/')]
    places += [*(above / path for above in beside.parents), beside / path.name] if beside else []
    for place in places:
        if place.is_file():
            return place.resolve()
    names = ', '.join(sorted(each.name for each in shipped.glob('*.gin')))
    raise InputError(f'the gin file {name} does not exist; give a path, or one of {names}')


def _known_names() -> list[str]:
    classes = _settings_classes()
    names = [f'{name}.{p}' for name, cls in classes.items() for p in _parameters(cls)]
    names += [f'{sampling.name_contains.__name__}.parts', f'{sampling.smaller_than.__name__}.size']
    return [*names, _CLANG_MACRO]


def _suggestion(name: str) -> str:
    known = _known_names()
    if '@' in name:
        known = [f'@{each}()' for each in _settings_classes()]
    if name.endswith('.patience'):  # `Annealing` has one too, but does not stop the run.
        return 'Did you mean ImprovementPatience.patience?'
    same_parameter = [each for each in known if each.endswith('.' + name.rpartition('.')[2])]
    close = difflib.get_close_matches(name[:100], same_parameter or known, 1, cutoff=0)
    return f'Did you mean {close[0]}?'


def _selector(statement: Statement, macros: Collection[str], values: Collection[str]) -> str:
    """The selector to give gin.

    Our names are spelt in full, since TF-Agents registers some of the same names.
    """
    name, _, place = statement
    owner, _, parameter = name.rpartition('.')
    if '/' in owner and not any(f'@{name.rpartition("/")[0]}/' in value for value in values):
        raise InputError(
            f'{place}: nothing enters the scope of {name}, so it would have no effect; '
            f'write {name.rpartition("/")[2]}'
        )
    if cls := _settings_classes().get(owner):
        if parameter in _parameters(cls):
            return f'{cls.__module__}.{name}'
    elif owner or name == _CLANG_MACRO or name in macros:
        return name
    raise InputError(f'{place}: there is no binding {name}. {_suggestion(name)}')


def _literal(value: Any) -> str:
    if isinstance(value, Point):
        return repr(f'{value.amount:g} {value.unit}')
    if isinstance(value, Schedule):
        return repr(value.knots[0][1])
    return f'@{value.__name__}()' if inspect.isclass(value) else repr(value)


def _is_same(value: str, other: str | None) -> bool:
    return value.removesuffix('.0') == str(other).removesuffix('.0')


def _module_of(statement: Statement) -> str:
    """From `import a.b` or `from a import b`, with or without an `as`."""
    words = statement.value.split()
    return f'{words[1]}.{words[3]}' if words[0] == 'from' else words[1]


def imported_by(text: str) -> list[str]:
    """The modules that a run's stored config names."""
    found = gin_text.statements(text, "the run's config.gin")
    return [_module_of(each) for each in found if each.name == 'import']


def load(
    files: Sequence[str], bindings: Sequence[str], problem: str = DEFAULT_PROBLEM, stored: str = ''
) -> Config:
    """Replaces gin's state with a run's stored config, these files, and then these bindings.

    size.gin or inlining.gin is read first, for the problem that they name, or else for `problem`.
    A user's subclass gets its parent's.
    """
    gin.clear_config()
    config = Config()
    found = list(config._read_text(stored, "the run's config.gin", None))
    found += [each for name in files for each in config._read_file(name)]
    for binding in bindings:
        found += config._read_text(binding, '--gin_bindings', None)
    found, config.notices = mlgo.translate_all(found)
    if found and found[0].name == 'include':
        found[:1] = config._read_file(str(shipped_folder() / found[0].value))
    named = [each.value.strip('\'"') for each in found if each.name == _PROBLEM]
    config.names_problem = bool(named)
    for each in (each for each in found if each.name == 'import'):
        try:
            user_modules.load(_module_of(each))
        except InputError as error:
            raise InputError(f'{each.place}: {error}') from None
    problem = [problem, *named][-1]
    problem = (problem in PROBLEMS and PROBLEMS[problem].parent) or problem
    if problem in _WITH_A_FILE:
        found[:0] = config._read_file(str(shipped_folder() / f'{problem}.gin'))
    used = {m for each in found if each.name != 'import' for m in gin_text.macros(each.value)}
    if unset := sorted(used - {each.name for each in found}):
        raise InputError(f'the macro %{unset[0]} is used but not set; add {unset[0]} = VALUE')
    values = [each.value for each in found]
    # A user's copy of the problem's own config changes nothing, even if another algorithm runs.
    own = shipped_folder() / f'{problem}.gin'
    usual = {each[:2] for each in config._read_file(str(own))} if own.is_file() else set()
    for statement in found:
        if statement.place not in config._shipped:
            config.typed.add(name := statement.name)
            was = (_defaults() | config.bindings).get(name)
            if not (_is_same(statement.value, was) or statement[:2] in usual):
                config.changed.add(name)
        config._apply(statement, used, values)
    return config
