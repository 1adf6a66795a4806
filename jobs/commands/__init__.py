"""One module for each command in `jobs/command_names.py`. Its `run` calls stages, and `describe` words the result."""
