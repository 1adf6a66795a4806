"""`python -m jobs` is the same as the `fieldwise` command."""

from jobs.cli import main

main()
