"""What the jobs of one command share: the config, the pinned source, and Spark if any of them needs it."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from fieldwise.bundle import Bundle
from fieldwise.config import Config
from fieldwise.stages import current_bundle

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from pipelines.scan import Table
    from pipelines.snapshot import Snapshot


class Workspace:
    def __init__(self, config: Config, session: "Callable[[], SparkSession] | None" = None) -> None:
        self.config, self._session = config, session
        self._spark: SparkSession | None = None
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self._spark = None
        self._cleanup.__exit__(*error)

    def spark(self) -> "SparkSession":
        """The caller's active session, or one that starts now and lasts until the `with` block ends."""
        if self._spark is None:
            from pyspark.sql import SparkSession

            from pipelines.session import spark_errors, start_spark

            self._spark = (self._session or SparkSession.getActiveSession)()
            if self._spark is None:
                self._spark = start_spark(self.config.spark)
                self._cleanup.callback(self._spark.stop)
            self._cleanup.enter_context(spark_errors())
        return self._spark

    def with_config(self, config: Config) -> "Workspace":
        """For other data, on the same Spark session."""
        return Workspace(config, self.spark)

    def bundle(self, location: str | None) -> Bundle:
        """The one given, or else the published one."""
        return Bundle.read(location or current_bundle(self.config.output))

    @cached_property
    def snapshot(self) -> "Snapshot":
        """Pinned once, so that every stage reads the same rows."""
        from pipelines.snapshot import pin

        return pin(self.config.source, self.spark)

    @cached_property
    def table(self) -> "Table":
        from pipelines.source import open_table

        return open_table(self.spark, self.snapshot)
