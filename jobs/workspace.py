"""What the jobs of one command share: the config, the pinned source, a lease, and Spark if any of them needs it."""

from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from fieldwise.config.loading import Config
from fieldwise.errors import FieldwiseError, InputError
from fieldwise.serving.bundle import Bundle
from fieldwise.store import leases, s3
from fieldwise.store.stages import is_marked_damaged

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from jobs.nightly.cycle import Cycle
    from pipelines.sources.snapshot import Snapshot
    from pipelines.spark.scan import Table


class Workspace:
    def __init__(self, config: Config, spark: "SparkSession | None" = None, locations: Sequence[str] = ()) -> None:
        """`locations` are any that the job uses besides the config's."""
        self.config, self._given, self._owner = config, spark, self
        self._uses_s3 = config.uses_s3 or any(map(s3.is_s3, locations))
        self._spark: SparkSession | None = None
        self._cleanup = ExitStack()
        self._leases = ExitStack()
        self._depth = 0
        self.rebuildable: list[str] = []  # the shards that this job would write again if they were damaged
        if self._uses_s3:
            s3.find_credentials()

    def __enter__(self) -> Self:
        """Each block stops the Spark that it started. The outermost one also holds the lease against `clean`."""
        if not self._depth and self._owner is self:
            self._leases.enter_context(leases.holding(self.config.output))
        self._depth += 1
        return self

    def __exit__(self, kind: Any, error: BaseException | None, trace: Any) -> None:
        self._spark = None
        self._depth -= 1
        with self._leases if not self._depth else nullcontext():
            self._cleanup.__exit__(kind, error, trace)
        if isinstance(error, InputError) and any(map(is_marked_damaged, self.rebuildable)):
            raise FieldwiseError(f"{error} Running this job again does that too.") from error

    def spark(self) -> "SparkSession":
        """The caller's session, or one that starts now and lasts until the `with` block ends."""
        if self._owner is not self:
            return self._owner.spark()
        if self._spark is None:
            from pipelines.spark.session import running_session, spark_errors, start_spark

            self._spark = self._given or running_session()
            if self._spark is None:
                self._spark = start_spark(self.config.spark, self._uses_s3)
                self._cleanup.callback(self._spark.stop)
            self._cleanup.enter_context(spark_errors())
        return self._spark

    def with_config(self, config: Config) -> "Workspace":
        """For other data, on the same Spark session and under the same lease."""
        other = Workspace(config)
        other._owner = self
        other.rebuildable = self.rebuildable
        return other

    def bundle(self, location: str | None) -> Bundle:
        """The one given, or else the published one."""
        return Bundle.read(location) if location else Bundle.current(self.config.output)

    @cached_property
    def cycle(self) -> "Cycle | None":
        """For a config with a `window`."""
        if not self.config.window:
            return None
        from jobs.nightly.cycle import Cycle

        return Cycle(self)

    @cached_property
    def snapshot(self) -> "Snapshot":
        """Pinned once, so that every stage reads the same rows."""
        from pipelines.sources.snapshot import pin

        return pin(self.config.source, self.spark)

    @cached_property
    def table(self) -> "Table":
        from pipelines.sources.source import open_table

        return open_table(self.spark, self.snapshot, self.config)
