"""Write a policy, run or checkpoint in the layout that LLVM compiles in or loads."""

from collections.abc import Sequence
from pathlib import Path

from compiler_opt.agents import factory
from compiler_opt.commands import arguments
from compiler_opt.errors import InputError
from compiler_opt.execution import routes
from compiler_opt.policy import files, folders
from compiler_opt.system import terminal, user_modules


def main(argv: Sequence[str]) -> int:
    parser = arguments.Parser(
        'export', __doc__, '--policy run/checkpoints/000040 --output_dir model'
    )
    parser.add_argument(
        '--policy', required=True, help=f'{arguments.HELP["policy"]}, or a checkpoint'
    )
    parser.add_argument('--output_dir', required=True, metavar='DIR', help='where to write')
    parser.add_imports()
    flags = parser.parse_args(argv)
    for name in flags.imports:
        user_modules.load(name)
    policy, output = files.load(folders.locate(flags.policy)), Path(flags.output_dir).expanduser()
    if not routes.of(policy.problem).can_export:
        raise InputError(
            f'{flags.policy} is for the plugin, and has no SavedModel; use `compiler-opt bundle`'
        )
    policy.require_features(policy.header)
    if policy.defers:
        raise InputError(
            f"{flags.policy} leaves every decision to LLVM, as no network beat LLVM's choices; "
            f"train for longer, or export the run's {folders.LATEST}"
        )
    occupied = any((output / name).exists() for name in (folders.FILE, *folders.EXPORTED))
    if occupied and (
        folders.is_foreign(output)
        or (output / folders.FILE).read_bytes() != files.serialise(policy)
    ):
        raise InputError(
            f'{output} already holds another policy or its files; give a new --output_dir'
        )
    files.save(policy, output)
    factory.export(output.resolve())
    terminal.say(f'Wrote the SavedModel, model.tflite and output_spec.json to {output}.')
    return 0
