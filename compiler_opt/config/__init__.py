"""Gin in, checked settings out."""
