"""The jobs and their command line. `run_job` calls a job from Python, and `jobs/commands/run.py` is the main line."""

import os
from collections.abc import Sequence
from datetime import date
from typing import TYPE_CHECKING, Any

from fieldwise.errors import FieldwiseError, InputError, did_you_mean
from jobs.command_names import JOBS, Command

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from fieldwise.store.records import Record

__all__ = ["run_job"]


def run_job(
    name: str,
    config: str | os.PathLike[str],
    overrides: Sequence[str] = (),
    spark: "SparkSession | None" = None,
    **arguments: Any,
) -> Any:
    """Run a job, and return the dict that its command prints with `--json`.

    `overrides` are as for `--set`, and `arguments` are the command's other options, such as `no_publish=True`.
    Your `spark` session is used and left running. Under `horovodrun` or `torchrun`, ranks other than 0 get None.
    """
    result = run_command(name, config, overrides, spark, **arguments)
    return None if result is None else result.to_document()


def run_command(
    name: str,
    config: str | os.PathLike[str],
    overrides: Sequence[str] = (),
    spark: "SparkSession | None" = None,
    *,
    date: date | str | None = None,
    cold_start: bool = False,
    refresh_statistics: bool = False,
    **arguments: Any,
) -> "Record | None":
    """Run a job as `run_job` does, and return its typed result."""
    # These are imported here so that `fieldwise --help` loads no heavy library.
    from fieldwise.config.loading import load_config
    from fieldwise.store.s3 import without_instance_metadata
    from jobs.random_state import restoring_random_state
    from jobs.user_modules import importing_beside
    from jobs.workspace import Workspace

    if name not in JOBS:
        raise InputError(f"There is no job {name!r}. {did_you_mean(name, [job.value for job in JOBS])}")
    all_overrides = [*overrides, *_window_overrides(date, cold_start, refresh_statistics)]
    locations = [value for value in arguments.values() if isinstance(value, str)]
    try:
        loaded = load_config(config, all_overrides)
        with (
            without_instance_metadata(),
            restoring_random_state(),
            importing_beside(config, loaded),
            Workspace(loaded, spark, locations) as workspace,
        ):
            return Command(name).load().run(workspace, **arguments)
    except OSError as error:
        raise FieldwiseError(str(error)) from error


def _window_overrides(day: date | str | None, cold_start: bool, refresh_statistics: bool) -> list[str]:
    """Translate the options of a dated job into overrides of the config's `window`."""
    if cold_start and refresh_statistics:
        raise InputError("Give either --cold-start or --refresh-statistics.")
    overrides = []
    if cold_start:
        overrides.append("window.start=cold")
    if refresh_statistics:
        overrides.append("window.start=refresh")
    if day is not None:
        overrides.append(f"window.date={day}")
    return overrides
