"""Finds out what a clang can do by trying it: version numbers do not tell."""

import dataclasses
from pathlib import Path

from compiler_opt.errors import CompileError, InputError
from compiler_opt.llvm import process, toolchain
from compiler_opt.llvm.channel import Header
from compiler_opt.llvm.corpus import Module
from compiler_opt.policy.advisor import Heuristic
from compiler_opt.problems.base import Problem
from compiler_opt.rollout.compiler import Compiler

# One call that LLVM's heuristic is sure to inline.
_PROGRAM = """
define internal i32 @twice(i32 %x) {
  %y = add i32 %x, %x
  ret i32 %y
}
define i32 @main(i32 %x) {
  %y = call i32 @twice(i32 %x)
  ret i32 %y
}
"""
_COMMAND = ('-cc1', '-triple', 'x86_64-unknown-linux-gnu', '-emit-obj', '-O2')


@dataclasses.dataclass(frozen=True)
class Abilities:
    header: Header
    sends_default: bool  # Clang 19 claims to, but sends 0 and overwrites another feature.


def probe(clang: str, problem: Problem) -> Abilities:
    with process.scratch() as folder:
        Path(folder, 'probe.bc').write_text(_PROGRAM)
        compiler = Compiler(clang, problem, Module(folder, 'probe', 0, override=_COMMAND), 120)
        try:
            plain = compiler.run(Heuristic(problem)).advisor
            if plain.layout is None:
                raise CompileError('it never opened the channel')
        except CompileError as error:
            raise InputError(
                f'{clang} cannot hand over {problem.name} decisions ({error}); '
                f'{toolchain.HOW_TO_GET}'
            ) from None
        if problem.default_feature is None:
            return Abilities(plain.layout.header, False)
        try:
            told = compiler.run(Heuristic(problem), with_default=True).advisor
        except CompileError:
            return Abilities(plain.layout.header, False)
    sound = told.actions == [1] and told.records[0].startswith(plain.records[0])
    return Abilities(plain.layout.header, sound)
