"""Fit one program: search its inlining and its passes, and keep what makes its link smaller.

It takes the flags of `train`, and resumes as that does. The run is a policy for `evaluate`,
`launch` and `bundle`.
"""

from collections.abc import Sequence

from compiler_opt.commands import train, training_flags


def main(argv: Sequence[str]) -> int:
    example = '--root_dir run --data_path corpus --check "./test.sh {}"'
    parser = training_flags.Parser('tune', __doc__, example)
    parser.add_argument(
        '--check',
        metavar='COMMAND',
        help='keep a result only if this passes; {} stands for the linked program',
    )
    parser.add_argument(
        '--target_bytes',
        metavar='N',
        help='stop at this size, such as 64K (default: when a program that overflows fits)',
    )
    flags = parser.read(argv)
    command = train.command_line('tune', flags)
    flags.gin_files = ['tune.gin', *flags.gin_files]
    if flags.check is not None:
        flags.gin_bindings = [*flags.gin_bindings, f'Tuning.check_command={flags.check!r}']
    if flags.target_bytes is not None:
        flags.gin_bindings = [
            *flags.gin_bindings,
            f'SizeTarget.target_bytes={flags.target_bytes!r}',
        ]
    return train.run(flags, command)
