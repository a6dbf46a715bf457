"""Compiles modules under a policy, on local workers or on a Dask cluster.

This is the only package that knows how the plugin differs from the channel: see `routes`.
"""
