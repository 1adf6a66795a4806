"""Files by local path or URI, through fsspec.

Only "not found" means that something is absent. fsspec's `exists`, `isdir`, `find` and `glob` take any error for that,
so look things up through this module.
"""

import hashlib
import json
import os
import re
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from glob import has_magic
from pathlib import Path
from typing import IO, Any

from fsspec import AbstractFileSystem
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from fieldwise.errors import DamagedError, ForbiddenError, InputError
from fieldwise.store.s3 import is_s3
from fieldwise.store.storage_errors import accessing as accessing

READ_AHEAD_BYTES = 16 << 20
_ABSENT = (FileNotFoundError, NotADirectoryError)
_PASSWORD = r"://[^/:]*:(?!\d+/)[^@]*@"  # digits before a slash are a port
_SECRET_PARAMETER = r"[?&][\w.-]*(sig|secret|token|key|pass|pwd|cred|auth)[\w.-]*="
_FOLDER_MARKERS = ("/", "_$folder$")  # the empty objects that consoles and Hadoop write


@dataclass(frozen=True)
class Entry:
    """A file, a folder or a link. A link's size and time are its own, not its target's."""

    location: str
    bytes: int
    changed: datetime
    is_link: bool = False
    is_folder: bool = False


def absolute(location: str | os.PathLike[str], start: str = ".") -> str:
    """A URI as it is; a local path made absolute from `start`."""
    text = re.sub("^file:(//|(?=/))", "", os.fspath(location))
    if "://" in text:
        # Locations are logged, and stored in manifests and reports.
        if re.search(f"{_PASSWORD}|{_SECRET_PARAMETER}", text, re.IGNORECASE):
            raise InputError(f"A {text.partition(':')[0]} location holds a credential. Put it in the environment.")
        return re.sub("^s3a://", "s3://", text.rstrip("/"))
    if scheme := re.match(r"([a-zA-Z][a-zA-Z0-9+.-]+):/", text):
        raise InputError(
            f"{text} is neither a local path nor a whole URI. Write {scheme[1]}://HOST/PATH, or the path at which "
            "that file system is mounted. For a local folder of this name, put ./ in front."
        )
    return os.path.abspath(os.path.join(start, os.path.expanduser(text)))


def as_uri(location: str) -> str:
    return location if "://" in location else Path(location).as_uri()


def filesystem(location: str) -> tuple[AbstractFileSystem, str]:
    """The file system that holds `location`, and the path within it."""
    if "://" not in location:  # fsspec would read "::" in a local name as a chain of file systems
        return LocalFileSystem(auto_mkdir=True), location
    try:
        if is_s3(location):
            from fieldwise.store.s3_files import open_s3

            return open_s3(location)
        return url_to_fs(location)
    except (ImportError, TypeError, ValueError) as error:
        raise InputError(f"Cannot open {location}: {error}") from None


def locate(fs: AbstractFileSystem, path: str) -> str:
    """The reverse of `filesystem`."""
    return path if isinstance(fs, LocalFileSystem) else str(fs.unstrip_protocol(path))


def contains(folder: str, location: str) -> bool:
    """Whether `location` is `folder` or lies within it."""
    folder, location = (name if "://" in name else os.path.realpath(name) for name in (folder, location))
    return f"{location}/".startswith(f"{folder.rstrip('/')}/")


def _info(location: str) -> dict[str, Any] | None:
    """Of a link's target. None if nothing is there."""
    fs, path = filesystem(location)
    with accessing(location), suppress(*_ABSENT):
        return dict(fs.info(path))
    return None


def exists(location: str) -> bool:
    return _info(location) is not None


def is_visible(location: str) -> bool:
    """For a look above the user's own folder, which a policy may forbid."""
    try:
        return exists(location)
    except ForbiddenError:
        return False


def is_file(location: str) -> bool:
    info = _info(location)
    return info is not None and info["type"] == "file"


def link_target(location: str) -> str | None:
    """Where a link points, which may be another link or nothing. None if `location` is no link."""
    if "://" in location:
        return None
    with accessing(location), suppress(*_ABSENT):
        if stat.S_ISLNK(os.lstat(location).st_mode):
            folder = os.path.realpath(os.path.dirname(location), strict=True)
            return os.path.normpath(os.path.join(folder, os.readlink(location)))
    return None


def children(folder: str) -> list[str]:
    """The names in a folder, sorted; none if it does not exist."""
    fs, path = filesystem(folder)
    with accessing(folder), suppress(*_ABSENT):
        if isinstance(fs, LocalFileSystem):
            return sorted(os.listdir(path))
        fs.invalidate_cache(path)
        if fs.info(path)["type"] == "directory":
            paths = {child.rstrip("/") for child in fs.ls(path, detail=False)} - {path}
            return sorted(child.rpartition("/")[2] for child in paths if not child.endswith(_FOLDER_MARKERS))
    return []


def walk(location: str) -> list[Entry]:
    """`location` and all that lies below it, without following any link. An object store has only files."""
    fs, path = filesystem(location)
    with accessing(location):
        if isinstance(fs, LocalFileSystem):
            return list(_walk_local(path))
        files = fs.find(path, detail=True).items()
        return [Entry(locate(fs, name), info["size"], _changed(fs, name, info)) for name, info in files]


def _walk_local(path: str) -> Iterator[Entry]:
    try:
        status = os.lstat(path)
        is_folder = stat.S_ISDIR(status.st_mode)
        names = os.listdir(path) if is_folder else []
    except _ABSENT:  # another job may remove things meanwhile
        return
    changed = datetime.fromtimestamp(status.st_mtime, UTC)
    yield Entry(path, 0 if is_folder else status.st_size, changed, stat.S_ISLNK(status.st_mode), is_folder)
    for name in sorted(names):
        yield from _walk_local(f"{path}/{name}")


def _changed(fs: AbstractFileSystem, path: str, info: dict[str, Any]) -> datetime:
    changed: float | datetime = info.get("LastModified") or info.get("mtime") or fs.modified(path)
    return changed if isinstance(changed, datetime) else datetime.fromtimestamp(changed, UTC)


def find(location: str) -> dict[str, dict[str, Any]]:
    """fsspec's description of each file at or below a location or pattern, sorted. A link has its target's."""
    is_pattern = has_magic(location) and not is_visible(location)  # a name may really hold those characters
    roots = _matches(location) if is_pattern else [location]
    return dict(sorted(file for root in roots for file in files_below(root).items()))


def files_below(location: str) -> dict[str, dict[str, Any]]:
    """As `find`, for a location that is no pattern."""
    fs, path = filesystem(location)
    if not isinstance(fs, LocalFileSystem):
        with accessing(location):
            fs.invalidate_cache(path)
            files = fs.find(path, detail=True).items()
        return {locate(fs, name): info for name, info in files if not name.endswith(_FOLDER_MARKERS)}
    if (info := _info(location)) and info["type"] != "directory":
        return {location: info}
    found = {}
    for entry in (entry for name in children(location) for entry in walk(f"{location}/{name}")):
        if not entry.is_folder and (info := _info(entry.location)):
            found[entry.location] = info
        elif entry.is_link:
            raise InputError(f"{entry.location} is a link to nothing. Restore its target, or remove the link.")
    return found


def split_pattern(pattern: str) -> tuple[str, list[str]]:
    """Split a glob into the folder before its first wildcard, and the parts of the path from there on."""
    parts = pattern.split("/")
    first_glob = next(index for index, part in enumerate(parts) if has_magic(part))
    return "/".join(parts[:first_glob]), parts[first_glob:]


def _matches(pattern: str) -> list[str]:
    """Return the locations that match a glob. Only the folders that can hold a match are listed."""
    fixed_folder, glob_parts = split_pattern(pattern)
    matched = [fixed_folder]
    for part in glob_parts:
        matched = [match for folder in matched for match in _match_in(folder, part)]
    return matched


def _match_in(folder: str, part: str) -> Iterator[str]:
    if not has_magic(part):
        yield f"{folder}/{part}"
        return
    if part == "**":
        yield folder
    for name in children(folder or "/"):
        if part == "**" and not link_target(f"{folder}/{name}"):
            yield from _match_in(f"{folder}/{name}", part)
        elif part != "**" and (name == part or fnmatchcase(name, part)):
            yield f"{folder}/{name}"


def make_folder(location: str) -> None:
    """An object store needs none, and fsspec would try to create the bucket."""
    if "://" in location:
        return
    with accessing(location, "write to"):
        try:
            os.makedirs(location)
        except FileExistsError:  # with `exist_ok`, a failed look at the folder would be taken for a file in its place
            if not stat.S_ISDIR(os.stat(location).st_mode):
                raise


def touch(location: str) -> None:
    """Make an empty file, or renew its time. This works on a full disk."""
    if "://" in location:
        write_bytes(location, b"")
        return
    make_folder(os.path.dirname(location))
    with accessing(location, "write to"):
        Path(location).touch()


def remove(location: str) -> None:
    """A file, or a folder with all that is in it. Of a link, only the link goes."""
    fs, path = filesystem(location)
    with accessing(location, "remove"), suppress(*_ABSENT):
        if not isinstance(fs, LocalFileSystem):
            for file in fs.find(path):  # `rm` would expand a name that holds glob characters
                with suppress(FileNotFoundError):
                    fs.rm_file(file)
        elif stat.S_ISDIR(os.lstat(path).st_mode):
            shutil.rmtree(path, onerror=_raise_unless_gone)
        else:
            os.remove(path)


def _raise_unless_gone(function: Any, path: str, raised: Any) -> None:
    if not isinstance(raised[1], FileNotFoundError):  # another job was quicker
        raise raised[1]


@contextmanager
def writing(location: str) -> Iterator[IO[bytes]]:
    """A file that appears whole or not at all."""
    fs, path = filesystem(location)
    opened = _replacing(path) if isinstance(fs, LocalFileSystem) else _uploading(fs, path)
    with accessing(location, "write to"), opened as file:
        yield file


@contextmanager
def _replacing(path: str) -> Iterator[IO[bytes]]:
    folder = os.path.dirname(path)
    make_folder(folder)
    partial = os.path.join(folder, f".{uuid.uuid4().hex}.partial")
    try:
        with open(partial, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    except BaseException:
        with suppress(OSError):  # the first error is the one to report
            os.remove(partial)
        raise


@contextmanager
def _uploading(fs: AbstractFileSystem, path: str) -> Iterator[IO[bytes]]:
    """An object store shows an upload only once it is committed, but bills its parts until it is aborted."""
    upload = fs.open(path, "wb", autocommit=False)
    try:
        yield upload
        upload.close()
        upload.commit()
    except BaseException:
        upload.closed = True  # or it would send the rest when it is collected
        with suppress(Exception):  # the first error is the one to report
            upload.discard()
        raise


def write_bytes(location: str, content: bytes) -> None:
    if is_s3(location):  # one request, where an upload takes three
        fs, path = filesystem(location)
        with accessing(location, "write to"):
            fs.pipe_file(path, content)
        return
    with writing(location) as file:
        file.write(content)


def read_bytes(location: str) -> bytes:
    fs, path = filesystem(location)
    with accessing(location):
        return bytes(fs.cat_file(path))


@contextmanager
def open_stream(location: str) -> Iterator[IO[bytes]]:
    """A file to be read from its start on."""
    fs, path = filesystem(location)
    with accessing(location), fs.open(path, block_size=READ_AHEAD_BYTES, cache_type="readahead") as file:
        yield file


def to_json(document: Any) -> bytes:
    return json.dumps(document, indent=1, ensure_ascii=False, allow_nan=False).encode() + b"\n"


def from_json(content: bytes, name: str, version: int | None) -> dict[str, Any]:
    """Parse a stored document, refusing one in a format newer than `version`, if that is given."""
    try:
        document: dict[str, Any] = json.loads(content)
        found = int(document["format_version"])
    except (ValueError, KeyError, TypeError):
        raise DamagedError(f"{name} is damaged, or Fieldwise did not write it. Restore or rebuild it.") from None
    if version is not None and found > version:
        raise InputError(f"{name} has format {found}, but this release reads up to {version}. Upgrade Fieldwise.")
    return document


def read_json(location: str, version: int | None) -> dict[str, Any]:
    return from_json(read_bytes(location), location, version)


def _as_json_value(value: Any) -> Any:
    return value.to_document() if hasattr(value, "to_document") else str(value)


def digest(*parts: Any) -> str:
    """A short, stable name for some bytes and JSON values."""
    hasher = hashlib.sha256()
    for part in parts:
        content = part if isinstance(part, bytes) else json.dumps(part, sort_keys=True, default=_as_json_value).encode()
        hasher.update(len(content).to_bytes(8, "little"))
        hasher.update(content)
    return hasher.hexdigest()[:16]
