"""Check the files of a day's stored summary, without Spark."""

import pyarrow as pa
import pyarrow.parquet as pq

from fieldwise.errors import DamagedError
from fieldwise.store import storage


def check_summary(folder: str) -> None:
    """Refuse a day's summary if its files are gone or one is cut short, before Spark fails on it."""
    files = [location for location in storage.files_below(folder) if location.endswith(".parquet")]
    if not files:
        raise DamagedError(f"The files of the summary {folder} are gone.")
    for location in files:
        filesystem, path = storage.filesystem(location)
        try:
            with storage.accessing(location):
                pq.read_metadata(path, filesystem=filesystem)
        except (pa.ArrowException, OSError):
            raise DamagedError(f"{location} is no readable Parquet file.") from None
