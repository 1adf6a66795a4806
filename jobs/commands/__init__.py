"""One module for each command, listed in `jobs/command_names.py`. Its `run` calls stages, and `describe` words the result."""
