"""What the gates need to know of the source that shards were packed from. It is stored beside them."""

from typing import Any, NamedTuple

from pydantic import BaseModel


class KeyCounts(NamedTuple):
    day: str | None  # None without a window
    keys: int  # distinct ones
    repeats: int  # rows beyond the first of each key
    shared: int  # keys that occur in two splits


class PackedFrom(BaseModel, frozen=True):
    splits: list[str] = ["train", "valid"]  # those that should have rows
    keys: list[KeyCounts] = []
    window: dict[str, Any] | None = None  # its settings
    days: dict[str, dict[str, Any]] = {}  # as a release records them
