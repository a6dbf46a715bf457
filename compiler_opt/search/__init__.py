"""`tune`: a local search over one program's decisions, whose results are stored as pins."""
