"""Reproduces every figure in docs/benchmarks.md. Run `python -m benchmarks --help`."""
