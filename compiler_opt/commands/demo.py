"""Fetch real projects, train on three and measure two others; then tune Lua, build and run it."""

import argparse
import shlex
from collections.abc import Sequence
from pathlib import Path

from compiler_opt import projects
from compiler_opt.commands import arguments, bundle, evaluate, extract, train, tune
from compiler_opt.errors import Error
from compiler_opt.llvm import elf, toolchain
from compiler_opt.system import interrupts, process, terminal

_TRAINED_ON = ('leveldb', 'protobuf-lite', 'lua')
_MEASURED_ON = ('cmark', 'fasttext')
# The pretrained policy is not the start: the demo is to show learning.
_BINDINGS = ('Trainer.start=clone', 'Budget.max_compiles=1200')
_TUNING = ('Trainer.num_iterations=2',)
_SCRIPT = ('-e', 'assert(("abc"):rep(2):gsub("b", "-") == "a-ca-c"); print(_VERSION, "runs")')


def _train_and_measure(output: Path, flags: argparse.Namespace) -> int:
    shared = arguments.words(**vars(flags))
    for name in (*_TRAINED_ON, *_MEASURED_ON):
        extract.project(projects.BY_NAME[name], output / name, flags)
    data = [f'--data_path={output / name}' for name in _TRAINED_ON]
    bindings = [f'--gin_bindings={binding}' for binding in _BINDINGS]
    if status := train.main([f'--root_dir={output / "run"}', *data, *bindings, *shared]):
        return status
    terminal.say('', 'On projects that it never saw, against plain -Oz:')
    for name in _MEASURED_ON:
        evaluate.main([f'--data_path={output / name}', f'--policy={output / "run"}', *shared])
    return 0


def _tune_and_run(output: Path, flags: argparse.Namespace) -> int:
    terminal.say('', 'Now one program is tuned, on its own link.')
    lua, run, policy = (
        projects.BY_NAME['lua'].linked(),
        output / 'tune',
        output.resolve() / 'bundle',
    )
    corpus = extract.project(lua, output / 'lua-program', flags)
    words = arguments.words(
        root_dir=run, data_path=corpus, gin_bindings=list(_TUNING), **vars(flags)
    )
    if status := tune.main([*words, f'--check={{}} {shlex.join(_SCRIPT)}']):
        return status
    bundle.main(arguments.words(policy=run, output_dir=policy, clang_path=flags.clang_path))
    tools = toolchain.find(flags.clang_path)
    lua.build(output / 'tuned-lua', tools, [f'@{policy}/compile.rsp'], [f'@{policy}/link.rsp'])
    plain, tuned = (
        output.resolve() / each / 'program' for each in ('lua-program-build', 'tuned-lua')
    )
    if (outcome := process.run([str(tuned), *_SCRIPT], 60)).status:
        raise Error(f'the tuned Lua fails ({outcome.problem()}); try another clang')
    before, after = (elf.Elf(each.read_bytes()).stored_bytes for each in (plain, tuned))
    terminal.say(
        '',
        f'Tuned Lua has {after:,} loaded bytes, {100 - 100 * after / before:.2f}% fewer than plain '
        f"-Oz's {before:,}. {tuned} says:",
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
        output = Path(vars(flags).pop('output_dir')).expanduser()
        return _train_and_measure(output, flags) or _tune_and_run(output, flags)
