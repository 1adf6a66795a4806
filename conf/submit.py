"""The `fieldwise` command as a script, for spark-submit."""

from jobs.cli import main

main()
