"""What the jobs of one command share: the config, the pinned source, and Spark if any of them needs it."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from fieldwise import s3
from fieldwise.bundle import Bundle
from fieldwise.config import Config

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from jobs.cycle import Cycle
    from pipelines.scan import Table
    from pipelines.snapshot import Snapshot


class Workspace:
    def __init__(self, config: Config, spark: "SparkSession | None" = None, locations: Sequence[str] = ()) -> None:
        """`locations` are any that the job uses besides the config's."""
        self.config, self._given, self._owner = config, spark, self
        self._uses_s3 = config.uses_s3 or any(map(s3.is_s3, locations))
        self._spark: SparkSession | None = None
        self._cleanup = ExitStack()
        if self._uses_s3:
            s3.find_credentials()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: Any) -> None:
        self._spark = None
        self._cleanup.__exit__(*error)

    def spark(self) -> "SparkSession":
        """The caller's session, or one that starts now and lasts until the `with` block ends."""
        if self._owner is not self:
            return self._owner.spark()
        if self._spark is None:
            from pyspark.sql import SparkSession

            from pipelines.session import spark_errors, start_spark

            self._spark = self._given or SparkSession.getActiveSession()
            if self._spark is None:
                self._spark = start_spark(self.config.spark, self._uses_s3)
                self._cleanup.callback(self._spark.stop)
            self._cleanup.enter_context(spark_errors())
        return self._spark

    def with_config(self, config: Config) -> "Workspace":
        """For other data, on the same Spark session."""
        other = Workspace(config)
        other._owner = self
        return other

    def bundle(self, location: str | None) -> Bundle:
        """The one given, or else the published one."""
        from fieldwise.releases import current_bundle

        return Bundle.read(location or current_bundle(self.config.output))

    @cached_property
    def cycle(self) -> "Cycle | None":
        """For a config with a `window`."""
        if not self.config.window:
            return None
        from jobs.cycle import Cycle

        return Cycle(self)

    @cached_property
    def snapshot(self) -> "Snapshot":
        """Pinned once, so that every stage reads the same rows."""
        from pipelines.snapshot import pin

        return pin(self.config.source, self.spark)

    @cached_property
    def table(self) -> "Table":
        from pipelines.source import open_table

        return open_table(self.spark, self.snapshot)
