"""The work behind `fieldwise compare`. Start reading at `job.py`. The terms are defined in `training.comparison`."""
