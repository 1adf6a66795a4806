"""The command line."""

from jobs.cli.app import main

__all__ = ["main"]
