"""Durable writes and bounded reads. A file under its final name is always complete."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import xxhash

from compiler_opt.errors import InputError
from compiler_opt.system import locks

MEGABYTE = 1 << 20
MAX_NESTING = 32  # A limit of docs/limits.md.
PARTIAL_SUFFIX = '.partial'
# Caches the digests of large hard-linked files, such as a profile that every module shares.
_linked: dict[tuple[int, ...], bytes] = {}


def cache() -> Path:
    """The folder for what can be fetched or built again."""
    return Path(os.environ.get('XDG_CACHE_HOME') or Path.home() / '.cache', 'compiler-opt')


@contextlib.contextmanager
def scratch_beside(path: Path, wait: bool = True) -> Iterator[Path]:
    """Yields an unused name on the same file system as `path`, and removes what is left there.

    One process at a time has it. Without `wait`, the second gets a BlockingIOError.
    """
    partial = path.with_name(f'.{path.name}{PARTIAL_SUFFIX}')
    path.parent.mkdir(parents=True, exist_ok=True)
    with locks.name(path, wait):
        remove(partial)
        try:
            yield partial
        finally:
            remove(partial)


@contextlib.contextmanager
def staged(path: Path, wait: bool = True) -> Iterator[Path]:
    """Yields a name beside `path`. The file or folder made there then takes its place."""
    with scratch_beside(path, wait) as partial:
        yield partial
        sync(partial)
        with _set_aside(path) if partial.is_dir() and path.is_dir() else contextlib.nullcontext():
            partial.replace(path)


@contextlib.contextmanager
def _set_aside(path: Path) -> Iterator[None]:
    doomed = path.with_name(f'.{path.name}.old{PARTIAL_SUFFIX}')
    remove(doomed)
    path.rename(doomed)
    yield
    remove(doomed)


@contextlib.contextmanager
def plainly_named(folder: Path) -> Iterator[str]:
    """Another name for a folder, for TensorFlow, which reads a path as a pattern."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield f'/proc/self/fd/{descriptor}/.'
    finally:
        os.close(descriptor)


def digest(*paths: Path | str) -> str:
    """A hash of the files' contents. A file that cannot be read counts as absent."""
    return xxhash.xxh3_128_hexdigest(b';'.join(map(_file_digest, paths)))


def digest_of(content: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(content)


def _file_digest(path: Path | str) -> bytes:
    try:
        with open(path, 'rb', buffering=0) as file:
            about, hashed = os.fstat(file.fileno()), xxhash.xxh3_128()
            inode = (about.st_dev, about.st_ino, about.st_size, about.st_ctime_ns)
            if inode in _linked:
                return _linked[inode]
            while chunk := file.read(MEGABYTE):
                hashed.update(chunk)
    except (OSError, ValueError):
        return b''
    if about.st_nlink > 1 and about.st_size > MEGABYTE:
        _linked[inode] = hashed.digest()
    return hashed.digest()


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
        partial.write_bytes(os.fsencode(content))


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def discard(path: Path) -> None:
    """Removes a folder so that no half of it is ever seen under its name."""
    if path.exists():
        with _set_aside(path):
            pass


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
    """Reads UTF-8. Other bytes survive as they do in paths."""
    text = read_bytes(path, limit).decode('utf-8-sig', 'surrogateescape')
    if '\0' in text:
        raise InputError(f'{path} is UTF-16, or is not text; save it as UTF-8')
    return text


def too_deep(source: object) -> InputError:
    return InputError(f'{source} nests deeper than the limit of {MAX_NESTING}; flatten it')


def require_shallow(value: Any, source: object) -> None:
    level = [value]
    for _ in range(MAX_NESTING + 1):
        nested = [each for each in level if isinstance(each, list | tuple | dict)]
        level = [x for each in nested for x in (each.values() if isinstance(each, dict) else each)]
    if nested:
        raise too_deep(source)


def parse_json(text: bytes | str, source: object) -> Any:
    try:
        value = json.loads(text, strict=False)
    except RecursionError:
        raise too_deep(source) from None
    except ValueError as error:
        raise InputError(
            f'{source} is not valid JSON ({error}); fix it or generate it again'
        ) from None
    require_shallow(value, source)
    return value


def read_json(path: Path, limit: int) -> Any:
    return parse_json(read_bytes(path, limit), path)


def check_version(found: object, supported: int, source: object) -> None:
    if not isinstance(found, int) or found < 1:
        raise InputError(f'{source} has no valid format version; restore it or generate it again')
    if found > supported:
        raise InputError(
            f'{source} has format version {found} and this release reads up to {supported}; '
            'upgrade compiler-opt'
        )
