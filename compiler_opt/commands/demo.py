"""Fetch cmark and train on it; then build it with the policy, and run it."""

import argparse
import shlex
from collections.abc import Sequence
from pathlib import Path

from compiler_opt.commands import arguments, bundle, extract, train
from compiler_opt.errors import Error
from compiler_opt.llvm import elf, toolchain
from compiler_opt.sample_projects import projects
from compiler_opt.system import interrupts, process, storage, terminal

_PROJECT = 'cmark'  # `pretrained-size`, from which training starts, has never seen it.
# Fewer iterations than the default, to keep the demo short.
_TRAINING = ('Trainer.num_iterations=3',)
_TEXT = 'It *still* renders `Markdown`.\n'


def _run(output: Path, flags: argparse.Namespace) -> int:
    project, tools = projects.BY_NAME[_PROJECT].linked(), toolchain.find(flags.clang_path)
    corpus, trained = extract.project(project, output / 'corpus', flags), output / 'run'
    storage.write(text := output / 'sample.md', _TEXT)
    check = f'{{}} {shlex.quote(str(text))}'
    words = arguments.words(root_dir=trained, data_path=corpus, gin_bindings=_TRAINING, check=check)
    if status := train.main([*words, *arguments.words(**vars(flags))]):
        return status

    policy, built = output / 'bundle', output / 'build'
    bundle.main(arguments.words(policy=trained, output_dir=policy, clang_path=flags.clang_path))
    project.build(built, tools, [f'@{policy}/compile.rsp'], [f'@{policy}/link.rsp'])
    plain, smaller = output / 'corpus-build' / 'program', built / 'program'
    if (outcome := process.run([str(smaller), str(text)], 60)).status:
        raise Error(f'the smaller {_PROJECT} fails ({outcome.problem()}); try another clang')
    before, after = (elf.Elf(each.read_bytes()).stored_bytes for each in (plain, smaller))
    terminal.say(
        '',
        f'The bundled {_PROJECT} has {after:,} loaded bytes, {100 - 100 * after / before:.2f}% '
        f"fewer than plain -Oz's {before:,}. {smaller} says:",
        outcome.output.decode(errors='replace').strip(),
    )
    return 0


def main(argv: Sequence[str]) -> int:
    parser = arguments.Parser('demo', __doc__, '--output_dir demo')
    parser.add_argument(
        '--output_dir', default='demo', metavar='DIR', help='where to write (default: demo)'
    )
    parser.add_workers()
    flags = parser.parse_args(argv)
    toolchain.find(flags.clang_path).linker()
    with interrupts.steps_of(train.command_line('demo', flags)):
        return _run(Path(vars(flags).pop('output_dir')).expanduser().resolve(), flags)
