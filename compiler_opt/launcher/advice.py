"""What a compiler command needs from whoever answers its questions."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol


class Request(NamedTuple):
    """Where a launcher wants its channels."""

    folder: str  # For the channels.
    seen_as: str  # The compiler's name for that folder.
    with_digest: bool
    compiler: str = 'clang'  # That the plugin is built for.


class PolicyFlags(NamedTuple):
    """What to tell LLVM."""

    options: list[str]
    full_lto_options: list[str]
    digest: str  # Of the policies, if it was asked for.
    plugin: str = ''  # The file to load, if there is one.
    levels: Sequence[str] = ()  # That they are meant for. Empty unless all are for size.


# Each function is to be called when its descriptor has data.
Readers = Mapping[int, Callable[[], None]]


class Source(Protocol):
    """Whoever answers the compiler: this process, or a resident launcher."""

    def answering(
        self, request: Request
    ) -> AbstractContextManager[tuple[PolicyFlags, Readers]]: ...
