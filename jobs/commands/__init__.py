"""One module for each command, listed in `table.py`. Its `run` calls stages, and `describe` words the result."""
