"""Reproduces every figure in docs/benchmarks.md. Run `python -m benchmarks --help`."""

import os

os.environ.setdefault('OPENBLAS_NUM_THREADS', '1')  # As the commands do, for runs in this process.
