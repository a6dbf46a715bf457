"""Builds a newly captured program once, to learn what ships and to capture its LTO back ends."""

import dataclasses
import functools
import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from compiler_opt.corpus import corpus as corpora
from compiler_opt.corpus import link_archive
from compiler_opt.corpus.corpus import Corpus, Module
from compiler_opt.errors import CompileError
from compiler_opt.execution.compiler import Compiler
from compiler_opt.execution.jobs import Executor, Job
from compiler_opt.llvm import cc1, shipping
from compiler_opt.llvm.toolchain import Toolchain
from compiler_opt.problems import PROBLEMS
from compiler_opt.reward import builds, programs
from compiler_opt.system import process

_SAVING_BACK_ENDS = (
    '--save-temps=import',
    '--save-temps=internalize',
    '--thinlto-emit-index-files',
)
_IMPORTED, _INDEX, _MERGED = '.3.import.bc', '.thinlto.bc', '.0.2.internalize.bc'
_FOLDER = '.link'  # In the corpus, for the modules of LTO.


def _plain(compiler: Compiler) -> bytes:
    return compiler.plain().object_file


@dataclasses.dataclass(frozen=True)
class Survey:
    """The plain build of one corpus."""

    corpus: Corpus
    executor: Executor
    tools: Toolchain
    collects: bool

    @functools.cached_property
    def _replay(self) -> link_archive.Replay:
        return programs.Linker.of(self.tools, self.corpus, PROBLEMS['inlining']).replay

    @property
    def _inputs(self) -> list[Module]:
        ours = self.corpus.clang_sources(may_grow_stack=True)
        return [each for each in self.corpus.link_inputs if each.source_name in ours]

    def run(self) -> link_archive.Description:
        """Writes each module's shipping file, and returns the link's whole description."""
        assert self.corpus.link is not None
        inputs, ours = self._inputs, self.corpus.clang_sources(may_grow_stack=True)
        modules = [each for each in self.corpus.modules if each.name in ours]
        with process.scratch() as folder:
            # Modules are trained on as native objects, so those are linked even for LTO.
            objects = self._compile(modules, folder)
            pairs = zip(inputs, modules, strict=True)
            self._replay.place(
                {each.name: objects[m].read_bytes() for each, m in pairs if m in objects}
            )
            output = self._replay.run(self.tools, ['--noinhibit-exec'], with_room=True)
            dead = self._describe(objects, output.program, sole=False)
        link = dataclasses.replace(self.corpus.link, dead=dead)
        if any(module.pre_link for module in inputs):
            first = next(m for m, each in zip(modules, inputs, strict=True) if each.pre_link)
            link = self._with_back_ends(link, first.path('.cmd').read_bytes())
        return dataclasses.replace(link, needs_room=link.needs_room or not self._fits())

    def alone(self, triple: str) -> link_archive.Description:
        """As `run`, for a link that has no sources, and whose bitcode is for this target."""
        assert self.corpus.link is not None
        model = 'pic' if cc1.is_hosted(triple) else 'static'
        words = ['-cc1', '-triple', triple, '-emit-obj', '-Oz', '-mrelocation-model', model, '']
        link = self._with_back_ends(self.corpus.link, os.fsencode('\0'.join(words)))
        overflows = self._replay.has_layout and not self._fits()
        return dataclasses.replace(link, needs_room=link.needs_room or overflows)

    def _fits(self) -> bool:
        """Whether plain clang's program links.

        If it links only in enlarged regions, it is too large.
        """
        try:
            self._replay.run(self.tools)
        except CompileError:
            self._replay.run(self.tools, with_room=True)
            return False
        return True

    def _with_back_ends(
        self, link: link_archive.Description, command: bytes
    ) -> link_archive.Description:
        """Captures LTO's back ends.

        Their functions carry their own target options, so any source's command will do.
        """
        inputs = self._inputs
        with process.scratch() as folder:
            self._replay.place(
                {m.name: p.read_bytes() for m, p in self._compile(inputs, folder).items()}
            )
            program = self._replay.run(self.tools, (), _SAVING_BACK_ENDS, with_room=True).program
            linking = self._replay.folder
            thin, merged = [], []
            for number, path in enumerate(sorted(self._replay.root.rglob(f'*{_IMPORTED}'))):
                stem = str(path).removesuffix(_IMPORTED)
                thin.append(self._add(f'{number}-{Path(stem).name}', path, command, thinlto=True))
                shutil.move(stem + _INDEX, thin[-1].path(_INDEX))
            if not thin or any('-flto=full' in module.arguments() for module in inputs):
                path = Path(linking, link_archive.PROGRAM + _MERGED)
                merged.append(self._add('merged', path, command, merged=True))
            dead = self._describe(self._compile(thin + merged, folder), program, sole=True)
        back_ends, whole = (tuple(module.name for module in each) for each in (thin, merged))
        return dataclasses.replace(link, dead=link.dead + dead, back_ends=back_ends, merged=whole)

    def _add(
        self, name: str, bitcode: Path, command: bytes, thinlto: bool = False, merged: bool = False
    ) -> Module:
        name = f'{_FOLDER}/{name.partition(" at ")[0].replace("(", "-")}'
        module = Module(self.corpus.root, name, bitcode.stat().st_size, thinlto, merged=merged)
        module.path('.bc').parent.mkdir(exist_ok=True)
        shutil.move(bitcode, module.path('.bc'))
        module.path('.cmd').write_bytes(command + b'-ffunction-sections\0-fdata-sections\0')
        return module

    def _compile(self, modules: Sequence[Module], folder: str) -> dict[Module, Path]:
        """Writes each object to a file, so that few are in memory. Any that fails is left out."""
        paths: dict[Module, Path] = {}
        for start in range(0, len(modules), builds.MODULES_IN_MEMORY):
            some = modules[start : start + builds.MODULES_IN_MEMORY]
            for result in self.executor.map([Job(PROBLEMS['inlining'], m, _plain) for m in some]):
                if result.value is not None:
                    paths[result.module] = Path(folder, f'{len(paths)}.o')
                    paths[result.module].write_bytes(result.value)
        return paths

    def _describe(
        self, objects: Mapping[Module, Path], program: bytes, sole: bool
    ) -> tuple[str, ...]:
        """Returns the names of the modules of which nothing ships."""
        found = shipping.of_objects(list(objects.values()), program, self.collects, sole)
        for module, each in zip(objects, found, strict=True):
            corpora.describe_shipping(module, each)
        return tuple(
            m.name for m, each in zip(objects, found, strict=True) if each.roots == frozenset()
        )
