"""Puts policies into a real build. It starts once per compile, so it imports late and little."""
