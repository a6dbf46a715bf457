"""One compile with a policy."""
