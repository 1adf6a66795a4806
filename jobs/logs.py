"""Logging for the processes that belong to Fieldwise. `run_job` leaves logging to the program that calls it."""

import logging
import sys

PACKAGES = ("fieldwise", "pipelines", "encoders", "training", "expectations", "jobs")


def log_progress() -> None:
    """Print the progress messages of Fieldwise's packages on standard error."""
    for package in PACKAGES:
        logger = logging.getLogger(package)
        logger.addHandler(logging.StreamHandler(sys.stderr))
        logger.setLevel(logging.INFO)
        logger.propagate = False
