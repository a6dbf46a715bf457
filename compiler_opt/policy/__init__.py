"""The NumPy policy, its file, and the samples that it learns from."""
