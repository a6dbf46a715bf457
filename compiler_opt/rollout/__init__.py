"""Compiling with a policy: episodes, credit, evaluation and executors."""
