"""What any program needs of the system: files, processes, signals, the terminal and seeds."""
