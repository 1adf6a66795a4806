"""What the gates need to know about the source that shards were packed from. It is stored beside the shards."""

from typing import Any, NamedTuple

from fieldwise.store.manifests import Manifest
from fieldwise.store.releases import DayRecord


class KeyCounts(NamedTuple):
    """How often keys recur, on one day or in a whole table."""

    day: str | None  # None without a window
    keys: int  # the number of distinct keys
    repeats: int  # the rows beyond the first of each key
    shared: int  # the keys that occur in more than one split


class PackedFrom(Manifest):
    """Facts that only a scan of the source can tell."""

    FORMAT_VERSION = 2

    splits: list[str] = ["train", "valid"]  # those that should have rows
    keys: list[KeyCounts] = []
    window: dict[str, Any] | None = None  # the config's `window` section
    days: dict[str, DayRecord] = {}  # by ISO date
