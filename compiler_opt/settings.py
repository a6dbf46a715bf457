"""The base of every gin-bound object, and the annotations that check its values."""

import dataclasses
import functools
import math
import re
import typing
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import gin
from typing_extensions import dataclass_transform

from compiler_opt import progress
from compiler_opt.errors import InputError

# Returns the value as it was meant, or raises a ValueError that says what was wanted.
Reader = Callable[[Any], Any]
_Class = TypeVar('_Class', bound=type)
CONFIGURABLES: list[type] = []


def gin_name(cls: type) -> str:
    """The name that bindings use for a settings class. `GIN_NAME` overrides the class's own."""
    return str(vars(cls).get('GIN_NAME', cls.__name__))


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def configurable(cls: _Class) -> _Class:
    """Makes a subclass of `Settings` a frozen dataclass whose fields are gin's bindings."""
    register = gin.configurable(gin_name(cls), module=cls.__module__)
    CONFIGURABLES.append(register(dataclasses.dataclass(frozen=True)(cls)))
    return typing.cast(_Class, CONFIGURABLES[-1])


class Settings:
    """A frozen dataclass whose values are checked, and read as meant, when it is made."""

    def __post_init__(self) -> None:
        cls: type = type(self)
        for name, (reader, optional) in _readers(cls).items():
            value = getattr(self, name)
            try:
                meant = None if value is None and optional else reader(value)
            except ValueError as wanted:
                raise InputError(
                    f'{gin_name(type(self))}.{name} is {repr(value)[:80]}; make it {wanted}'
                ) from None
            object.__setattr__(self, name, meant)
        self.check()

    def check(self) -> None:
        """Raises an InputError if the values do not go together."""

    def at_most(self, **limits: int) -> None:
        """For sizes that would not fit in memory."""
        for name, limit in limits.items():
            if (value := getattr(self, name)) > limit:
                raise InputError(
                    f'{gin_name(type(self))}.{name} is {value}, too large for memory; '
                    f'make it at most {limit:,}'
                )

    def at_most_one(self, *names: str) -> None:
        chosen = [f'{gin_name(type(self))}.{n}' for n in names if getattr(self, n) is not None]
        if len(chosen) > 1:
            raise InputError(f'{" and ".join(chosen)} are both set; keep one of them')


@functools.cache
def _readers(cls: Any) -> dict[str, tuple[Reader, bool]]:
    readers = {}
    for field in dataclasses.fields(cls):
        parts = typing.get_args(field.type)
        optional = type(None) in parts
        for reader in getattr(parts[0] if optional else field.type, '__metadata__', ()):
            readers[field.name] = (reader, optional)
    return readers


def _number(kind: type, wanted: str, allowed: Callable[[float], bool]) -> Reader:
    def read(value: Any) -> Any:
        try:
            number = math.nan if isinstance(value, bool) else float(value)
        except (TypeError, ValueError, OverflowError):
            number = math.nan
        if not (math.isfinite(number) and allowed(number) and kind(number) == number):
            raise ValueError(wanted)
        return value if type(value) is kind else kind(number)

    return read


def one_of(*choices: str) -> Reader:
    def read(value: Any) -> Any:
        if value not in choices:
            raise ValueError(f'one of {", ".join(map(repr, choices))}')
        return value

    return read


def instance_of(kind: Any, wanted: str) -> Reader:
    """Takes `@Name` for `@Name()`."""

    def read(value: Any) -> Any:
        value = value() if isinstance(value, type) else value
        if not isinstance(value, kind):
            raise ValueError(wanted)
        return value

    return read


def list_of(item: Reader) -> Reader:
    def read(value: Any) -> tuple[Any, ...]:
        try:
            return tuple(map(item, value if isinstance(value, list | tuple) else [value]))
        except ValueError as wanted:
            raise ValueError(f'a list in which each item is {wanted}') from None

    return read


def by_name(item: Reader) -> Reader:
    def read(value: Any) -> dict[str, Any]:
        if not isinstance(value, dict):
            raise ValueError("a dictionary like {'name': value}")
        try:
            return {str(name): item(each) for name, each in value.items()}
        except ValueError as wanted:
            raise ValueError(f'a dictionary in which each value is {wanted}') from None

    return read


def text(value: Any) -> str:
    if not isinstance(value, str) or '\0' in value:
        raise ValueError('text in quotes')
    return value


def function(value: Any) -> Any:
    if not callable(value):
        raise ValueError('a function, written as @name')
    return value


def _flag(value: Any) -> bool:
    if str(value).lower() not in ('true', 'false', '1', '0'):
        raise ValueError('True or False')
    return str(value).lower() in ('true', '1')


def _seconds(value: Any) -> float:
    part = (
        r'(\d+\.?\d*)\s*(?:(d)(?:ays?)?|(h)(?:ours?|rs?)?|(m)(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)'
    )
    written = str(value).strip().lower()
    if re.fullmatch(rf'(?:{part}\s*)+', written):
        factors = {'d': 86400, 'h': 3600, 'm': 60, '': 1}
        value = sum(float(n) * factors[''.join(unit)] for n, *unit in re.findall(part, written))
    return float(_number(float, "seconds, or text like '90m' or '2h'", lambda n: n > 0)(value))


def _bytes(value: Any) -> int:
    wanted = "a number of bytes, or text like '64K', '1.5M' or '0x10000'"
    written = re.sub('[ ,_]', '', str(value).lower())
    found = re.fullmatch(
        r'(?:(0x[0-9a-f]{1,16})|(\d{1,18}(?:\.\d*)?))(?:([km])i?)?(?:b|bytes)?', written
    )
    if not found:
        raise ValueError(wanted)
    number = int(found[1], 16) if found[1] else float(found[2])
    return int(number * {'k': 1 << 10, 'm': 1 << 20}.get(found[3], 1))


count = _number(int, 'a whole number of at least 1', lambda n: n >= 1)
non_negative = _number(float, 'a number of at least 0', lambda n: n >= 0)

Count = Annotated[int, count]
Whole = Annotated[int, _number(int, 'a whole number of at least 0', lambda n: n >= 0)]
Number = Annotated[float, _number(float, 'a number', lambda n: True)]
Positive = Annotated[float, _number(float, 'a number above 0', lambda n: n > 0)]
NonNegative = Annotated[float, non_negative]
Share = Annotated[float, _number(float, 'a number from 0 to below 1', lambda n: 0 <= n < 1)]
Bytes = Annotated[int, _bytes]
Flag = Annotated[bool, _flag]
Text = Annotated[str, text]
Seconds = Annotated[float, _seconds]
When = Annotated[progress.Point, progress.Point.parse]
Scheduled = Annotated[progress.Schedule, progress.Schedule.parse]
