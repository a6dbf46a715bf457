"""Checks a linked program: where its code lies, what is protected, and its stack."""
