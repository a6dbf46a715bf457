"""`python -m compiler_opt` is the `compiler-opt` script."""

import sys

from compiler_opt import cli

sys.exit(cli.main())
