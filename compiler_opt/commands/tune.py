"""Run `train` on one program with the network frozen, so that only the kept decisions change."""

from collections.abc import Sequence

from compiler_opt.commands import train, training_flags


def main(argv: Sequence[str]) -> int:
    example = '--root_dir run --data_path corpus --check "./test.sh {}"'
    flags = training_flags.Parser('tune', __doc__, example).read(argv)
    command = train.command_line('tune', flags)
    flags.gin_files = ['tune.gin', *flags.gin_files]
    return train.run(flags, command)
