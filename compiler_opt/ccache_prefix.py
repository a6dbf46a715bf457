"""What ccache runs on a miss. Its prefix can hold only paths, so flags come in a variable."""

import sys

from compiler_opt import cli
from compiler_opt.commands import launch
from compiler_opt.launcher import caches

if __name__ == '__main__':
    sys.exit(cli.guarded(lambda: launch.main([*caches.handed_flags(), *sys.argv[1:]])))
