"""A location is an absolute local path or a URI. This module checks locations and finds their file systems."""

import os
import re
from pathlib import Path

from fsspec import AbstractFileSystem
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from fieldwise.errors import InputError
from fieldwise.store.s3 import is_s3

_FILE_SCHEME = re.compile("^file:(//|(?=/))")
_SCHEME_WITH_ONE_SLASH = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]+):/")
_PASSWORD = r"://[^/:]*:(?!\d+/)[^@]*@"  # digits before a slash are a port
_SECRET_PARAMETER = r"[?&][\w.-]*(sig|secret|token|key|pass|pwd|cred|auth)[\w.-]*="
_CREDENTIAL = re.compile(f"{_PASSWORD}|{_SECRET_PARAMETER}", re.IGNORECASE)


def is_uri(location: str) -> bool:
    return "://" in location


def absolute(location: str | os.PathLike[str], start: str = ".") -> str:
    """Turn what a user wrote into a location. A relative path is resolved from the folder `start`."""
    text = _FILE_SCHEME.sub("", os.fspath(location))
    if is_uri(text):
        if _CREDENTIAL.search(text):  # locations are logged, and stored in manifests and reports
            raise InputError(f"A {text.partition(':')[0]} location holds a credential. Put it in the environment.")
        return re.sub("^s3a://", "s3://", text.rstrip("/"))
    if scheme := _SCHEME_WITH_ONE_SLASH.match(text):
        raise InputError(
            f"{text} is neither a local path nor a whole URI. Write {scheme[1]}://HOST/PATH, or the path at which "
            "that file system is mounted. For a local folder of this name, put ./ in front."
        )
    return os.path.abspath(os.path.join(start, os.path.expanduser(text)))


def as_uri(location: str) -> str:
    return location if is_uri(location) else Path(location).as_uri()


def without_links(location: str) -> str:
    """Resolve the symbolic links in a local path. A URI is returned as it is."""
    return location if is_uri(location) else os.path.realpath(location)


def contains(folder: str, location: str) -> bool:
    """Tell whether `location` is `folder` or lies within it."""
    prefix = without_links(folder).rstrip("/") + "/"
    return f"{without_links(location)}/".startswith(prefix)


def filesystem(location: str) -> tuple[AbstractFileSystem, str]:
    """Return the file system that holds `location`, and the path within it."""
    if not is_uri(location):  # fsspec would read "::" in a local name as a chain of file systems
        return LocalFileSystem(auto_mkdir=True), location
    try:
        if is_s3(location):
            from fieldwise.store.s3_files import open_s3

            return open_s3(location)
        return url_to_fs(location)
    except (ImportError, TypeError, ValueError) as error:
        raise InputError(f"Cannot open {location}: {error}") from None


def is_local(fs: AbstractFileSystem) -> bool:
    return isinstance(fs, LocalFileSystem)


def location_of(fs: AbstractFileSystem, path: str) -> str:
    """Return the location of a path within a file system. This is the reverse of `filesystem`."""
    return path if is_local(fs) else str(fs.unstrip_protocol(path))
