"""Learns LLVM's inlining and register allocation decisions by reinforcement learning."""

__version__ = '0.1.0'
