"""Measures single decisions by flipping many independent ones in one compile or build."""
