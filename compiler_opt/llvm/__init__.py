"""Clang and its files: toolchain, command lines, the channel and object sizes."""
