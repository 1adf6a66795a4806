"""Files by local path or URI, through fsspec."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from fsspec import AbstractFileSystem
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from fieldwise.errors import InputError


def absolute(location: str | os.PathLike[str], start: str = ".") -> str:
    """A URI as it is; a local path made absolute from `start`."""
    text = os.fspath(location).removeprefix("file://")
    if "://" in text:
        return text.rstrip("/")
    return os.path.abspath(os.path.join(start, os.path.expanduser(text)))


def filesystem(location: str) -> tuple[AbstractFileSystem, str]:
    """The file system that holds `location`, and the path within it."""
    if "://" not in location:  # fsspec would read "::" in a local name as a chain of file systems
        return LocalFileSystem(auto_mkdir=True), location
    try:
        return url_to_fs(location)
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


def remove(location: str) -> None:
    fs, path = filesystem(location)
    # `rm` would expand a name that holds glob characters.
    for file in fs.find(path):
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
