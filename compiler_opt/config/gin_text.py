"""Splits gin text into statements with gin's own parser, after fixing common typing slips."""

import re
import tokenize
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

from gin import config_parser

from compiler_opt.errors import InputError
from compiler_opt.system import storage

_SYNTAX_ERRORS = (SyntaxError, tokenize.TokenError, TypeError, ValueError)
_SETTING = re.compile(r'(\s*(?:[\w./]+\s*=|include\s)\s*)(\S.*)')


class Statement(NamedTuple):
    """A binding, a macro, an import or an include, and where it stands."""

    name: str  # A binding's or macro's name, `import` or `include`.
    value: str  # As gin text.
    place: str


class _Reference(str):
    """`@name`, `@name()` or `%name`, which is not looked up yet."""

    __repr__ = str.__str__


class _Parser(list[str]):
    """Runs gin's parser, as its delegate, and lists the macros that it meets."""

    def configurable_reference(self, name: str, evaluate: bool) -> _Reference:
        return _Reference(f'@{name}{"()" * evaluate}')

    def macro(self, name: str) -> _Reference:
        self.append(name)
        return _Reference(f'%{name}')

    def parse(self, text: str) -> list[Any]:
        with warnings.catch_warnings():
            warnings.simplefilter('ignore')  # Python warns of a backslash in a string.
            return list(config_parser.ConfigParser(f'{text}\n', self))


def _normalised(line: str) -> str:
    """Gin has no unquoted strings, curly quotes, `none`, or `;` and `,` after a value."""
    if (found := _SETTING.fullmatch(line)) is None or line.endswith('\\'):
        return line.rstrip(';')
    start, value = found.groups()
    bare = re.split(r'\s#', value)[0].rstrip(';, \t')
    if bare.lower() in ('none', 'null'):
        return f'{start}None'
    for candidate in (value, bare):
        try:
            _Parser().parse(f'x = {candidate}')
            return start + candidate
        except _SYNTAX_ERRORS:
            continue
    if value[0] in '[({@%\'"#':
        return line
    return start + repr(re.sub('^[\u2018\u201c](.*)[\u2019\u201d]$', r'\1', bare))


def statements(text: str, source: str) -> Iterator[Statement]:
    def place(line: int | None) -> str:
        return f'{source}, line {line}' if '\n' in text and line else source

    lines = [line.rstrip() for line in re.split(r'\r\n?|\n', text.replace('\xa0', ' '))]
    try:
        # One depth of indentation is enough for a block, and gin refuses uneven ones.
        parsed = _Parser().parse('\n'.join(re.sub(r'^\s+', ' ', _normalised(x)) for x in lines))
    except RecursionError:
        raise storage.too_deep(source) from None
    except tokenize.TokenError:
        raise InputError(
            f'{source} has a bracket or quote that is never closed; close it'
        ) from None
    except _SYNTAX_ERRORS as error:
        number = min(getattr(error, 'lineno', None) or 1, len(lines))
        raise InputError(
            f'{place(number)}: cannot read {lines[number - 1].strip()[:60]!r}; write it as '
            'Name.parameter = value, and check its quotes and brackets'
        ) from None
    for each in parsed:
        where = place(each.location.line_num)
        if isinstance(each, config_parser.IncludeStatement):
            yield Statement('include', each.filename, where)
        elif isinstance(each, config_parser.ImportStatement):
            yield Statement('import', each.format(), where)
        elif isinstance(each, config_parser.BindingStatement):
            storage.require_shallow(each.value, where)
            name = f'{each.scope}/{each.selector}.{each.arg_name}'.strip('/.')
            yield Statement(name, repr(each.value), where)


def macros(value: str) -> list[str]:
    """The names that a value refers to with %."""
    parser = _Parser()
    parser.parse(_normalised(f'x = {value}'))
    return list(parser)
