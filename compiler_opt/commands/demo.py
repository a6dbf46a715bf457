"""Fetch real projects, train on three from a clone of LLVM's heuristic, and measure two others."""

from collections.abc import Sequence
from pathlib import Path

from compiler_opt import projects, terminal
from compiler_opt.commands import arguments, evaluate, extract, train
from compiler_opt.llvm import corpus, toolchain

_TRAINED_ON = ('leveldb', 'protobuf-lite', 'lua')
_MEASURED_ON = ('cmark', 'fasttext')
# The pretrained policy is not the start: the demo is to show learning.
_BINDINGS = ('Trainer.start=clone', 'Budget.max_compiles=1200')


def main(argv: Sequence[str]) -> int:
    parser = arguments.Parser('demo', __doc__, '--output_dir demo')
    parser.add_argument(
        '--output_dir', default='demo', metavar='DIR', help='where to write (default: demo)'
    )
    parser.add_workers()
    flags = parser.parse_args(argv)
    tools = toolchain.find(flags.clang_path)
    tools.linker()
    shared = [f'--clang_path={tools.clang}', f'--compilation_timeout={flags.compilation_timeout}']
    shared += [f'--num_workers={flags.num_workers}'] if flags.num_workers else []
    output = Path(flags.output_dir).expanduser()

    for name in (*_TRAINED_ON, *_MEASURED_ON):
        if not (output / name / corpus.DESCRIPTION).exists():
            project, database = projects.BY_NAME[name], output / f'{name}.json'
            terminal.say(f'Fetching {name} ({project.requirement}) into {projects.cache()}.')
            project.write_database(database)
            extract.main([f'--input={database}', f'--output_dir={output / name}', *shared])

    data = [f'--data_path={output / name}' for name in _TRAINED_ON]
    bindings = [f'--gin_bindings={binding}' for binding in _BINDINGS]
    if status := train.main([f'--root_dir={output / "run"}', *data, *bindings, *shared]):
        return status
    terminal.say('', 'On projects that it never saw, against plain -Oz:')
    for name in _MEASURED_ON:
        evaluate.main([f'--data_path={output / name}', f'--policy={output / "run"}', *shared])
    return 0
