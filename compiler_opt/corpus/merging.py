"""LTO for firmware with its own linker: lld merges clang's bitcode into one native object.

The user's link takes that object in place of the merged ones. A symbol stays visible if any other
input, the script or the command names it. `own_kit.py` takes the same steps in the user's build.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from compiler_opt.errors import CompileError
from compiler_opt.llvm import archives, elf
from compiler_opt.system import process

# A linker script can match a file's name, so a replay and the user's build must use the same one.
OBJECT = '.native'
# lld's own link is thrown away, so it need not be complete.
FLAGS = ('--unresolved-symbols=ignore-all', '--noinhibit-exec', '--entry=0')
_GCC_SYMBOL = re.compile(rb'([^\0]+)\0[^\0]*\0.{14}', re.DOTALL)  # In GCC's LTO symbol table.


def global_symbols(content: bytes) -> Iterator[tuple[str, bool]]:
    """Each name in an object or a library, and whether it has a strong definition there."""
    for each in archives.objects(content):
        if not each.startswith(elf.MAGIC):
            continue
        file = elf.Elf(each)
        tables = [s for s in file.sections if s.name.startswith('.gnu.lto_.symtab')]
        for table in tables:
            for entry in _GCC_SYMBOL.finditer(each, table.offset, table.offset + table.size):
                yield entry[1].decode(errors='replace'), entry[0][-14] == 0
        for symbol in () if tables else file.symbols():
            if not symbol.is_local:
                yield symbol.name, bool(symbol.section) and not symbol.is_weak


def mentioned(texts: Iterable[str]) -> set[str]:
    """Every word of a command or a script that could be a symbol, and the wrappers of those."""
    names = {'_start', *(name for text in texts for name in re.findall(r'[A-Za-z_]\w*', text))}
    return names | {f'__wrap_{name}' for name in names}


def merge(
    lld: str,
    words: Sequence[str],
    visible: Iterable[str],
    made: Path,
    timeout: float,
    readers: Mapping[int, Callable[[], None]] | None = None,
) -> None:
    """Writes the object to `made`. `words` are lld's flags, its inputs and its output."""
    words = [*FLAGS, *(f'--undefined={n}' for n in visible), *words, f'--lto-obj-path={made}']
    command = [lld, process.response_file(made.with_name('.merging'), words)]
    outcome = process.run(command, timeout, cwd=str(made.parent), readers=readers)
    if outcome.status or not made.exists():
        raise CompileError(f'its LTO fails ({outcome.problem()})')
