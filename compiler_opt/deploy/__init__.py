"""Puts a policy into a real build, as a bundle or through the launcher.

The launcher starts once for each compile, so these modules import as little as they can.
"""
