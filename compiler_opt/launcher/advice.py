"""What a compiler command needs from whoever answers its questions."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol


class Request(NamedTuple):
    folder: str  # For the channels.
    seen_as: str  # The compiler's name for that folder.
    with_digest: bool


class Brief(NamedTuple):
    """What to tell LLVM."""

    options: list[str]
    full_lto_options: list[str]
    digest: str  # Of the policies, if it was asked for.


# Each function is to be called when its descriptor has data.
Readers = Mapping[int, Callable[[], None]]


class Source(Protocol):
    def answering(self, request: Request) -> AbstractContextManager[tuple[Brief, Readers]]: ...
