"""Files by local path or URI, through fsspec."""

import hashlib
import json
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any

from fsspec import AbstractFileSystem
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from fieldwise.errors import InputError
from fieldwise.s3 import is_s3


def absolute(location: str | os.PathLike[str], start: str = ".") -> str:
    """A URI as it is; a local path made absolute from `start`."""
    text = os.fspath(location).removeprefix("file://")
    if "://" in text:
        # Locations are logged, and stored in manifests and reports.
        if re.search(r"://[^/]*:[^@]*@|\?.*=", text):
            raise InputError(f"A {text.partition(':')[0]} location holds a credential. Put it in the environment.")
        return re.sub("^s3a://", "s3://", text.rstrip("/"))
    return os.path.abspath(os.path.join(start, os.path.expanduser(text)))


def as_uri(location: str) -> str:
    return location if "://" in location else Path(location).as_uri()


def filesystem(location: str) -> tuple[AbstractFileSystem, str]:
    """The file system that holds `location`, and the path within it."""
    if "://" not in location:  # fsspec would read "::" in a local name as a chain of file systems
        return LocalFileSystem(auto_mkdir=True), location
    try:
        # Other processes write here too, so no listing is remembered.
        return url_to_fs(location, **({"use_listings_cache": False} if is_s3(location) else {}))
    except (ImportError, ValueError) as error:
        raise InputError(f"Cannot open {location}: {error}") from None


def locate(fs: AbstractFileSystem, path: str) -> str:
    """The reverse of `filesystem`."""
    return path if isinstance(fs, LocalFileSystem) else str(fs.unstrip_protocol(path))


def contains(folder: str, location: str) -> bool:
    """Whether `location` is `folder` or lies within it."""
    folder, location = (name if "://" in name else os.path.realpath(name) for name in (folder, location))
    return f"{location}/".startswith(f"{folder.rstrip('/')}/")


def exists(location: str) -> bool:
    fs, path = filesystem(location)
    return bool(fs.exists(path))


def is_file(location: str) -> bool:
    fs, path = filesystem(location)
    return bool(fs.isfile(path))


def children(folder: str) -> list[str]:
    """The names in a folder, sorted; none if it does not exist."""
    fs, path = filesystem(folder)
    fs.invalidate_cache(path)
    if not fs.isdir(path):
        return []
    return sorted(child.rstrip("/").rpartition("/")[2] for child in fs.ls(path, detail=False))


def usage(location: str) -> tuple[int, datetime]:
    """The bytes of a file or folder, and when anything in it last changed."""
    fs, path = filesystem(location)
    found = fs.find(path, withdirs=True, detail=True).values()
    files = [info for info in found if info["type"] == "file"]
    times = [datetime.fromtimestamp(info["mtime"], UTC) for info in found if "mtime" in info]
    times += [info.get("LastModified") or fs.modified(info["name"]) for info in files if "mtime" not in info]
    return sum(info["size"] for info in files), max(times, default=datetime.now(UTC))


def remove(location: str) -> None:
    fs, path = filesystem(location)
    # `rm` would expand a name that holds glob characters.
    for file in fs.find(path):
        with suppress(FileNotFoundError):  # another job was quicker
            fs.rm_file(file)
    if isinstance(fs, LocalFileSystem):
        for folder, _, _ in os.walk(path, topdown=False):
            os.rmdir(folder)


@contextmanager
def writing(location: str) -> Iterator[IO[bytes]]:
    """A file that appears whole or not at all."""
    fs, path = filesystem(location)
    if not isinstance(fs, LocalFileSystem):
        # An object store shows an upload only once it is committed.
        upload = fs.open(path, "wb", autocommit=False)
        with upload:
            yield upload
        upload.commit()
        return
    folder = os.path.dirname(path)
    os.makedirs(folder, exist_ok=True)
    partial = os.path.join(folder, f".{uuid.uuid4().hex}.partial")
    try:
        with open(partial, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        if os.path.exists(partial):
            os.remove(partial)


def write_bytes(location: str, content: bytes) -> None:
    with writing(location) as file:
        file.write(content)


def read_bytes(location: str) -> bytes:
    fs, path = filesystem(location)
    try:
        return bytes(fs.cat_file(path))
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, PermissionError) as error:
        raise InputError(f"Cannot read {location}: {error.strerror or 'no such file'}.") from None


def to_json(document: Any) -> bytes:
    return json.dumps(document, indent=1, ensure_ascii=False, allow_nan=False).encode() + b"\n"


def from_json(content: bytes, name: str, version: int) -> dict[str, Any]:
    """Parse a stored document, refusing one in a format newer than `version`."""
    try:
        document: dict[str, Any] = json.loads(content)
        found = int(document["format_version"])
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{name} is damaged, or Fieldwise did not write it. Restore or rebuild it.") from None
    if found > version:
        raise InputError(f"{name} has format {found}, but this release reads up to {version}. Upgrade Fieldwise.")
    return document


def read_json(location: str, version: int) -> dict[str, Any]:
    return from_json(read_bytes(location), location, version)


def digest(*parts: Any) -> str:
    """A short, stable name for some bytes and JSON values."""
    hasher = hashlib.sha256()
    for part in parts:
        content = part if isinstance(part, bytes) else json.dumps(part, sort_keys=True, default=str).encode()
        hasher.update(len(content).to_bytes(8, "little"))
        hasher.update(content)
    return hasher.hexdigest()[:16]
