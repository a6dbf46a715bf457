"""Finds out what a clang can do by trying it: version numbers do not tell."""

import dataclasses
from pathlib import Path

from compiler_opt.corpus.corpus import Module
from compiler_opt.errors import CompileError, InputError
from compiler_opt.execution.compiler import Compiler
from compiler_opt.llvm import toolchain
from compiler_opt.llvm.channel import Header
from compiler_opt.policy.advisor import Heuristic
from compiler_opt.problems.base import ChannelProblem, Problem
from compiler_opt.system import process

# One call that LLVM's heuristic is sure to inline.
_PROGRAM = """
define internal i32 @twice(i32 %x) {
  %y = add i32 %x, %x
  ret i32 %y
}
define i32 @main(i32 %x) {hint}{
  %y = call i32 @twice(i32 %x)
  ret i32 %y
}
"""
_COMMAND = ('-cc1', '-triple', 'x86_64-unknown-linux-gnu', '-emit-obj', '-O2')


@dataclasses.dataclass(frozen=True)
class Capabilities:
    """What a clang tells a policy of one problem."""

    header: Header
    sends_default: bool  # Clang 19 claims to, but sends 0 and overwrites another feature.


def detect(clang: str, problem: Problem) -> Capabilities:
    with process.scratch() as folder:
        hint = 'optsize ' * (not isinstance(problem, ChannelProblem))  # The plugin needs it.
        Path(folder, 'trial.bc').write_text(_PROGRAM.replace('{hint}', hint))
        compiler = Compiler(clang, problem, Module(folder, 'trial', 0, override=_COMMAND), 120)
        try:
            plain = compiler.run(Heuristic(problem)).advisor
            if plain.layout is None:
                raise CompileError('it asked nothing')
        except CompileError as error:
            raise InputError(
                f'{clang} cannot hand over {problem.name} decisions ({error}); '
                f'{toolchain.HOW_TO_GET}'
            ) from None
        if problem.default_feature is None or problem.reads_default:
            return Capabilities(plain.layout.header, problem.reads_default)
        try:
            told = compiler.run(Heuristic(problem), with_default=True).advisor
        except CompileError:
            return Capabilities(plain.layout.header, False)
    sound = told.actions == [1] and told.records[0].startswith(plain.records[0])
    return Capabilities(plain.layout.header, sound)
