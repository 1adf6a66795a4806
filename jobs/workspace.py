"""What the stages of one job share: the config, the pinned source, a lease on `output`, and Spark."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from types import TracebackType
from typing import TYPE_CHECKING, Self

from fieldwise.config.run_config import Config
from fieldwise.config.settings import SparkSettings
from fieldwise.errors import FieldwiseError, InputError
from fieldwise.serving.bundle import Bundle
from fieldwise.store import leases, s3
from fieldwise.store.manifests import is_marked_damaged

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from pipelines.sources.snapshot import Snapshot
    from pipelines.spark.scan import Table


class Workspace:
    """The resources of one job. Use it in a `with` block, which holds the lease that keeps `clean` away.

    Spark starts and the source is pinned only when a stage first needs them. So a job whose stages are all
    finished needs no Java, unless it has a `window` or a source in Spark's catalog.
    """

    def __init__(self, config: Config, spark: "SparkSession | None" = None, locations: Sequence[str] = ()) -> None:
        """`spark` is the caller's session, if any. `locations` are the paths that the job uses besides the config's."""
        uses_s3 = config.uses_s3 or any(s3.is_s3(location) for location in locations)
        if uses_s3:
            s3.find_credentials()
        self.config = config
        self._spark = _SparkOnDemand(config.spark, uses_s3, spark)
        self._rebuildable_folders: list[str] = []
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        self._cleanup.enter_context(leases.holding(self.config.output))
        self._cleanup.callback(self.release_spark)
        self._cleanup.enter_context(self.explaining_errors())
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._cleanup.__exit__(kind, error, traceback)

    def with_config(self, config: Config) -> "Workspace":
        """Return a workspace for another config, on the same Spark session and under the same lease."""
        other = Workspace(config)
        other._spark = self._spark
        other._rebuildable_folders = self._rebuildable_folders
        return other

    def spark(self) -> "SparkSession":
        """Return the caller's session if there is one. Otherwise start one, which lasts until it is released."""
        return self._spark.session()

    def release_spark(self) -> None:
        """Stop Spark if this job started it, to give a cluster's executors back. A later stage may restart it."""
        self._spark.release()
        vars(self).pop("table", None)  # it belongs to that session

    @cached_property
    def snapshot(self) -> "Snapshot":
        """The source, pinned once so that every stage reads the same rows."""
        from pipelines.sources.snapshot import pin

        return pin(self.config.source, self.spark)

    @cached_property
    def table(self) -> "Table":
        """The rows of the pinned source."""
        from pipelines.sources.source import open_table

        return open_table(self.spark, self.snapshot, self.config)

    def bundle(self, location: str | None) -> Bundle:
        """Read the bundle at `location`, or the published one if there is no location."""
        if location:
            return Bundle.read(location)
        return Bundle.current(self.config.output)

    def note_rebuildable(self, folder: str) -> None:
        """Note that running this job again would rebuild `folder`, should it turn out to be damaged."""
        self._rebuildable_folders.append(folder)

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        """Raise the block's errors as the user should see them.

        A failure within Spark becomes one message. Damage that a rerun mends gets the exit code that is retried.
        """
        with self._spark.explaining_errors():
            try:
                yield
            except InputError as error:
                if any(is_marked_damaged(folder) for folder in self._rebuildable_folders):
                    raise FieldwiseError(f"{error} Running this job again does that too.") from error
                raise


class _SparkOnDemand:
    """A Spark session that is opened on first use. This class imports pyspark only then."""

    def __init__(self, settings: SparkSettings, uses_s3: bool, given: "SparkSession | None") -> None:
        self._settings = settings
        self._uses_s3 = uses_s3
        self._given = given
        self._session: SparkSession | None = None
        self._cleanup = ExitStack()

    def session(self) -> "SparkSession":
        if self._session is None:
            from pipelines.spark.session import spark_session

            self._session = self._cleanup.enter_context(spark_session(self._settings, self._uses_s3, self._given))
        return self._session

    def release(self) -> None:
        self._session = None
        self._cleanup.close()

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception:
            if self._session is None:
                raise
            from pipelines.spark.errors import spark_errors

            with spark_errors():
                raise
