"""Trains a policy: flags, then gin, then the Trainer. `compiler-opt train` is the same command."""

import argparse
import sys

from compiler_opt import cli


def _parse(argv: list[str]) -> argparse.Namespace:
    """Gives absl our own parser, so that `--help` and errors are about our flags alone."""
    from absl import flags

    from compiler_opt.commands import train

    flags.FLAGS.mark_as_parsed()
    return train.parse(argv[1:])


def _run() -> int:
    from absl import app

    from compiler_opt.commands import train

    return int(app.run(train.run, flags_parser=_parse))


if __name__ == '__main__':
    sys.exit(cli.guarded(_run))
