"""Look up and list files. Any failure other than "not found" is raised, and never taken for absence."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from fsspec import AbstractFileSystem

from fieldwise.errors import ForbiddenError, InputError
from fieldwise.store.storage.locations import filesystem, is_local, is_uri, location_of
from fieldwise.store.storage_errors import ABSENT, accessing

_FOLDER_MARKERS = ("/", "_$folder$")  # the endings of the empty objects that consoles and Hadoop write

# fsspec's description of a file. It has "size" and "type", and further keys that depend on the file system.
type FileInfo = dict[str, Any]


@dataclass(frozen=True)
class Entry:
    """A file, a folder or a link. A link has the size and time of the link itself, not of its target."""

    location: str
    bytes: int
    changed: datetime
    is_link: bool = False
    is_folder: bool = False


def _info(location: str) -> FileInfo | None:
    """Describe what is at `location`, following a link. Return None if nothing is there."""
    fs, path = filesystem(location)
    with accessing(location), suppress(*ABSENT):
        return dict(fs.info(path))
    return None


def exists(location: str) -> bool:
    return _info(location) is not None


def is_visible(location: str) -> bool:
    """Tell whether something exists and may be seen. Use this above the user's folder, where a policy may forbid it."""
    try:
        return exists(location)
    except ForbiddenError:
        return False


def is_file(location: str) -> bool:
    info = _info(location)
    return info is not None and info["type"] == "file"


def link_target(location: str) -> str | None:
    """Return where a link points, which may be another link or nothing. Return None if `location` is not a link."""
    if is_uri(location):
        return None
    with accessing(location), suppress(*ABSENT):
        if stat.S_ISLNK(os.lstat(location).st_mode):
            folder = os.path.realpath(os.path.dirname(location), strict=True)
            return os.path.normpath(os.path.join(folder, os.readlink(location)))
    return None


def children(folder: str) -> list[str]:
    """Return the names in a folder, sorted. A folder that does not exist has none."""
    fs, path = filesystem(folder)
    with accessing(folder), suppress(*ABSENT):
        if is_local(fs):
            return sorted(os.listdir(path))
        fs.invalidate_cache(path)
        if fs.info(path)["type"] == "directory":
            paths = {child.rstrip("/") for child in fs.ls(path, detail=False)} - {path}
            return sorted(child.rpartition("/")[2] for child in paths if not child.endswith(_FOLDER_MARKERS))
    return []


def walk(location: str) -> list[Entry]:
    """List `location` and all that lies below it, without following any link. An object store has only files."""
    fs, path = filesystem(location)
    with accessing(location):
        if is_local(fs):
            return list(_walk_local(path))
        files = fs.find(path, detail=True)
        return [Entry(location_of(fs, name), info["size"], _changed(fs, name, info)) for name, info in files.items()]


def _walk_local(path: str) -> Iterator[Entry]:
    try:
        status = os.lstat(path)
        is_folder = stat.S_ISDIR(status.st_mode)
        names = os.listdir(path) if is_folder else []
    except ABSENT:  # another job may remove things meanwhile
        return
    yield Entry(
        location=path,
        bytes=0 if is_folder else status.st_size,
        changed=datetime.fromtimestamp(status.st_mtime, UTC),
        is_link=stat.S_ISLNK(status.st_mode),
        is_folder=is_folder,
    )
    for name in sorted(names):
        yield from _walk_local(f"{path}/{name}")


def _changed(fs: AbstractFileSystem, path: str, info: FileInfo) -> datetime:
    changed: float | datetime = info.get("LastModified") or info.get("mtime") or fs.modified(path)
    return changed if isinstance(changed, datetime) else datetime.fromtimestamp(changed, UTC)


def files_below(location: str) -> dict[str, FileInfo]:
    """Describe each file at or below `location`, by its location. A link is described by its target."""
    fs, path = filesystem(location)
    if is_local(fs):
        return _local_files_below(location)
    with accessing(location):
        fs.invalidate_cache(path)
        files = fs.find(path, detail=True)
    return {location_of(fs, name): info for name, info in files.items() if not name.endswith(_FOLDER_MARKERS)}


def _local_files_below(location: str) -> dict[str, FileInfo]:
    info = _info(location)
    if info and info["type"] != "directory":
        return {location: info}
    files = {}
    for name in children(location):  # unlike `walk`, this follows `location` if it is a link
        for entry in walk(f"{location}/{name}"):
            if entry.is_folder:
                continue
            if info := _info(entry.location):
                files[entry.location] = info
            elif entry.is_link:
                raise InputError(f"{entry.location} is a link to nothing. Restore its target, or remove the link.")
    return files
