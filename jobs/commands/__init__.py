"""One module for each command, listed in `table.py`. Its `run` calls the stages, and its `describe` words the result."""
