"""Trains a policy: flags, then gin, then the Trainer. `compiler-opt train` is the same command."""

import sys

from compiler_opt import cli


def _run() -> int:
    from absl import app

    from compiler_opt.commands import train

    return int(app.run(train.run, flags_parser=lambda argv: train.parse(argv[1:])))


if __name__ == '__main__':
    sys.exit(cli.guarded(_run))
