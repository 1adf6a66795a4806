"""The data files at a location, which may be a file, a folder or a pattern, and the formats that their names tell."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from glob import has_magic
from typing import Any

from fieldwise.errors import InputError
from fieldwise.store import storage

READING_THREADS = 32  # for reading the footers or headers of many files, where the time goes into waiting

_ENDING_BY_FORMAT = {
    "parquet": re.compile(r"\.(parquet|parq|pq)$", re.IGNORECASE),
    "csv": re.compile(r"\.(csv|tsv|txt)(\.(gz|bz2|zst|lz4))?$", re.IGNORECASE),
    "json": re.compile(r"\.(jsonl|ndjson|json)(\.(gz|bz2))?$", re.IGNORECASE),
}
# As in Spark, _SUCCESS, .crc files and unfinished _temporary folders are not data. A folder such as _day=1 is.
_HIDDEN = re.compile(r"/(\.|_[^/=]*(/|$))")
_CHANGE_KEYS = ("mtime", "LastModified", "last_modified", "ETag", "etag")  # each file system reports some of these


@dataclass(frozen=True)
class SourceFile:
    """One version of a file. Stage keys are made from its `repr`, so renaming anything here would rebuild them all."""

    location: str
    bytes: int
    changed: str  # its time of modification and its ETag, where it has them


def list_files(location: str) -> list[SourceFile]:
    """Return the data files at or below a location, sorted."""
    base = base_folder(location)
    files = []
    for file_location, info in storage.find(location).items():
        if not _HIDDEN.search(file_location.removeprefix(base)):
            files.append(_source_file(file_location, info))
    return files


def base_folder(location: str) -> str:
    """Return the part of a location before any pattern."""
    while has_magic(location) and not storage.is_visible(location):
        location = location.rpartition("/")[0]
    return location


def format_by_name(location: str) -> str | None:
    """Return the format that a file's name tells, if it tells one."""
    for format, ending in _ENDING_BY_FORMAT.items():
        if ending.search(location):
            return format
    return None


def parent_folders(location: str) -> list[str]:
    """Return all the folders above a file."""
    scheme, separator, path = location.rpartition("://")
    names = path.split("/")
    return [scheme + separator + "/".join(names[:depth]) for depth in range(1, len(names))]


def _source_file(location: str, info: Mapping[str, Any]) -> SourceFile:
    """`info` is fsspec's description of the file."""
    if info["type"] == "directory":
        raise InputError(f"{location} is a link to a folder, which is not followed. Give that folder as the path.")
    changed = " ".join(str(info[key]) for key in _CHANGE_KEYS if key in info)
    return SourceFile(location, info["size"], changed)
