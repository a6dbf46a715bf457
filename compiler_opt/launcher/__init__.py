"""Compiling with a policy inside the user's own build."""
