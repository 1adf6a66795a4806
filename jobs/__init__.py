"""The command line, one module a job, and `run_job` to call one from Python."""

import os
from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

__all__ = ["run_job"]

JOBS = (
    "stats",
    "shards",
    "train",
    "export",
    "run",
    "compare",
    "audit",
    "drift",
    "score",
    "transform",
    "status",
    "promote",
    "rollback",
    "clean",
)


def run_job(
    name: str,
    config: str | os.PathLike[str],
    overrides: Sequence[str] = (),
    spark: "SparkSession | None" = None,
    **arguments: Any,
) -> Any:
    """What the command prints with --json; `arguments` are its options. Your `spark` is used, and left running."""
    result = run_command(name, config, overrides, spark, **arguments)
    return result.to_document() if hasattr(result, "to_document") else result


def run_command(
    name: str,
    config: str | os.PathLike[str],
    overrides: Sequence[str] = (),
    spark: "SparkSession | None" = None,
    **arguments: Any,
) -> Any:
    from fieldwise.config.loading import load_config
    from fieldwise.errors import FieldwiseError, InputError, did_you_mean
    from fieldwise.store.s3 import without_instance_metadata
    from jobs.user_modules import importing_beside
    from jobs.workspace import Workspace

    if name not in JOBS:
        raise InputError(f"There is no job {name!r}. {did_you_mean(name, JOBS)}")
    overrides = [*overrides, *_window_overrides(arguments)]
    locations = [value for value in arguments.values() if isinstance(value, str)]
    try:
        loaded = load_config(config, overrides)
        with (
            without_instance_metadata(),
            importing_beside(config, loaded),
            Workspace(loaded, spark, locations) as workspace,
        ):
            return import_module(f"jobs.commands.{name}").run(workspace, **arguments)
    except OSError as error:
        raise FieldwiseError(str(error)) from error


def _window_overrides(arguments: dict[str, Any]) -> list[str]:
    """Takes the options of a dated job out of `arguments`."""
    from fieldwise.errors import InputError

    flags = {"cold_start": "cold", "refresh_statistics": "refresh"}
    overrides = [f"window.start={start}" for flag, start in flags.items() if arguments.pop(flag, False)]
    if len(overrides) > 1:
        raise InputError("Give either --cold-start or --refresh-statistics.")
    return overrides + ([] if (date := arguments.pop("date", None)) is None else [f"window.date={date}"])
