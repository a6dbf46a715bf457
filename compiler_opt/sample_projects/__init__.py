"""The pinned open-source projects of the demo, the shipped policies and the benchmarks."""
