"""Read, write and remove files. A file that is written appears whole or not at all."""

import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from fsspec import AbstractFileSystem

from fieldwise.store.s3 import is_s3
from fieldwise.store.storage.locations import filesystem, is_local, is_uri
from fieldwise.store.storage_errors import ABSENT, accessing

READ_AHEAD_BYTES = 16 << 20


def make_folder(location: str) -> None:
    """Create a local folder and its parents."""
    if is_uri(location):  # an object store needs no folders, and fsspec would try to create the bucket
        return
    with accessing(location, "write to"):
        try:
            os.makedirs(location)
        except FileExistsError:  # with `exist_ok`, a failed look at the folder would be taken for a file in its place
            if not stat.S_ISDIR(os.stat(location).st_mode):
                raise


def touch(location: str) -> None:
    """Make an empty file, or renew its time. This works on a full disk."""
    if is_uri(location):
        write_bytes(location, b"")
        return
    make_folder(os.path.dirname(location))
    with accessing(location, "write to"):
        Path(location).touch()


def remove(location: str) -> None:
    """Remove a file, or a folder with all that is in it. A link is removed, and its target stays."""
    fs, path = filesystem(location)
    with accessing(location, "remove"), suppress(*ABSENT):
        if not is_local(fs):
            for file in fs.find(path):  # `rm` would expand a name that holds glob characters
                with suppress(FileNotFoundError):
                    fs.rm_file(file)
        elif stat.S_ISDIR(os.lstat(path).st_mode):
            shutil.rmtree(path, onexc=_raise_unless_gone)
        else:
            os.remove(path)


def _raise_unless_gone(function: Any, path: str, error: BaseException) -> None:
    if not isinstance(error, FileNotFoundError):  # another job was quicker
        raise error


@contextmanager
def writing(location: str) -> Iterator[IO[bytes]]:
    """Open a file for writing. It appears only if the block ends without an error."""
    fs, path = filesystem(location)
    opened = _replacing(path) if is_local(fs) else _uploading(fs, path)
    with accessing(location, "write to"), opened as file:
        yield file


@contextmanager
def _replacing(path: str) -> Iterator[IO[bytes]]:
    """Write to a hidden file beside `path`, and rename it at the end."""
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
    """Commit an upload at the end, or abort it: an object store bills the parts of one that is left open."""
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
    if is_s3(location):  # this is one request, and an upload is three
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
    """Open a file to be read in order, in few requests."""
    fs, path = filesystem(location)
    with accessing(location), fs.open(path, block_size=READ_AHEAD_BYTES, cache_type="readahead") as file:
        yield file
