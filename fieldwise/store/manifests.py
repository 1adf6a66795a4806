"""A result's manifest: the file that is written last, and that says that the result is finished and what it holds.

A manifest also records the size of every file beside it, so that a result which was cut short is noticed.
"""

import re
from contextlib import suppress
from typing import Any, ClassVar, Self

from fieldwise.errors import DamagedError, FieldwiseError
from fieldwise.store import layout, leases, storage
from fieldwise.store.records import Record

# The underscore hides these files from Delta's readers and from VACUUM where the folder is a table.
MANIFEST = "_manifest.json"
DAMAGE_MARK = "_damaged"

_SIZES_KEY = "file_sizes"
# Files that copying, Delta or Great Expectations may drop or rewrite, and that no job reads again.
_UNCHECKED_FILE = re.compile(r"(^|/)(\.|gx/|table/|_delta_log/|_SUCCESS$)")


class Manifest(Record):
    """A record that is stored with the version of its format.

    Raise `FORMAT_VERSION` when an earlier Fieldwise would misread the result, and it will refuse it instead. Older
    formats must stay readable, so a key that they lack needs a default.
    """

    FORMAT_VERSION: ClassVar[int] = 1

    def to_json(self) -> bytes:
        """Return the content of a file that holds this record and its format's version."""
        return storage.to_json(_with_version(self))

    @classmethod
    def from_json(cls, content: bytes, name: str) -> Self:
        """Parse what `to_json` gave, and refuse a newer format. `name` is the file's, for messages."""
        return cls.from_document(storage.from_json(content, name, cls.FORMAT_VERSION), name)


class _RecordedSizes(Record):
    file_sizes: dict[str, int] = {}  # early manifests and those of bundles record none


def _with_version(manifest: Manifest) -> dict[str, Any]:
    return {"format_version": manifest.FORMAT_VERSION, **manifest.to_document()}


def manifest_file(folder: str) -> str:
    return f"{folder}/{MANIFEST}"


def write_manifest(folder: str, manifest: Manifest) -> None:
    """Finish the result in `folder`. Call this after all its other files are written."""
    document = _with_version(manifest)
    document[_SIZES_KEY] = _sizes_to_check(folder)
    storage.write_bytes(manifest_file(folder), storage.to_json(document))


def read_manifest[M: Manifest](folder: str, manifest_type: type[M]) -> M:
    """Read a result's manifest, and keep `clean` from removing the result until this job ends."""
    leases.use(folder)
    location = manifest_file(folder)
    return manifest_type.from_json(storage.read_bytes(location), location)


def is_finished(folder: str) -> bool:
    return storage.exists(manifest_file(folder))


def recorded_sizes(folder: str) -> dict[str, int]:
    """Return the file sizes that a manifest of any format records. Raise DamagedError if it cannot be parsed."""
    location = manifest_file(folder)
    return _RecordedSizes.from_document(storage.read_json(location, version=None), location).file_sizes


def check_whole(folder: str) -> None:
    """Raise DamagedError if the result is marked as damaged, or a file does not have its recorded size."""
    expected_sizes = recorded_sizes(folder)
    if is_marked_damaged(folder):
        raise DamagedError(f"An earlier job found {folder} damaged.")
    if not expected_sizes:
        return
    actual_sizes = file_sizes(folder)
    for name, expected in expected_sizes.items():
        if name not in actual_sizes:
            raise DamagedError(f"{folder}/{name} is gone.")
        if actual_sizes[name] != expected:
            raise DamagedError(f"{folder}/{name} has {actual_sizes[name]:,} bytes, not {expected:,}.")


def file_sizes(folder: str) -> dict[str, int]:
    """Return the size in bytes of every file below `folder`, by its relative path."""
    files = storage.files_below(folder)
    return {location.removeprefix(f"{folder}/"): info["size"] for location, info in files.items()}


def _sizes_to_check(folder: str) -> dict[str, int]:
    sizes = file_sizes(folder)
    return {name: size for name, size in sizes.items() if name != MANIFEST and not _UNCHECKED_FILE.search(name)}


def mark_damaged(folder: str) -> None:
    """Record damage that only a full read shows, so that the next job builds the result again."""
    if layout.attempt_at(folder):
        with suppress(FieldwiseError):  # the damage is the error to report
            storage.touch(f"{folder}/{DAMAGE_MARK}")


def is_marked_damaged(folder: str) -> bool:
    return storage.exists(f"{folder}/{DAMAGE_MARK}")
