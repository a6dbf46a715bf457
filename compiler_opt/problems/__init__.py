"""The compiler decisions that can be learnt. A new one needs only a `Problem`, listed here."""

from compiler_opt.problems.base import Problem
from compiler_opt.problems.inlining import Inlining
from compiler_opt.problems.regalloc import Eviction, Priority
from compiler_opt.problems.size import Size

PROBLEMS: dict[str, Problem] = {p.name: p for p in (Inlining(), Eviction(), Priority(), Size())}
