"""Whole programs: a corpus's modules, linked as the user's build links them."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

from compiler_opt.corpus import link_archive
from compiler_opt.corpus.corpus import Corpus, Module
from compiler_opt.llvm import sizes
from compiler_opt.llvm.toolchain import Toolchain
from compiler_opt.policy.advisor import Advisor
from compiler_opt.policy.network import Decider
from compiler_opt.problems.base import Problem
from compiler_opt.rollout import routes
from compiler_opt.system import process


@dataclasses.dataclass(frozen=True)
class Linked:
    """A program, and what LTO did on the way to it."""

    program: bytes
    lto_objects: list[bytes] = dataclasses.field(default_factory=list)
    advisor: Advisor | None = None  # With the decisions of the link.


def unpack(corpus: Corpus, objects: Mapping[Module, Path], folder: Path) -> None:
    """Writes its link's inputs. A module that has no object here keeps the build's."""
    assert corpus.link is not None
    by_name = {module.name: path for module, path in objects.items()}
    ours = {key: by_name[name] for key, name in corpus.link.objects.items() if name in by_name}
    link_archive.unpack(Path(corpus.root, link_archive.FILE), ours, folder)


def link(
    tools: Toolchain,
    corpus: Corpus,
    objects: Mapping[Module, Path],
    problem: Problem,
    decider: Decider | None,
    with_default: bool = False,
) -> Linked:
    """Runs the corpus's own link, or else the stand-in. Raises CompileError if LTO or lld fails."""
    if corpus.link is None:
        return Linked(sizes.stand_in(tools.linker(), list(objects.values())))
    decider = decider if corpus.link.is_lto else None
    with process.scratch() as folder, process.scratch() as inputs:
        unpack(corpus, objects, Path(inputs))
        with routes.opened(tools.clang, problem, decider, folder, with_default) as route:
            flags = [*route.link_flags, *(route.full_lto_flags if corpus.link.merged else ())]
            flags.append('--emit-relocs')  # For `llvm.image`. It changes no loaded byte.
            output = link_archive.run(tools.linker(), Path(inputs), flags, route.readers)
    return Linked(*output, route.advisor)
