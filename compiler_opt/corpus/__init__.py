"""A corpus, and how one is captured from a build."""
