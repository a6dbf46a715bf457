"""The NumPy policy and its file format."""
