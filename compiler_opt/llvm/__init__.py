"""Clang and its files: toolchain, channel, corpus and object sizes."""
