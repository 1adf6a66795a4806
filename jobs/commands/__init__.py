"""One module for each command. Each calls stages, and describes its result."""
