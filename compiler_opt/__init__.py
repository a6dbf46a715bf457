"""Learns LLVM's inlining and register allocation decisions by reinforcement learning."""

from compiler_opt import released as released

__version__ = '0.1.0'
