"""Durable writes and bounded reads. A file under its final name is always complete."""

import contextlib
import json
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from compiler_opt.errors import InputError

MEGABYTE = 1 << 20
MAX_NESTING = 32
PARTIAL_SUFFIX = '.partial'

_JSON_STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"')


@contextlib.contextmanager
def scratch_beside(path: Path) -> Iterator[Path]:
    """Yields an unused name on the same file system as `path`, and removes what is left there."""
    partial = path.with_name(f'.{path.name}{PARTIAL_SUFFIX}')
    path.parent.mkdir(parents=True, exist_ok=True)
    remove(partial)
    try:
        yield partial
    finally:
        remove(partial)


@contextlib.contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yields a name beside `path`. The file or new folder made there is then renamed to it."""
    with scratch_beside(path) as partial:
        yield partial
        sync(partial)
        partial.replace(path)


def sync(path: Path) -> None:
    for written in [*path.rglob('*'), path]:
        descriptor = os.open(written, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write(path: Path, content: bytes | str) -> None:
    """Replaces `path` in one step."""
    with staged(path) as partial:
        partial.write_bytes(content if isinstance(content, bytes) else os.fsencode(content))


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def discard(path: Path) -> None:
    """Removes a folder so that no half of it is ever seen under its name."""
    if path.exists():
        doomed = path.with_name(f'.{path.name}.old{PARTIAL_SUFFIX}')
        remove(doomed)
        remove(path.rename(doomed))


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        with path.open('rb') as file:
            size = os.fstat(file.fileno()).st_size  # A pipe has none.
            too_large = size > limit
            content = b'' if too_large else file.read(size or limit + 1)
    except OSError as error:
        raise InputError(f'cannot read {path}: {error.strerror}; check the path') from None
    if too_large or len(content) > limit:
        raise InputError(
            f'{path} is over the limit of {limit // MEGABYTE} MB; check that it is the right file'
        )
    return content


def read_text(path: Path, limit: int) -> str:
    """Reads UTF-8 or UTF-16, with or without a BOM. Other bytes survive as they do in paths."""
    content = read_bytes(path, limit)
    try:
        return content.decode(json.detect_encoding(content), 'surrogateescape')
    except UnicodeDecodeError:
        raise InputError(f'{path} is not text; save it as UTF-8') from None


def parse_json(text: str, source: object) -> Any:
    depth = 0
    for bracket in re.findall(r'[][{}]', _JSON_STRING.sub('', text)):
        depth += 1 if bracket in '[{' else -1
        if depth > MAX_NESTING:
            raise InputError(
                f'{source} nests deeper than the limit of {MAX_NESTING}; '
                'check that it is the right file'
            )
    try:
        with contextlib.suppress(ValueError):
            return json.loads(text, strict=False)
        # Joining the fragments of `clang -MJ` leaves a comma after the last one.
        return json.loads(re.sub(r',(?=\s*\]\s*$)', '', text), strict=False)
    except ValueError as error:
        raise InputError(f'{source} is not valid JSON ({error}); mend it or make it anew') from None


def read_json(path: Path, limit: int) -> Any:
    return parse_json(read_text(path, limit), path)


def check_version(found: object, supported: int, source: object) -> None:
    if not isinstance(found, int) or found < 1:
        raise InputError(f'{source} has no valid format version; restore it or make it anew')
    if found > supported:
        raise InputError(
            f'{source} has format version {found} and this release reads up to {supported}; '
            'upgrade compiler-opt'
        )
