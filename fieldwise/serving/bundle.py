"""The bundle as files: everything that scoring needs, sealed with checksums."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from fieldwise.errors import DamagedError, FieldwiseError
from fieldwise.stats.statistics import Statistics
from fieldwise.store import leases, storage
from fieldwise.store.stages import MANIFEST

FORMAT_VERSION = 1
GRAPH = "model.onnx"
TEST_VECTORS = "test_vectors.json"
CHECKSUMS = "SHA256SUMS"
_REMEDY = "Copy the bundle again, or run `fieldwise export`, which writes it anew."


@dataclass(frozen=True)
class Bundle:
    folder: str
    files: Mapping[str, bytes]

    @classmethod
    def read(cls, folder: str | os.PathLike[str]) -> Self:
        """Read every file once, and refuse the bundle unless all are as they were written."""
        location = storage.absolute(folder)
        leases.use(location)
        if not storage.exists(f"{location}/{CHECKSUMS}"):
            raise DamagedError(
                f"{location} is not a bundle: it has no {CHECKSUMS}. Use the path that `export` printed."
            )
        listed = storage.read_bytes(f"{location}/{CHECKSUMS}")
        names = [name for name in storage.children(location) if f"  {name}\n".encode() in listed]
        files = {name: storage.read_bytes(f"{location}/{name}") for name in names}
        found = _checksums(files)
        if found != listed or MANIFEST not in files:
            changed = set(listed.splitlines()) - set(found.splitlines())
            name = min(changed).partition(b"  ")[2].decode(errors="replace") if changed else ""
            raise DamagedError(
                f"The bundle {location} is damaged: {name or 'a file'} does not match {CHECKSUMS}. {_REMEDY}"
            )
        bundle = cls(location, files)
        if not set(bundle.description["files"]) <= set(files):
            raise DamagedError(f"The bundle {location} is damaged: {CHECKSUMS} is cut short. {_REMEDY}")
        return bundle

    @classmethod
    def current(cls, output: str | os.PathLike[str]) -> Self:
        """The published bundle. One that is replaced and removed while it is being read gives way to its successor."""
        from fieldwise.store.releases import current_bundle

        output = storage.absolute(output)
        location = current_bundle(output)
        while True:
            try:
                return cls.read(location)
            except FieldwiseError:
                successor = current_bundle(output)
                if successor == location:
                    raise
                location = successor

    @cached_property
    def id(self) -> str:
        return storage.digest(_checksums(self.files))

    @cached_property
    def description(self) -> dict[str, Any]:
        return storage.from_json(self.files[MANIFEST], f"{self.folder}/{MANIFEST}", FORMAT_VERSION)

    @cached_property
    def statistics(self) -> Statistics:
        return Statistics.from_files(self.files.__getitem__, self.folder)


def write_bundle(folder: str, files: Mapping[str, bytes], description: Mapping[str, Any]) -> None:
    sealed = storage.to_json({"format_version": FORMAT_VERSION, **description, "files": sorted(files)})
    # The description goes last: it marks the stage as finished.
    for name, content in {**files, CHECKSUMS: _checksums({**files, MANIFEST: sealed}), MANIFEST: sealed}.items():
        storage.write_bytes(f"{folder}/{name}", content)


def _checksums(files: Mapping[str, bytes]) -> bytes:
    """In the format that `sha256sum --check` reads."""
    return "".join(f"{hashlib.sha256(files[name]).hexdigest()}  {name}\n" for name in sorted(files)).encode()
