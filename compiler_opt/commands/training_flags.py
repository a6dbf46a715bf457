"""The flags of `train`, `tune` and `plan`. Beside ours are those of any absl program."""

import argparse
import os
import re
from collections.abc import Sequence

from absl import app, flags, logging
from absl.flags import argparse_flags

from compiler_opt.commands import arguments
from compiler_opt.errors import InputError

_LOG_FLAGS = ('logtostderr', 'alsologtostderr', 'verbosity', 'log_dir')


class Parser(arguments.Parser, argparse_flags.ArgumentParser):  # type: ignore[misc]
    """`--help` shows our flags, and `--helpfull` absl's as well."""

    def __init__(self, command: str, description: str | None, example: str) -> None:
        app.define_help_flags()
        super().__init__(command, description, example)
        self.add_argument(
            '--root_dir', required=command != 'plan', metavar='RUN', help="the run's directory"
        )
        self.add_corpora()
        self.add_config()
        self.add_argument(
            '--check',
            metavar='COMMAND',
            help='keep a result only if this passes; {} stands for the linked program',
        )
        self.add_measure()
        self.add_argument(
            '--target_bytes',
            metavar='N',
            help='stop at this size, such as 64K (default: when a program that overflows fits)',
        )
        self.add_workers()
        self.add_scheduler()

    def read(self, argv: Sequence[str]) -> argparse.Namespace:
        try:
            words = flags.FLAGS.read_flags_from_files(argv)
            # An editor may have put a byte order mark before a file's first flag or comment.
            words = [w.lstrip('\ufeff') for w in words if not re.match('\ufeff(#|//|$)', w)]
            parsed: argparse.Namespace = self.parse_args(words)
        except (flags.Error, UnicodeError) as error:
            cause = str(error).removeprefix('ERROR:: ')
            raise InputError(f'{cause}; see `{self.prog} --helpfull`') from None
        # The terminal has lines of its own, so absl's log is only for those who ask for it.
        if not any(flags.FLAGS[name].present for name in _LOG_FLAGS):
            logging.set_verbosity(logging.ERROR)
            return parsed
        logging.use_absl_handler()
        if not flags.FLAGS['verbosity'].present:
            logging.set_verbosity(logging.INFO)
        if flags.FLAGS.log_dir:
            os.makedirs(flags.FLAGS.log_dir, exist_ok=True)
            logging.get_absl_handler().use_absl_log_file('train')
        return parsed
