"""The bundle as files: everything that scoring needs, sealed with checksums."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from pydantic import ConfigDict, JsonValue

from fieldwise.errors import DamagedError, FieldwiseError, InputError
from fieldwise.stats.statistics import Statistics
from fieldwise.store import leases, storage
from fieldwise.store.manifests import MANIFEST, Manifest
from fieldwise.store.records import Record, omitted_if_none

# The files, besides the statistics and the manifest.
GRAPH = "model.onnx"
TEST_VECTORS = "test_vectors.json"
CHECKSUMS = "SHA256SUMS"

# The graph's outputs, besides the blocks.
PROBABILITY = "probability"
EMBEDDINGS = "embeddings"

_REMEDY = "Copy the bundle again, or run `fieldwise export`, which writes it anew."


class Tabulation(Record):
    """The settings with which smooth encoders were replaced by tables, and the errors in logits that this caused."""

    points: int
    tolerance: float
    rows: int
    max_error: float
    mean_error: float


class Lineage(Record):
    """The model that a bundle was exported from. A model that was never stored has none of this."""

    trained: str | None = omitted_if_none()  # the model's folder, relative to `output`
    # Copied from the model's manifest, for people to read.
    model: JsonValue = omitted_if_none()
    metrics: JsonValue = omitted_if_none()


class BundleManifest(Manifest, Lineage):
    """What a bundle holds. Each kind of field adds lists of its fields' names, for services in other languages."""

    model_config = ConfigDict(extra="allow")

    stats_id: str
    embeddings: list[str]  # the name of each vector in the graph's output `embeddings`
    dim: int  # the length of those vectors
    tabulation: Tabulation | None
    files: list[str]


@dataclass(frozen=True)
class Bundle:
    folder: str
    files: Mapping[str, bytes]

    @classmethod
    def read(cls, folder: str | os.PathLike[str]) -> Self:
        """Read every file once, and refuse the bundle unless all are as they were written."""
        location = storage.absolute(folder)
        leases.use(location)
        bundle = cls(location, _read_verified_files(location))
        if not set(bundle.manifest.files) <= set(bundle.files):
            raise DamagedError(f"The bundle {location} is damaged: {CHECKSUMS} is cut short. {_REMEDY}")
        return bundle

    @classmethod
    def current(cls, output: str | os.PathLike[str]) -> Self:
        """Read the published bundle. If it is replaced and removed meanwhile, read its successor."""
        from fieldwise.store.releases import current_bundle  # not loaded for a service that is given a bundle's path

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
    def manifest(self) -> BundleManifest:
        return BundleManifest.from_json(self.files[MANIFEST], f"{self.folder}/{MANIFEST}")

    @property
    def trained(self) -> str:
        """The folder of the model that it was exported from, relative to `output`."""
        if self.manifest.trained is None:
            raise InputError(f"The bundle {self.folder} names no stored model. Use one that `fieldwise export` wrote.")
        return self.manifest.trained

    @cached_property
    def statistics(self) -> Statistics:
        return Statistics.from_files(self.files.__getitem__, self.folder)


def write_bundle(folder: str, files: Mapping[str, bytes], manifest: BundleManifest) -> None:
    manifest_content = manifest.to_json()
    for name, content in files.items():
        storage.write_bytes(f"{folder}/{name}", content)
    storage.write_bytes(f"{folder}/{CHECKSUMS}", _checksums({**files, MANIFEST: manifest_content}))
    # The manifest goes last, because it marks the stage as finished.
    storage.write_bytes(f"{folder}/{MANIFEST}", manifest_content)


def _read_verified_files(folder: str) -> dict[str, bytes]:
    if not storage.exists(f"{folder}/{CHECKSUMS}"):
        raise DamagedError(f"{folder} is not a bundle: it has no {CHECKSUMS}. Use the path that `export` printed.")
    expected = storage.read_bytes(f"{folder}/{CHECKSUMS}")
    names = [name for name in storage.children(folder) if f"  {name}\n".encode() in expected]
    files = {name: storage.read_bytes(f"{folder}/{name}") for name in names}
    actual = _checksums(files)
    if actual != expected or MANIFEST not in files:
        name = _changed_file(expected, actual) or "a file"
        raise DamagedError(f"The bundle {folder} is damaged: {name} does not match {CHECKSUMS}. {_REMEDY}")
    return files


def _changed_file(expected: bytes, actual: bytes) -> str | None:
    """Return the name of one file whose checksum is not the expected one."""
    unmatched_lines = set(expected.splitlines()) - set(actual.splitlines())
    if not unmatched_lines:
        return None
    _, _, name = min(unmatched_lines).partition(b"  ")
    return name.decode(errors="replace")


def _checksums(files: Mapping[str, bytes]) -> bytes:
    """Return the files' checksums in the format that `sha256sum --check` reads."""
    return "".join(f"{hashlib.sha256(files[name]).hexdigest()}  {name}\n" for name in sorted(files)).encode()
