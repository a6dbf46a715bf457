"""What a move is, which to try, how to measure many at once, and which to keep."""
